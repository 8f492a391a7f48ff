"""``hermes-tracing backfill``."""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from hermes_tracing.catalog.backfill import Backfill, files_to_stamp
from hermes_tracing.catalog.catalog import Catalog
from hermes_tracing.cli.homes import existing_home
from hermes_tracing.cli.main import CommandError
from hermes_tracing.cli.reading import whole_home
from hermes_tracing.cli.reading_options import TYPES
from hermes_tracing.cli.render import describe
from hermes_tracing.cli.render.layout import Line, Row, columns, heading, print_json, print_lines
from hermes_tracing.cli.render.output import complain
from hermes_tracing.doctor.advice import command_line, left_out_by_sampler, nowhere_to_send
from hermes_tracing.hermes.config import read_home_config
from hermes_tracing.history.classifier import is_misnamed
from hermes_tracing.settings import Settings
from hermes_tracing.store.database import read_store
from hermes_tracing.store.queries import reconstructed_services
from hermes_tracing.store.schema import Delivery
from hermes_tracing.util.files import require_own
from hermes_tracing.util.text import counted
from hermes_tracing.util.urls import printable

_LISTED = 20

Json = dict[str, Any]


def run(options: argparse.Namespace) -> int:
    with whole_home(options, name_bad_files=False) as catalog:
        report = _survey(catalog)
        failures = _act(catalog, options, report) if options.write or options.export else []
    if options.json:
        print_json(report)
    else:
        print_lines(_lines(options, catalog, report))
    for failure in failures:
        complain(failure)
    return 1 if failures else 0


def _survey(catalog: Catalog) -> Json:
    old = [session for session in catalog.sessions.values() if session.is_reconstructed]
    counts = Counter(session.type for session in old)
    held = [
        (session, finding, file)
        for session in old
        if (finding := session.finding) and not finding.is_overwriter
        for file in finding.files
    ]
    return {
        "files": len(catalog.records.files) + len(catalog.records.bad_files),
        "rows": len(catalog.records.rows),
        "traced_live": len(catalog.sessions) - len(old),
        "counts": {kind: counts[kind] for kind in TYPES},
        "unknown": [
            {
                "own_session_id": session.id,
                "file": session.file and session.file.name,
                "candidates": list(session.verdict.candidates),
                "reason": session.verdict.evidence,
            }
            for session in old
            if session.verdict.type is None
        ],
        "mismatches": [
            {"file": file.name, "session_id": file.held_id, "own_session_id": s.id, "session_type": s.type}
            for s, _, file in held
            if is_misnamed(file)
        ],
        "overwritten_by_review": [
            f.files[0].name for _, f, file in held if f.overwritten_by and file is f.file
        ],
        "without_row": [{"file": file.name, "session_type": s.type} for s, f, file in held if not f.row],
        "bad_files": [
            {"file": name, "reason": why} for name, why in sorted(catalog.records.bad_files.items())
        ],
        "unstamped": sum(1 for _ in files_to_stamp(catalog)),
    }


def _act(catalog: Catalog, options: argparse.Namespace, report: Json) -> list[str]:
    """Adds what was done to the report, and returns what went wrong."""
    from hermes_tracing.recording.recorder import describe_source

    require_own(catalog.folder.path)
    if catalog.database_error:
        raise CommandError("nothing was written or sent: verdicts are final, and state.db might change them.")
    settings = read_home_config(catalog.home).settings
    for ignored in settings.problems:
        complain(ignored)
    if options.export and settings.spans_disabled:
        raise CommandError("nothing was written or sent, because OTEL_SDK_DISABLED is set.")
    backfill = Backfill(catalog, describe_source(settings, {}))
    failures = []
    if options.write:
        stamped = backfill.write()
        report["stamped"], report["unstamped"] = stamped.count, report["unstamped"] - stamped.count
        report["changed_meanwhile"] = stamped.changed_meanwhile
        failures += [f"{name} was left as it is: {why}." for name, why in stamped.failures.items()]
        failures += [
            f"{name} changed meanwhile and was left alone. Run this again."
            for name in stamped.changed_meanwhile
        ]
    if options.export:
        sessions, spans = backfill.reconstruct()
        with read_store(catalog.folder) as store:
            services = reconstructed_services(store)
        starts = [s.start_ns for s in catalog.sessions.values() if s.is_reconstructed and s.start_ns]
        report["export"] = {
            "sessions": sessions,
            "spans": spans,
            "sent": 0,
            "sampled_out": 0,
            "endpoint": settings.endpoint and printable(settings.endpoint),
            "service_names": services,
            "jaeger_url": settings.jaeger_url,
            "from": describe.iso_time(min(starts, default=None)),
            "to": describe.iso_time(max(starts, default=None)),
        }
        failures += _send(options, catalog, settings, report["export"])
    return failures


