"""Keep the store within its age and size limits. Only spans go: sessions and their totals stay."""

from hermes_tracing.config.settings import Settings
from hermes_tracing.store.database import add_to_counter, transaction
from hermes_tracing.store.schema import Delivery, Store
from hermes_tracing.util import clock

DROPPED_UNSENT = "dropped_unsent"

_DONE = f"delivery IN ({Delivery.SENT}, {Delivery.SAMPLED_OUT})"
_UNSENT = f"NOT {_DONE} AND NOT keep_until_sent"
_HELD = f"keep_until_sent AND delivery IN ({Delivery.WAITING}, {Delivery.REFUSED})"  # as its index has it
# Roughly what a row's ids, times and index entries take.
_ROW_BYTES = 200
# Short transactions, so that other processes get their turn.
_STEP = 200


def enforce_limits(store: Store, settings: Settings) -> int:
    """Drop what is too old, then what does not fit, sent spans first. Returns how many were unsent."""
    now = clock.now_ns()
    cutoff = max(0, now - int(settings.retention_days * clock.DAY))
    # Rows are in order of arrival, so the search stops at the first one that is young enough.
    # One from the future was stored under a wrong clock, and says nothing about those after it.
    young = store.execute(
        "SELECT seq FROM spans WHERE stored_ns BETWEEN ? AND ? ORDER BY seq LIMIT 1",
        (cutoff, now + clock.MINUTE),
    ).fetchone()
    too_old = f"stored_ns < {cutoff}" + (f" AND seq < {young[0]}" if young else "")
    unsent = 0
    for kind in (_DONE, _UNSENT):
        while dropped := _drop(store, kind, too_old):
            unsent += dropped if kind is _UNSENT else 0
    room = settings.max_size_mb * 1e6
    if used_bytes(store) > room:
        room += held_bytes(store)  # or else what cannot be dropped would push out everything that can
    for kind in (_DONE, _UNSENT):
        while used_bytes(store) > room and (dropped := _drop(store, kind, "TRUE")):
            unsent += dropped if kind is _UNSENT else 0
    if _pragma(store, "freelist_count"):
        store.executescript("PRAGMA incremental_vacuum")
    return unsent


def _drop(store: Store, kind: str, condition: str) -> int:
    oldest = f"SELECT seq FROM spans WHERE {kind} AND {condition} ORDER BY seq LIMIT {_STEP}"
    with transaction(store):
        dropped = store.execute(f"DELETE FROM spans WHERE seq IN ({oldest})").rowcount
        if kind is _UNSENT:
            add_to_counter(store, DROPPED_UNSENT, dropped)
    return dropped


def held_bytes(store: Store) -> int:
    """The share of the store that backfilled spans take until they are sent. It is an estimate."""
    if not store.execute(f"SELECT 1 FROM spans INDEXED BY spans_held WHERE {_HELD} LIMIT 1").fetchone():
        return 0
    size = f"length(CAST(attributes AS BLOB)) + {_ROW_BYTES}"
    held, total = store.execute(f"SELECT total(({size}) * ({_HELD})), total({size}) FROM spans").fetchone()
    return int(used_bytes(store) * held / total)


def used_bytes(store: Store) -> int:
    return (_pragma(store, "page_count") - _pragma(store, "freelist_count")) * _pragma(store, "page_size")


def _pragma(store: Store, name: str) -> int:
    return int(store.execute(f"PRAGMA {name}").fetchone()[0])
