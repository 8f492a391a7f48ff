"""A config.yaml that would crash or hang its reader is refused, with the limit that it breaks."""

import pytest

from tests.support.product import MAX_DEPTH, read_home_config

DEEP, LARGE = "nested more than 50 levels deep", "more than 100,000 values"


def bomb(form):
    return "a0: &a0 {k: v}\n" + "".join(
        f"a{n}: &a{n} {form.format(', '.join([f'*a{n - 1}'] * 9))}\n" for n in range(1, 30)
    )


CONFIGS = {
    "lists": ("a: " + "[" * 100_000 + "]" * 100_000, DEEP),
    "sections": ("a: " + "{a: " * 100_000 + "}" * 100_000, DEEP),
    "block lists": ("a:\n" + "- " * 100_000 + "x", DEEP),
    "aliases": (bomb("[{}]") + "tracing: {headers: *a29}\n", LARGE),
    "merges": (bomb("{{<<: [{}]}}"), LARGE),
}


@pytest.mark.parametrize("kind", CONFIGS)
def test_every_reader_refuses_it(home, probed_once, kind):
    text, limit = CONFIGS[kind]
    home.config.write_text(text)
    for command in ("enable", "disable"):
        assert limit in home.run(command, code=1).err
    assert limit in home.doctor(1)["settings"].message
    assert limit in read_home_config(home.path).settings.problems[0]
    home.run("list")
    assert home.config.read_text() == text


def test_a_config_within_the_limits_is_edited(home):
    depth = MAX_DEPTH - 1
    home.config.write_text(f"a: {'{a: ' * depth}1{'}' * depth}\nb: &b [1, 2]\nc: [*b, *b]\n")
    home.run("enable")
    config = read_home_config(home.path)
    assert config.enabled and config.values["c"] == [[1, 2], [1, 2]]
