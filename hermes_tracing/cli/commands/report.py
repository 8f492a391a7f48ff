"""``hermes-tracing report``."""

import argparse

from hermes_tracing.cli.main import CommandError, UsageError
from hermes_tracing.cli.reading import one_session
from hermes_tracing.cli.render.output import say
from hermes_tracing.doctor.installation import hermes_is_importable
from hermes_tracing.query.families import family_total
from hermes_tracing.util.files import write_atomically
from hermes_tracing.util.text import counted
from hermes_tracing.web.report import report


def run(options: argparse.Namespace) -> int:
    output = options.output
    # The file is moved into place, which would replace a device or a pipe rather than write to it.
    if (output.exists() and not output.is_file()) or not output.parent.is_dir():
        raise UsageError(f"--output must name a regular file in a folder that exists. {output} does not.")
    if options.content and not hermes_is_importable():
        raise CommandError("--content needs Hermes in this Python environment, to mask secrets.")
    with one_session(options) as (history, session):
        html = report(history, session, has_content=options.content)
        count = family_total(history, session.family_id).sessions
    write_atomically(output.resolve(), [html.encode()])
    say(f"Wrote {counted(count, 'session')} to {output}")
    if options.content:
        say("It holds titles, names, transcripts and diffs. Known kinds of secret are masked.")
    else:
        say("Titles, names, transcripts and diffs are left out. --content adds them.")
    return 0
