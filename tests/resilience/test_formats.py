"""Version 1 of what we keep on disk. Users have these bytes: add a version here, and never edit one."""

import sqlite3
from contextlib import closing

from hermes_tracing.recording.collect import LOST_RECORDS, collect
from hermes_tracing.store.database import open_store
from hermes_tracing.store.identities import Identities
from hermes_tracing.trajectories.marks import Sighting, read_marks
from tests.resilience.support import note, sender

TRACE = "ab" * 16
IDENTITY = (
    '{"version":1,"session_id":"child","type":"subagent","origin":"subagent","parent_id":"top",'
    f'"root_id":"top","trace_id":"{TRACE}","span_id":"00000000000000c1","parent_span_id":"00000000000000a1",'
    '"start_ns":10,"trace_start_ns":5,"details":{"hermes.platform":"cli"},'
    f'"links":[["{TRACE}","00000000000000a2"]],"source":[{{"service.name":"first"}},"0.1.0"],"segment":1}}'
)
START = f'["start","%s",%d,"{TRACE}","00000000000000c1","%s",{{"session.id":"child"}},{{"a":1}},[]]'
JOURNAL = f"""\
["journal",1,[{{"service.name":"second"}},"0.1.0"]]
["session",{IDENTITY}]
{START % ("00000000000000c2", 20, "invoke_agent subagent")}
{START % ("00000000000000c3", 30, "chat m")}
["end","00000000000000c3",40,{{"b":2}}]
["lost",3]
"""
COLUMNS = {
    "journals": "name part offset last_ns source",
    "notes": "name value",
    "open_spans": "span_id journal session_id record",
    "reconstructed": "session_id",
    "sessions": "session_id identity turns last_turn_ns last_turn_error",
    "sources": "id body",
    "spans": "seq span_id trace_id parent_span_id session_id name start_ns end_ns attributes links source "
    "stored_ns keep_until_sent delivery",
    "sqlite_sequence": "name seq",
    "tool_uses": "session_id tool action skill memory calls changes",
    "usage": "session_id minute model in_hermes_total calls failed_calls metered_calls priced_calls "
    "input_tokens output_tokens cache_read_tokens cache_write_tokens reasoning_tokens cost_usd",
}


def put(folder, name, text):
    path = folder.path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def test_a_journal(folder, receiver):
    put(folder, "journals/77-0a0b0c0d0e0f.0.jsonl", JOURNAL)
    collect(folder)
    sender(folder, receiver).send_waiting()
    assert [
        (s.name, s.start_ns, s.end_ns, s.is_error, s.resource["service.name"]) for s in receiver.spans
    ] == [
        ("session subagent", 10, 10, False, "first"),
        ("invoke_agent subagent", 20, 40, True, "second"),
        ("chat m", 30, 40, False, "second"),
    ]
    assert receiver.spans[0].links == ["00000000000000a2"]
    assert receiver.spans[2].attributes == {"session.id": "child", "a": 1, "b": 2}
    assert note(folder, LOST_RECORDS) == 3


def test_an_identity(folder):
    put(folder, "identities/dd/c9e669194254cef019a29d3619a2c1.1.json", IDENTITY)
    identity = Identities(folder).find("child")
    assert list(identity.file_keys().values()) == [
        "subagent",
        "top",
        "child",
        "top",
        TRACE,
        "00000000000000c1",
    ]


def test_the_marks_of_our_files(folder):
    put(folder, "written/session_a.json", "")
    put(folder, "written/session_b.json", '["b", 12, 7, 1.0, 2.5]')
    assert read_marks(folder) == {"session_a.json": None, "session_b.json": Sighting("b", 12, 7, 1.0, 2.5)}


def test_the_store(folder, receiver):
    with open_store(folder):
        pass
    with closing(sqlite3.connect(folder.path / "store.db")) as store, store:
        assert store.execute("PRAGMA user_version").fetchone() == (1,)
        tables = [name for (name,) in store.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        columns = {name: [row[1] for row in store.execute(f"PRAGMA table_info({name})")] for name in tables}
        assert {name: " ".join(each) for name, each in columns.items()} == COLUMNS
        store.execute("""INSERT INTO sources VALUES (1, '[{"service.name":"first"},"0.1.0"]')""")
        for delivery in range(4):  # waiting, sent, refused, sampled out
            store.execute(
                "INSERT INTO spans VALUES (NULL, ?, ?, NULL, 's', 'chat m', 1, 2, ?, ?, 1, 3, 0, ?)",
                (f"{delivery + 1:016x}", TRACE, '{"a":1}', f'[["{TRACE}","00000000000000a2"]]', delivery),
            )
    sender(folder, receiver).send_waiting()
    assert [(span.span_id, span.attributes, span.links) for span in receiver.spans] == [
        ("0000000000000001", {"a": 1}, ["00000000000000a2"])
    ]
