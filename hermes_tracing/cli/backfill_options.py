"""The options of ``backfill``."""

from hermes_tracing.cli.options import Commands, command


def add_backfill_command(commands: Commands) -> None:
    backfill = command(
        commands, "backfill", "Classify the sessions from before the plugin. By default, only report."
    )
    backfill.add_argument("--write", action="store_true", help="add the lineage keys to their files")
    backfill.add_argument("--export", action="store_true", help="send them as traces, with their real times")
    backfill.add_argument(
        "--correct", action="store_true", help="list what an earlier backfill got wrong; with --write, fix it"
    )
    backfill.add_argument("--json", action="store_true", help="print JSON")
