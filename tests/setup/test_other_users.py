"""Commands on a home that belongs to someone else, as under sudo."""

import os

import pytest

from tests.resilience.support import SOURCE, posix_only, record
from tests.support.product import Journal, main

pytestmark = [posix_only, pytest.mark.usefixtures("probed_once")]


@pytest.fixture
def give_away(home, monkeypatch):
    """Returns a check that the home is as it was, apart from files that its owner can use."""

    def give():
        (home.path / "sessions").mkdir()
        (home.path / "sessions/session_old.json").write_text(
            '{"session_id": "old", "platform": "curator", "session_start": "2026-05-15T12:00:00"}'
        )
        before = {home.path, *home.path.rglob("*")}
        if (user := os.geteuid()) == 0:
            for path in before:
                os.chown(path, 54321, 54321)
        else:
            monkeypatch.setattr(os, "geteuid", lambda: user + 1)

        def is_unharmed():
            after = {home.path, *home.path.rglob("*")}
            added = {path.name for path in after - before}
            owners = {path.stat().st_uid for path in after}
            return before <= after and added <= {"store.db-wal", "store.db-shm"} and len(owners) == 1

        return is_unharmed

    return give


@pytest.mark.parametrize("was_traced", [False, True])
def test_commands_that_write_are_refused_and_the_others_leave_nothing(home, receiver, give_away, was_traced):
    home.configure(endpoint=receiver.url)
    if was_traced:
        home.add_spans()
        writer = Journal(home.folder, SOURCE)
        record(writer)
        writer.close()
    is_unharmed = give_away()
    for command in ("backfill --write", "backfill --export", "export", "prune --write"):
        assert "Run this as" in home.run(*command.split(), code=1).err
    for command in ("list --tool todo", "tree", "show old", "usage", "backfill", "prune"):
        assert home.run(*command.split()).out
    assert ("the newest spans are left out" in home.run("list").err) == was_traced
    assert ("store" in home.doctor(0)) == was_traced
    if was_traced:
        assert "Wrote 3 spans" in home.run("export", "--file", home.path.parent / "spans.json").out
    assert is_unharmed()


def test_a_corrupt_store_is_left_for_its_owner_to_replace(home, give_away):
    home.folder.path.mkdir()
    home.folder.store.write_bytes(b"not a database" * 100)
    is_unharmed = give_away()
    assert "Run this as" in home.run("list", code=1).err
    assert is_unharmed()


def test_enable_makes_no_home_for_another_user(home, give_away, monkeypatch):
    monkeypatch.setenv("HERMES_HOME", str(home.path / ".hermes"))
    is_unharmed = give_away()
    assert main(["enable"]) == 1
    assert is_unharmed()
