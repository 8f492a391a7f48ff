"""How much masking finds, and how much it alters by mistake. Run with -s to see the figures.

Every secret here is generated from a seed.
"""

import ast
import json
import random
import string
import sysconfig
from collections import Counter
from itertools import product
from pathlib import Path

import agent.redact
import pytest

from tests.support.product import Reply, masked

NAMES = [
    "password",
    "DB_PASS",
    "PGPASSWORD",
    "smtp_passwd",
    "passphrase",
    "secret",
    "client_secret",
    "JWT_SECRET",
    "SECRET_KEY_BASE",
    "token",
    "GITHUB_TOKEN",
    "accessToken",
    "refresh_token",
    "_authToken",
    "API_KEY",
    "apiKey",
    "api-key",
    "OPENROUTER_API_KEY_2",
    "ENCRYPTION_KEY",
    "aws_secret_access_key",
    "AccountKey",
    "privateKey",
    "STRIPE_KEY",
    "spring.datasource.password",
    "credentials",
]
SYNTAXES = [
    "NAME=VALUE",
    "export NAME='VALUE'",
    "NAME = VALUE",
    "NAME: VALUE",
    'NAME: "VALUE"',
    "NAME: |\n  VALUE",
    'NAME: str = "VALUE"',
    'NAME := "VALUE"',
    "const NAME = `VALUE`;",
    'let NAME: &str = "VALUE";',
    'var NAME string = "VALUE"',
    'char NAME[] = "VALUE";',
    "'NAME' => 'VALUE',",
    '"NAME": "VALUE",',
    '{\\"NAME\\": \\"VALUE\\"}',
    'os.environ["NAME"] = "VALUE"',
    'os.getenv("NAME", "VALUE")',
    "connect(host=host, NAME=b'VALUE')",
    "login --NAME VALUE --verbose",
    "login --NAME=VALUE",
    "curl -d NAME=VALUE localhost",
    "curl -H 'X-NAME: VALUE' localhost",
    "https://localhost/cb?a=1&NAME=VALUE&b=2",
    "https://localhost/cb#NAME=VALUE",
    "Server=db;NAME=VALUE;Port=1",
    "host=db NAME=VALUE port=1",
    "<NAME>VALUE</NAME>",
    '<add key="NAME" value="VALUE"/>',
    "- name: NAME\n  value: VALUE",
    "**NAME:** `VALUE`",
]
SURROUNDINGS = [
    "LINE",
    "2026-05-01 12:00:01 INFO connecting user=bob LINE\n2026-05-01 12:00:02 INFO done",
    "conf/app.yml-12-  LINE",
    "    12|LINE\n    13|",
    "@@ -1 +1 @@\n+LINE",
    "# LINE",
    "Please log in with LINE and tell me what you see.",
]
ALPHABETS = {
    "letters and digits": string.ascii_letters + string.digits,
    "hex": "0123456789abcdef",
    "base64": string.ascii_letters + string.digits + "+/",
    "URL-safe base64": string.ascii_letters + string.digits + "_-",
    "capitals and digits": string.ascii_uppercase + string.digits,
    "letters": string.ascii_letters,
    "lower-case letters": string.ascii_lowercase,
    "with symbols": string.ascii_letters + string.digits + "!@#$%^&*()-_=+",
}
PLAINLY_NAMED = [
    "2026-05-01 12:00:01 INFO connecting user=bob password=SECRET host=db",
    "2026-05-01 12:00:02 DEBUG token: SECRET",
    "conf/app.yml-12-  password: SECRET",
    "DB_PASS=SECRET",
    "ENCRYPTION_KEY=SECRET",
    'API_KEY: str = "SECRET"',
    'os.environ["API_KEY"] = "SECRET"',
    'apiKey := "SECRET"',
    "curl -d client_secret=SECRET -H 'PRIVATE-TOKEN: SECRET' -u bob:SECRET localhost",
    "login --password SECRET",
    "host=db password=SECRET",
    "https://localhost/cb?api-key=SECRET#access_token=SECRET",
    "log in with user: bob password: SECRET",
]
HARMLESS = ["max_tokens=4096,", "tokenizer=tokenizer,", 'author="Ann Lee",', "Tokens: 1,234 in, 56 out"]


