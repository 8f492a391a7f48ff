"""The edit changes only the intended values, and keeps comments and order, however the file is written."""

import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.product import ConfigError, disabled, enabled, is_enabled, parse_config

US = "hermes-tracing"
URL = "http://collector.example:4318"

FILES = {
    "empty": "",
    "only comments": "# one\n\n# two",
    "empty mapping": "{}\n",
    "no section": "# first\nmodel: m  # mine\n# later\n",
    "no last line end": "model: m",
    "markers": "---\nmodel: m\n...\n",
    "ends in a block of text": "soul: |\n  be kind",
    "indented": "  a: 1\n",
    "null section": "plugins:  # none\nz: 1\n",
    "spelled null": "plugins: null # none\n",
    "empty list as section": "plugins: []\n",
    "null list": "plugins:\n  enabled: ~\n  x: 1\n",
    "no list": "plugins:\n    x: 1 # c\n\n# about z\nz: 1\n",
    "block list": "plugins:\n  enabled:\n  - a-b  # why\n  # - c\nz: 1\n",
    "empty list": "plugins:\n  enabled: [] # c\n",
    "flow list": "plugins:\n  enabled: [ 'a' ]  # c\n",
    "flow section": "plugins: {x: 1}\n",
    "json": '{"plugins": {"enabled": ["a"]}}',
    "wide characters": "é: ☤😀\nplugins: {enabled: [ü]}\n",
    "nested namesake": "x:\n  plugins:\n    enabled: []\n",
    "alias": "x: &x [a]\nplugins:\n  enabled: *x\n",
    "aliased section": "x: &x {k: 1}\nplugins: *x\n",
    "anchor": "plugins:\n  enabled: &id001 []\n  disabled: *id001\n",
    "anchored section": "plugins: &p\n  enabled:\n    - a\nx:\n  <<: *p\n",
    "merge": "x: &x {enabled: [a]}\nplugins:\n  <<: *x\n",
    "disabled": "plugins:\n  enabled: [US]\n  disabled:\n    - US\n# about z\nz: 1\n",
    "disabled among others": "plugins: {disabled: [a, US, b]}",
    "alone, with comments": "plugins:\n  enabled:  # on\n    - 'US'  # mine\n\n# about z\nz: 1\n",
    "first, with comments": "plugins:\n  enabled:\n    # ours\n    - US  # mine\n    - a  # theirs\n",
    "last, with comments": "plugins:\n  enabled:\n    - a  # theirs\n    - US\n\n# about z\nz: 1\n",
    "twice": "plugins: {enabled: [US, a, US,]}",
    "another endpoint": 'tracing:\n  endpoint: "http://old" # c\n  timeout: 3\n',
    "null endpoint": "tracing:\n  endpoint:  # c\n",
    "YAML 1.1 values": "a: off\nb: 'off'\nc: yes\nd: 0123\ne: 1:30\nf: 1.10\ng: 2026-01-02\nh: y\n",
}


def assert_edits_correctly(text):
    """PyYAML is the judge, because it is independent of the editor and older Hermes reads with it."""

    def without_us(names):
        return [name for name in names if name != US]

    config = yaml.safe_load(text) or {}
    plugins = dict(config.get("plugins") or {})
    listed = plugins.get("enabled") or []
    plugins["enabled"] = listed if US in listed else [US, *listed]
    if plugins.get("disabled"):
        plugins["disabled"] = without_us(plugins["disabled"])
    wanted = config | {"plugins": plugins, "tracing": (config.get("tracing") or {}) | {"endpoint": URL}}

    on = enabled(text, URL)
    assert list(yaml.safe_load(on).items()) == list(wanted.items())
    assert is_enabled(parse_config(on))
    off = disabled(on)
    assert yaml.safe_load(off) == wanted | {"plugins": plugins | {"enabled": without_us(listed)}}
    assert (enabled(on, URL), disabled(off)) == (on, off)
    return on, off


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_values_order_and_comments_survive(text):
    for edited in assert_edits_correctly(text.replace("US", US)):
        assert sorted(re.findall("# .*", edited)) == sorted(re.findall("# .*", text))


def test_a_file_in_the_layout_that_hermes_writes_gains_one_line():
    before = '# mine\nmodel: "m"  # fast\nplugins:\n  enabled:\n    - a\n\n# about z\nz: off\n'
    assert enabled(before) == before.replace("    - a", f"    - {US}\n    - a")
    assert disabled(enabled(before)) == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\nb: [\n", "not valid YAML (line 3"),
        ("a:\n\tb: 1\n", "not valid YAML (line 2"),
        ("```yaml\na: 1\n```\n", "not valid YAML (line 1"),
        ("key: SECRET\nkey: SECRET2\n", "line 2 repeats an earlier key"),
        ("# lost in a round trip\n---\na: 1\n", "cannot be edited without changing something else"),
        ("a: 1\n---\nb: 2\n", "not valid YAML"),
        ("a: !!bool maybe\n", "not valid YAML"),
        ("a: 2026-13-45\n", "not valid YAML"),
        ("- a\n", "`name: value` lines at the top level"),
        ("plugins: [a]\n", "plugins must be a section"),
        ("plugins: {enabled: a}\n", "plugins.enabled must be a list"),
        ("tracing: yes\n", "tracing must be a section"),
        ("a: &a [*a]\n", "cannot be edited without changing something else"),
    ],
)
def test_a_file_that_cannot_be_edited_is_refused_with_the_cause(text, cause):
    with pytest.raises(ConfigError) as refusal:
        enabled(text, URL)
    assert cause in str(refusal.value)
    assert "SECRET" not in str(refusal.value)


names = st.lists(st.sampled_from(["hermes-tracing", "a", "b-c", "# ☤, ]"]), max_size=3)
other = st.none() | st.integers() | st.text(max_size=8) | names


@st.composite
def configs(draw):
    shared = draw(names)  # The same object twice, which is dumped with an anchor.
    listed = st.none() | names | st.just(shared)
    plugins = st.fixed_dictionaries({}, optional={"enabled": listed, "disabled": listed, "x": other})
    tracing = st.fixed_dictionaries({}, optional={"endpoint": st.none() | st.text(max_size=8), "x": other})
    sections = {
        "a": listed,
        "plugins": st.none() | plugins,
        "tracing": st.none() | tracing,
        "z": other | listed,
    }
    return draw(st.fixed_dictionaries({}, optional=sections))


styles = st.fixed_dictionaries(
    {
        "default_flow_style": st.sampled_from([False, None, True]),
        "default_style": st.sampled_from([None, '"', "|"]),
        "indent": st.sampled_from([2, 4]),
        "width": st.sampled_from([20, 200]),
        "explicit_start": st.booleans(),
        "explicit_end": st.booleans(),
    }
)


@settings(max_examples=100)
@given(configs(), styles)
def test_any_file_that_a_program_wrote_is_edited_correctly(config, style):
    assert_edits_correctly(yaml.safe_dump(config, **style))
