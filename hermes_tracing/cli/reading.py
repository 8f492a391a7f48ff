"""What the reading commands share: opening a home, and finding the session that the user means."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hermes_tracing.catalog.catalog import Catalog, open_catalog
from hermes_tracing.catalog.sessions import Session
from hermes_tracing.cli.homes import existing_home
from hermes_tracing.cli.main import CommandError
from hermes_tracing.cli.render.output import complain
from hermes_tracing.cli.render.progress import progress
from hermes_tracing.hermes.home import default_home
from hermes_tracing.hermes.session_files import BadFileError, OldFile, is_session_file, read_file

_CANDIDATES_SHOWN = 5


@contextmanager
def whole_home(options: argparse.Namespace, *, name_bad_files: bool = True) -> Iterator[Catalog]:
    with open_catalog(existing_home(options), progress) as catalog:
        catalog.load()
        _complain_of_gaps(catalog)
        if name_bad_files and (bad := sorted(catalog.records.bad_files.items())):
            more = f", and so are {len(bad) - 1} more; `backfill` names them" if len(bad) > 1 else ""
            complain(f"{bad[0][0]} is left out because {bad[0][1]}{more}.")
        yield catalog


@contextmanager
def one_session(options: argparse.Namespace) -> Iterator[tuple[Catalog, Session]]:
    given: str = options.session
    file = _read(given) if os.path.isfile(given) else None
    with open_catalog(_home_for(options, file), progress) as catalog:
        if file is None:
            file = catalog.records.files.get(os.path.basename(given))
        elif twin := _twin_in_home(catalog, file):
            file = twin
        is_visitor = file is not None and catalog.records.files.get(file.name) is not file
        catalog.load(file if is_visitor else None)
        _complain_of_gaps(catalog)
        yield catalog, _owner(catalog, file) if file else _by_id(catalog, given)


def _complain_of_gaps(catalog: Catalog) -> None:
    for note in catalog.notes:
        complain(note)


def _read(path: str) -> OldFile:
    try:
        return read_file(os.path.abspath(path))
    except BadFileError as error:
        raise CommandError(f"{path} is not a usable trajectory file: {error}.") from error


def _home_for(options: argparse.Namespace, file: OldFile | None) -> Path:
    if file is None or options.home:
        return existing_home(options)
    folder = Path(file.path).parent
    marks = ("state.db", "config.yaml", "tracing")
    if folder.name == "sessions" and any((folder.parent / name).exists() for name in marks):
        return folder.parent
    # It need not exist: a file explains itself as far as it can, also on a machine without Hermes.
    return default_home().absolute()


def _twin_in_home(catalog: Catalog, file: OldFile) -> OldFile | None:
    """The original of a copy, which may have been renamed."""
    twins = [
        each
        for each in catalog.records.files.values()
        if (each.held_id, each.last_updated, each.body or file.body)
        == (file.held_id, file.last_updated, file.body)
        and (each.stamp == file.stamp or not file.stamp)
        and (each.name == file.name or (file.last_updated and not is_session_file(file.name)))
    ]
    return twins[0] if len(twins) == 1 else None


def _owner(catalog: Catalog, file: OldFile) -> Session:
    session = catalog.owner_of(file)
    review = session.finding and session.finding.overwritten_by
    # Without its name, a review's file is known only by its last turn.
    return catalog.sessions.get(review, session) if review and not is_session_file(file.name) else session


def _by_id(catalog: Catalog, given: str) -> Session:
    name = os.path.basename(given)
    if problem := catalog.records.bad_files.get(name):
        raise CommandError(f"{name} is not a usable trajectory file: {problem}.")
    if session := catalog.sessions.get(given):
        return session
    prefix = given.removeprefix("session_").removesuffix(".json")
    found = [
        session for key, session in catalog.sessions.items() if prefix and key.startswith((given, prefix))
    ]
    if exact := catalog.sessions.get(prefix):
        return exact
    if len(found) == 1:
        return found[0]
    if found:
        shown = ", ".join(session.id for session in found[:_CANDIDATES_SHOWN])
        more = ", ..." if len(found) > _CANDIDATES_SHOWN else ""
        raise CommandError(f"{len(found)} sessions begin with {given}: {shown}{more}")
    if problem := catalog.records.bad_files.get(f"session_{prefix}.json"):
        raise CommandError(f"session_{prefix}.json is not a usable trajectory file: {problem}.")
    if given in catalog.families:
        children = ", ".join(session.id for session in catalog.families[given][:_CANDIDATES_SHOWN])
        raise CommandError(f"{given} is no longer on record, but these that it started are: {children}")
    raise CommandError(f"there is no such file, and no session in {catalog.home} begins with {given!r}.")