def generate(rng, alphabet=ALPHABETS["letters and digits"]):
    return "".join(rng.choices(alphabet, k=rng.randint(12, 40)))


def leaks(secret, text):
    return any(secret[start : start + 6] in text for start in range(len(secret) - 5))


def test_recall_on_a_generated_mix():
    rng = random.Random(1)
    tried, missed = Counter(), Counter()
    for name, syntax, (kind, alphabet), _ in product(NAMES, SYNTAXES, ALPHABETS.items(), range(2)):
        secret = generate(rng, alphabet)
        text = rng.choice(SURROUNDINGS).replace("LINE", syntax.replace("NAME", name).replace("VALUE", secret))
        groups = ["all", kind, name, syntax]
        tried.update(groups)
        if leaks(secret, masked(rng.choice([text, json.dumps({"output": text})]))):
            missed.update(groups)
    recall = {group: 1 - missed[group] / tried[group] for group in tried}
    print(tried["all"], "secrets:", {group: f"{recall[group]:.1%}" for group in ("all", *ALPHABETS)})
    assert recall["all"] >= 0.995
    assert recall["letters and digits"] >= 0.998
    assert {group: share for group, share in recall.items() if share < 0.94} == {}


def altered_lines(before, after):
    return sum((Counter(before.split("\n")) - Counter(after.split("\n"))).values())


def sources(corpus):
    if corpus == "Hermes":
        root = Path(agent.redact.__file__).parents[1]
        packages = ("agent", "cron", "gateway", "hermes_cli", "plugins", "tools")
        return [path for package in packages for path in sorted((root / package).rglob("*.py"))]
    paths = sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))
    return [path for path in paths if not {"site-packages", "test", "tests", "idle_test"} & set(path.parts)]


@pytest.mark.slow
@pytest.mark.parametrize("corpus", ["Hermes", "standard library"])
def test_precision_on_source_code(corpus):
    lines = ours = theirs = 0
    for path in sources(corpus):
        source = path.read_text(errors="replace")
        hidden = masked(source)
        if hidden != source:
            ast.parse(hidden, path)
        lines += source.count("\n")
        ours += altered_lines(source, hidden)
        theirs += altered_lines(source, agent.redact.redact_sensitive_text(source, force=True))
    print(f"{corpus}: of {lines} lines, we alter {ours} and Hermes's redactor {theirs}")
    assert lines > 100_000
    assert ours <= theirs


def test_a_real_turn_leaves_its_secrets_out_of_the_transcript_and_all_else_in(hermes, model):
    rng = random.Random(2)
    secrets = {place: generate(rng) for place in ("prompt", "file", "argument", "reply")}
    template = "\n".join([*PLAINLY_NAMED, *HARMLESS])
    texts = {place: template.replace("SECRET", secret) for place, secret in secrets.items()}
    (hermes.workdir / "notes.txt").write_text(texts["file"])
    calls = [
        ("read_file", {"path": "notes.txt"}),
        ("write_file", {"path": "b", "content": texts["argument"]}),
    ]
    seen_by_model = []

    def script(request):
        seen_by_model.append(str(request.messages))
        return Reply(texts["reply"]) if request.step else Reply(calls=calls)

    model.script = script
    hermes.python(
        f"new_agent(session_id='s', enabled_toolsets=['file']).run_conversation({texts['prompt']!r})"
    )

    assert secrets["file"] in seen_by_model[-1]
    prompt, request, read, _, reply = hermes.files()["session_s.json"]["messages"]
    written = json.loads(request["tool_calls"][1]["function"]["arguments"])["content"]
    assert prompt["content"] == written == template.replace("SECRET", "***")
    for text in (json.loads(read["content"])["content"], reply["content"]):
        assert "DB_PASS=***" in text and "tokenizer=tokenizer," in text
    transcript = (hermes.home / "sessions" / "session_s.json").read_text()
    assert [place for place, secret in secrets.items() if leaks(secret, transcript)] == []
