"""The report of ``backfill``, for people."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hermes_tracing.cli.render import describe
from hermes_tracing.cli.render.layout import Line, TableRow, table, wrapped
from hermes_tracing.doctor.advice import left_out_by_sampler
from hermes_tracing.model.lineage import UNKNOWN
from hermes_tracing.model.values import Json
from hermes_tracing.util.text import counted

_LISTED = 20


def report_page(home: Path, report: Json) -> Iterator[Line]:
    files, rows = counted(report["files"], "session file"), counted(report["rows"], "row")
    yield from wrapped(f"{files} and {rows} of state.db in {home}")
    if report["traced_live"]:
        yield from wrapped(f"Traced live, and left alone: {counted(report['traced_live'], 'session')}")
    yield []
    counts = [
        TableRow([[describe.type_part(kind)], [f"{count:,}"]]) for kind, count in report["counts"].items()
    ]
    yield from table(("TYPE", "SESSIONS"), counts, right=("SESSIONS",))
    yield from _section(
        "Sessions of unknown lineage, which are never stamped",
        [(e["own_session_id"], f"{' or '.join(e['candidates'])}?", e["reason"]) for e in report["unknown"]],
    )
    yield from _section(
        "Files whose name and session_id differ",
        [(e["file"], f"holds {e['session_id']}", _mismatch_cause(e)) for e in report["mismatches"]],
    )
    yield from _section(
        "Files whose last turn is or may be a review's, which are not stamped",
        [(name,) for name in report["overwritten_by_review"]],
    )
    yield from _section("Files with no row in state.db", [tuple(e.values()) for e in report["without_row"]])
    yield from _section(
        "Files that cannot be used", [tuple(e.values()) for e in report["bad_files"]], limit=None
    )
    if "corrections" in report:
        yield from _corrections(report)
    yield []
    if "stamped" in report:
        yield from wrapped(f"Stamped {counted(report['stamped'], 'file')}.")
        if report["stamped"] and "export" not in report:
            yield from wrapped(
                "Their sessions' service name and resource attributes are now fixed, also for --export."
            )
    elif "export" not in report:
        would = counted(report["unstamped"], "file")
        yield from wrapped(
            f"Nothing was changed. --write would stamp {would}; --export sends the sessions as traces."
        )
        yield from wrapped(
            "Both options fix the service name and resource attributes for good, so set those first."
        )
    if export := report.get("export"):
        yield from ([line] for line in _export_lines(home, export))


def _corrections(report: Json) -> Iterator[Line]:
    def lineage(entry: Json) -> str:
        return " of ".join(filter(None, (entry["session_type"], entry["parent_session_id"])))

    def line(entry: Json, why: str) -> tuple[str, ...]:
        change = " -> ".join(dict.fromkeys(map(lineage, (entry["was"], entry["now"]))))
        return entry["own_session_id"], change, why

    possible: list[tuple[str, ...]] = []
    blocked = []
    for entry in report["corrections"]:
        if entry["blocked_by"]:
            blocked.append(line(entry, f"{entry['blocked_by']} was traced live"))
        else:
            (blocked if entry["now"]["session_type"] == UNKNOWN else possible).append(
                line(entry, entry["reason"])
            )
    yield from _section("Sessions that an earlier backfill got wrong", possible, limit=None)
    yield from _section("Sessions that look wrong, but cannot be changed", blocked)
    yield []
    if not possible:
        yield from wrapped("There is nothing to correct.")
    elif "corrected" not in report:
        yield from wrapped(f"--correct --write would correct {counted(len(possible), 'session')}.")
    else:
        yield from wrapped(f"Corrected {counted(report['corrected'], 'session')}, giving each a new span id.")
        yield from wrapped(
            "A back end keeps any spans that it already has. --export sends the corrected ones."
        )


def _mismatch_cause(entry: Json) -> str:
    if entry["own_session_id"] == entry["session_id"]:
        return "not a review: overwritten after /new or /resume"
    return "a review of that session" if entry["session_type"] == "review_agent" else "unknown"


def _section(title: str, entries: Sequence[Sequence[str]], limit: int | None = _LISTED) -> Iterator[Line]:
    if not entries:
        return
    yield []
    yield [(f"{title} ({len(entries):,})", "bold")]
    for name, *remarks in entries[:limit]:
        yield ["  ", name]
        yield from (["    ", *line] for line in wrapped(", ".join(remarks), "dim", 4))
    if limit and len(entries) > limit:
        yield [(f"  and {len(entries) - limit:,} more, which --json lists", "dim")]


def _export_lines(home: Path, export: Json) -> Iterator[str]:
    spans, sessions = counted(export["spans"], "span"), counted(export["sessions"], "session")
    sent = f" Sent {counted(export['sent'], 'span')} to {export['endpoint']}." if export["endpoint"] else ""
    yield f"Reconstructed {spans} for {sessions}.{sent}"
    if export["sampled_out"]:
        yield left_out_by_sampler(home, export["sampled_out"])
    if export["from"] and export["service_names"]:
        yield ""
        yield f"Jaeger searches only the last hour at first. To find these at {export['jaeger_url']}, choose"
        yield f"  Service   {' or '.join(export['service_names'])}"
        yield "  Tags      hermes.reconstructed=true"
        yield f"  Lookback  Custom Time Range, from {export['from'][:10]} to the end of {export['to'][:10]}"
        yield "`show ID` prints the address of one session's trace."