def _send(options: argparse.Namespace, catalog: Catalog, settings: Settings, export: Json) -> list[str]:
    """Adds the counts to ``export``, and returns what went wrong."""
    from hermes_tracing.cli.sending import count_spans, send

    waiting = count_spans(catalog.folder, Delivery.WAITING)
    if not waiting:
        return []
    kept = f"The spans are kept: {command_line(catalog.home, 'export')} or the next Hermes sends them."
    if not settings.endpoint:
        return [f"{nowhere_to_send(existing_home(options), settings)} {kept}"]
    report = send(catalog.folder, settings)
    export.update(sent=report.sent, sampled_out=report.sampled_out)
    if not report.done:
        return [f"{report.problem or 'another process is sending.'} {kept}"]
    lost = report.refused + report.rejected
    return [f"the endpoint refused {counted(lost, 'span')}."] if lost else []


def _lines(options: argparse.Namespace, catalog: Catalog, report: Json) -> Iterator[Line]:
    files, rows = counted(report["files"], "session file"), counted(report["rows"], "row")
    yield [f"{files} and {rows} of state.db in {catalog.home}"]
    if report["traced_live"]:
        yield [f"Traced live, and left alone: {counted(report['traced_live'], 'session')}"]
    yield []
    counts: list[Row] = [
        [[describe.type_part(kind)], [f"{count:,}"]] for kind, count in report["counts"].items()
    ]
    yield from columns([heading("TYPE", "SESSIONS"), *counts], right=(1,))
    yield from _section(
        "Unknown, and never stamped",
        [(e["own_session_id"], f"{' or '.join(e['candidates'])}?", e["reason"]) for e in report["unknown"]],
    )
    yield from _section(
        "Files that hold another id than their name's",
        [(e["file"], f"holds {e['session_id']}", _mismatch_cause(e)) for e in report["mismatches"]],
    )
    yield from _section(
        "Files whose last turn is or may be a review's, and which are not stamped",
        [(name,) for name in report["overwritten_by_review"]],
    )
    yield from _section("Files with no row in state.db", [tuple(e.values()) for e in report["without_row"]])
    yield from _section(
        "Files that cannot be used", [tuple(e.values()) for e in report["bad_files"]], limit=None
    )
    yield []
    if "stamped" in report:
        yield [f"Stamped {counted(report['stamped'], 'file')}."]
        if report["stamped"] and "export" not in report:
            yield ["Their sessions' service name and resource attributes are now fixed, also for --export."]
    elif "export" not in report:
        would = counted(report["unstamped"], "file")
        yield [f"Nothing was changed. --write would stamp {would}; --export sends the sessions as traces."]
        yield ["Either fixes their service name and resource attributes for good, so set those first."]
    if export := report.get("export"):
        yield from _export_lines(options, export)


def _mismatch_cause(entry: Json) -> str:
    if entry["own_session_id"] == entry["session_id"]:
        return "no review: overwritten after /new or /resume"
    return "a review of that session" if entry["session_type"] == "review_agent" else "unknown"


def _section(title: str, entries: Sequence[Sequence[str]], limit: int | None = _LISTED) -> Iterator[Line]:
    if not entries:
        return
    yield []
    yield [(f"{title} ({len(entries):,})", "bold")]
    yield from (["  ", *line] for line in columns([[[text] for text in entry] for entry in entries[:limit]]))
    if limit and len(entries) > limit:
        yield [(f"  and {len(entries) - limit:,} more, which --json lists", "dim")]


def _export_lines(options: argparse.Namespace, export: Json) -> Iterator[Line]:
    spans, sessions = (
        counted(export["spans"], "span"),
        counted(export["sessions"], "session"),
    )
    sent = f" Sent {counted(export['sent'], 'span')} to {export['endpoint']}." if export["endpoint"] else ""
    yield [f"Reconstructed {spans} for {sessions}.{sent}"]
    if export["sampled_out"]:
        yield [left_out_by_sampler(existing_home(options), export["sampled_out"])]
    if export["from"] and export["service_names"]:
        yield []
        yield [
            f"Jaeger searches only the last hour at first. To find these at {export['jaeger_url']}, choose"
        ]
        yield [f"  Service   {' or '.join(export['service_names'])}"]
        yield ["  Tags      hermes.reconstructed=true"]
        yield [f"  Lookback  Custom Time Range, from {export['from'][:10]} to the end of {export['to'][:10]}"]
        yield ["`show ID` prints the address of one session's trace."]
