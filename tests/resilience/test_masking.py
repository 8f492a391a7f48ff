"""No secret gets through the masking, and no text makes it slow. Every secret here is made up."""

import base64
import copy
import json
import random
import re
import sys
import textwrap
from itertools import product

import agent.redact
import pytest
from agent.redact import redact_sensitive_text
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_tracing.masking import messages as masking
from hermes_tracing.masking import text as redaction
from hermes_tracing.util.recent import RecentTexts

pytestmark = pytest.mark.every_release

# Hermes's masks keep a few characters at each end, so it is the core that must go.
CORE = "Q7zR4mW9"
SECRET = f"a1b2c3d4e5f6{CORE}g7h8i9j0k1l2m3"
KEY_LINE = f"{SECRET}+{SECRET}"
BEGIN, END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))

FORMS = [
    "sk-{}",
    "ghp_{}",
    "SG.{}",
    "v1.sk-{}",
    "eyJhbGciOiJub25l.{}.c2lnbmF0dXJl",
    "123456789:{}",
    "MY_API_KEY={}",
    "DB_PASSWORD = '{}'",
    "\npassword={}",
    "\n  export auth={}",
    "spring.datasource.password={}",
    "\n  client_secret: {}",
    '\npassword: "two {} words"',
    "\n12|password: {}",
    "\napp.yml:2:  password: {}",
    "\n+db_password={}",
    "\n-  password: {}",
    "\n# api_key: {}",
    "Server=db;Password={};Port=1",
    "Cookie: theme=dark; sid={}\n",
    "Server=db; Password={}; Port=1",
    "\n     3\tpassword: {}",
    "\nweb-1  | password: {}",
    "\npassphrase: {}",
    "\npassword: a&{}",
    'Cookie: theme="dark"; sid={}\n',
    "--password={}",
    "connect(api_key='{}')",
    '"token": "{}"',
    '"key_material":\n  "two {} words"',
    "'password': '{}'",
    '\\"password\\": \\"{}\\"',
    "Authorization: Bearer {}",
    "https://user:{}@example.test/",
    "postgres://user:{}/x@example.test/db",
    "https://example.test/?a=1&access_token={}",
    '--password=x;"token": "{}"',
    "?token=x,Authorization: Bearer {}",
    "cut short\\nsk-{}",
    f"{BEGIN}\n{{}}\n{END}",
]
FILLER = st.sampled_from(
    ["word", "a=b", "x: y", "http://example.test/a", "f" * 300, "9" * 300, "a." * 150, "é", "line\n" * 590]
)


@pytest.fixture
def shown(monkeypatch):
    """Every text that Hermes's redactor is given."""
    texts = []
    real = agent.redact.redact_sensitive_text

    def spy(text, **options):
        texts.append(text)
        return real(text, **options)

    monkeypatch.setattr(agent.redact, "redact_sensitive_text", spy)
    return texts


@pytest.mark.parametrize("padding", [0, 300, 30_000], ids=["short", "long", "huge"])
@pytest.mark.parametrize("form", FORMS)
def test_a_secret_is_masked_whatever_its_length(form, padding):
    text = f"before {form.format('k' * padding + SECRET + 'k' * padding)} after"
    for wrapped in (text, json.dumps({"output": text}), {"content": [{"text": text}]}):
        hidden = str(masking.masked(wrapped))
        assert CORE not in hidden
        assert "before" in hidden and "after" in hidden


@pytest.mark.parametrize("margin", ["", "3|", "settings.ini:3:"])
def test_a_secret_in_an_ini_file_is_masked(margin):
    line = f"{margin}aws_secret_access_key = "
    assert masking.masked(f"[default]\n{line}{SECRET}/x+y\nregion = a") == f"[default]\n{line}***\nregion = a"


@settings(max_examples=150)
@given(
    st.lists(st.one_of(FILLER, st.sampled_from(FORMS)), max_size=6),
    st.lists(st.sampled_from([" ", "\n", "\n\t", ", ", "&", ";", "="]), min_size=6, max_size=6),
)
def test_whatever_hermes_would_mask_is_masked(pieces, separators):
    text = "".join(
        piece.format(SECRET.replace(CORE, f"{CORE}{n}")) + separators[n] for n, piece in enumerate(pieces)
    )
    # Hermes's patterns need seconds for our dotted filler.
    theirs = redact_sensitive_text(text.replace("a." * 150, "a.a."), force=True)
    assert set(re.findall(rf"{CORE}\d", masking.masked(text))) <= set(re.findall(rf"{CORE}\d", theirs))


@pytest.mark.parametrize("glue", ["=", ";", "/"])
def test_a_value_that_runs_into_the_next_name_exposes_nothing(glue):
    jwt = "eyJhbGciOiJub25l.{}.c2lnbmF0dXJl"
    headers = ["Proxy-Authorization: Digest {}", "authorization: token {}"]
    pairs = [*product([jwt, "password: {}"], headers), *product(headers, ["A_TOKEN = '{}'"])]
    for first, second in pairs:
        assert CORE not in masking.masked(first.format(SECRET) + glue + second.format(SECRET))


@pytest.mark.parametrize("form", ["MY_TOKEN = {}", "Authorization: Bearer {}", "ghp_{}", "123456789:{}"])
def test_a_secret_is_seen_across_the_end_of_a_stretch(form):
    for shift in range(0, 60, 3):
        assert CORE not in redaction.redact(
            "." + " " * (redaction.STRETCH - shift) + form.format(SECRET) + " x" * 600
        )


