"""What masking costs, and whether any text makes it grow faster than the text does."""

import sysconfig
from collections.abc import Iterator
from pathlib import Path
from time import process_time

from benchmarks.figures import amount_row, ratio_row
from hermes_tracing.masking.text import redact

HOSTILE_UNITS = [
    "-----BEGIN RSA PRIVATE KEY-----\n",
    "-----END RSA PRIVATE KEY-----",
    "redis://a:b,",
    "@://a:",
    "password=",
    "token=f(",
    "key: ",
    'key="',
    'key=\\"',
    "secret.",
    "keys=['a',",
    "Cookie: a=",
    "curl -u ",
    "mysql -p$",
    "sshpass -p$a-",
    "am_a.",
    "eyJaaaaaaaaaaaaa.",
    "password" + " " * 1000,
    "key for key for ",
    "pk=",
    "${token:",
]
_ROUNDS = 3


def standard_library() -> str:
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(path.read_text(errors="replace") for path in paths)


def _seconds(text: str) -> float:
    start = process_time()
    redact(text)
    return process_time() - start


def masking() -> Iterator[str]:
    import agent.redact  # noqa: F401  # As in a running Hermes, which is asked about long words.

    code = standard_library()[:1_000_000]
    yield amount_row(
        "Masking 1 MB of source code", [1000 * _seconds(code) for _ in range(_ROUNDS)], "ms", None
    )
    growth = {
        unit: [
            [_seconds(unit * (size // len(unit))) for _ in range(_ROUNDS)] for size in (1_000_000, 100_000)
        ]
        for unit in HOSTILE_UNITS
    }
    large, small = max(growth.values(), key=lambda times: min(times[0]) / min(times[1]))
    yield ratio_row("Masking 1 MB against 100 kB, for the hostile text that grows most", large, small, 15)
    slowest = max((large for large, _ in growth.values()), key=min)
    yield amount_row("Masking 1 MB of the slowest hostile text", slowest, "s", None)
