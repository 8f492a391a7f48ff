"""One family as one HTML file, which has no script and makes no request."""

import time

from hermes_tracing.hermes.home import profile_name
from hermes_tracing.history.refresh import History
from hermes_tracing.query import families
from hermes_tracing.query.activity import changes
from hermes_tracing.query.details import details_of_family
from hermes_tracing.query.filters import Filters
from hermes_tracing.query.sessions import SessionView
from hermes_tracing.web.address import ReportAddress
from hermes_tracing.web.reader import Reader
from hermes_tracing.web.templating import document, render
from hermes_tracing.web.views import family, session


def report(history: History, of: SessionView, *, has_content: bool) -> str:
    members = families.members(history, of.family_id)
    reader = Reader(history, ReportAddress(member.session.id for member in members), has_content)
    everyone = list(details_of_family(history, members))
    # Before any title, which may repeat a secret that only a transcript gives away.
    transcripts = [session.transcript(reader, each) for each in everyone]
    values = family.family_of(reader, members, of.id)
    body = render(
        "report",
        reader=reader,
        profile=profile_name(history.path),
        in_dashboard=False,
        zone=time.strftime("%Z"),
        address=reader.address,
        sessions=(
            session.head_of(reader, each) | {"calls": session.calls(reader, each), "transcript": transcript}
            for each, transcript in zip(everyone, transcripts, strict=True)
        ),
        changes=list(changes.changes([history], Filters(family_id=of.family_id), with_diffs=has_content)),
        **values,
    )
    return document(values["title"], body, with_script=False)