def _runs(size):
    data = random.Random(1).randbytes(size // 2)
    return {
        "hex": data.hex(),
        "capital hex": data.hex().upper(),
        "base64": base64.b64encode(data + data[: size // 4]).decode(),
        "url-safe base64": base64.urlsafe_b64encode(data + data[: size // 4]).decode(),
        "digits": "1234567890" * (size // 10),
        "dotted": "ab." * (size // 3),
        "dotted digits": ("7" * 5000 + ".") * (size // 5000),
        "telling words": "secret." * (size // 7),
    }


@pytest.mark.parametrize("kind", _runs(0))
def test_the_redactor_is_never_shown_a_long_token_or_a_long_text(kind, shown):
    text = f"note: data={_runs(1_000_000)[kind]} then ghp_{SECRET}\npassword={SECRET}"
    assert CORE not in redaction.redact(text)
    assert max(len(token) for each in shown for token in re.findall(r"[\w.-]+", each)) < 200
    assert max(map(len, shown)) < 4500
    assert sum(map(len, shown)) < 2 * len(text)
    # Without this, the patterns that are slow even on short dotted tokens would run.
    assert all("://" in each for each in shown)


@pytest.mark.parametrize("unit", [f"{BEGIN}\n", "redis://a:b,", "http://a,"])
def test_openings_that_never_close_are_searched_a_stretch_at_a_time(unit, shown):
    redaction.redact(unit * (10_000 // len(unit)))
    assert max(map(len, shown)) < 4500


@pytest.mark.parametrize("kind", ["hex", "base64", "digits", "dotted"])
def test_a_long_value_is_kept_or_masked_whole_according_to_its_name(kind):
    run = _runs(40_000)[kind]
    assert redaction.redact(f"data={run}") == f"data={run}"
    assert len(redaction.redact(f"run with MY_TOKEN={run}")) < 50


@pytest.mark.parametrize(
    "text",
    [
        "The token is spent, and the secret: nobody knows.",
        "call(max_tokens=100, key=name)",
        'api_key = os.environ["API_KEY"]',
        "token = next_token\nsecret = self.secret\npassword = ask()\napi_key = None",
        'print("a\\nb")',
        '{ "max_tokens": 4096,  "author": "Ann", "token_count": 12345 }',
        f"if line == '{BEGIN}': pass",
        "data:image/png;base64,AAAA/eyJ" + "A" * 40,
    ],
)
def test_harmless_text_is_left_exactly_as_it_is(text):
    assert masking.masked(text) == text


@pytest.mark.parametrize(
    "value",
    [
        {"password": CORE},
        {"X-Api-Key": [CORE]},
        {"key_material": CORE},
        {f"sk-{SECRET}": 1},
        {"command": f"echo one\nsk-{SECRET}"},
        {"nested": json.dumps({"token": CORE})},
        {"lines": [BEGIN, KEY_LINE, END]},
        {"head": f"{BEGIN}\n{KEY_LINE}\n{KEY_LINE}"},
    ],
)
def test_json_arguments_are_masked_and_still_parse(value):
    hidden = masking.masked(json.dumps(value))
    assert CORE not in hidden
    assert len(json.loads(hidden)) == 1


@pytest.mark.parametrize(
    "text",
    [
        f'{{"a": "sk-{SECRET}", "a": "again"}}',
        f'{{"ok": true}}\n\nHint: use sk-{SECRET}',
        f'{{"output": "one\\nsk-{SECRET}\\npassword={SECRET}\\ncut sho',
        "[" * 500 + f'"sk-{SECRET}"' + "]" * 500,
        "[" * 5000 + f'"sk-{SECRET}"',
    ],
    ids=["repeated key", "hint", "cut short", "deep", "too deep"],
)
def test_odd_json_hides_no_secret(text):
    assert CORE not in masking.masked(text)


def test_keys_that_mask_alike_keep_their_values():
    hidden = masking.masked({f"sk-{SECRET[:12]}{n}{SECRET[12:]}": n for n in range(3)})
    assert CORE not in str(hidden)
    assert list(hidden.values()) == [0, 1, 2]


def test_a_wrapped_private_key_goes_whole():
    body = "\n".join(textwrap.wrap(base64.b64encode(random.Random(2).randbytes(9000)).decode(), 64))
    assert masking.masked(f"a\n{BEGIN}\n{body}\n{END}\nb") == "a\n[REDACTED PRIVATE KEY]\nb"


def test_each_text_is_masked_once_however_large_or_many(shown):
    messages = [
        f"sk-{SECRET} " + "large " * 50_000,
        *(f"once {n} sk-{SECRET}" for n in range(1000)),
        "harmless",
    ]
    first = masking.masked(messages)
    shown.clear()
    assert masking.masked(json.loads(json.dumps(messages))) == first
    assert not shown


def test_the_cache_of_masked_texts_is_bounded_in_bytes():
    cache = RecentTexts(1_000_000)
    for n in range(500):
        cache.put(n, f"😀{n}" * 5000)
        assert cache.get(0)
    kept = [text for n in range(500) if (text := copy.deepcopy(cache).get(n))]
    assert 400_000 < sum(map(sys.getsizeof, kept)) < 1_200_000
