"""Journals and stores to break, without the cost of starting Hermes."""

import re
import sys
from contextlib import contextmanager

import pytest

from tests.support import records
from tests.support.hermes import TODO, Hermes
from tests.support.otlp import Receiver
from tests.support.product import (
    GRPC,
    Identity,
    Reply,
    ScriptedModel,
    Sender,
    SessionType,
    Settings,
    Source,
    Span,
    clock,
    new_span_id,
    open_store,
    read_note,
    read_store,
    span_rows,
    transaction,
)

SOURCE = Source({"service.name": "test"}, "1.0")
SESSION = Identity.new("s", SessionType.USER, source=SOURCE)

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals, forks or file modes")

# For a child process. Root ignores file modes, so it gives up the capabilities that let it.
OBEY_FILE_MODES = """
import ctypes, os
if os.geteuid() == 0:
    header, nothing = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, nothing) == 0
"""


def start(name="chat m", attributes=None, at=None):
    return records.start(SESSION, name, at or clock.now_ns(), attributes)


def end(started, attributes=None, at=None):
    return records.end(started, at or clock.now_ns(), attributes)


def record(writer, name="chat m", attributes=None):
    writer.append(started := start(name, attributes))
    writer.append(end(started))
    return started.span_id


def fill(folder, count, attributes=None, **options):
    """Store this many spans, numbered in the attribute `n`."""
    above = SESSION.trace_id, SESSION.span_id
    spans = [
        Span(above[0], new_span_id(), above[1], "chat m", 1, 2, {"session.id": "s", "n": n}, SOURCE)
        for n in range(count)
    ]
    for span in spans:
        span.attributes |= attributes or {}
    with open_store(folder) as store, transaction(store):
        span_rows.add_spans(store, spans, **options)
    return spans


def stored(folder):
    with read_store(folder) as store:
        return [span for batch in span_rows.all_batches(store) for span in batch]


def note(folder, name):
    with read_store(folder) as store:
        return read_note(store, name)


def sender(folder, receiver, protocol="http", **settings):
    if protocol == GRPC:
        return Sender(folder, Settings(endpoint=receiver.grpc_url, protocol=GRPC, **settings))
    return Sender(folder, Settings(endpoint=f"{receiver.url}/v1/traces", **settings))


def everything_in(path):
    return b"\n".join(file.read_bytes() for file in path.rglob("*") if file.is_file())


@contextmanager
def real_hermes(directory, script):
    """For module-scoped fixtures: a scratch home, with its model and the receiver that it sends to."""
    with ScriptedModel(script) as model, Receiver() as receiver, Hermes(directory, model.url) as hermes:
        hermes.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = receiver.url
        yield hermes, receiver


def one_tool_call(request):
    return Reply("Done.") if request.step else Reply(calls=[(TODO, {})])


def logged_warnings(hermes):
    lines = (hermes.home / "logs" / "agent.log").read_text(errors="replace").splitlines()
    return [
        line for line in lines if re.search(r"(WARNING|ERROR).* (hermes_tracing|opentelemetry|grpc)", line)
    ]
