"""The options of the commands that set up tracing and export spans."""

from hermes_tracing.cli.options import Commands, command


def add_setup_commands(commands: Commands) -> None:
    enable = command(commands, "enable", "Switch tracing on in Hermes's config.yaml, keeping its comments.")
    enable.add_argument(
        "--endpoint",
        metavar="URL",
        help="also send spans to this OTLP receiver, such as http://localhost:4318",
    )

    disable = command(commands, "disable", "Switch tracing off. What has been recorded stays.")

    doctor = command(commands, "doctor", "Check the set-up, and suggest a fix for each problem.")
    doctor.add_argument("--json", action="store_true", help="print the findings as JSON")

    for parser in (enable, disable, doctor):
        parser.add_argument("--all-profiles", action="store_true", help="do this in every profile's home")

    export = command(commands, "export", "Send the spans that are waiting, or write them to a file.")
    export.add_argument(
        "--all", action="store_true", help="send every stored span, even if it was sent before"
    )
    export.add_argument(
        "--file",
        metavar="F",
        help="send nothing, but write every stored span as OTLP JSON (- for standard output)",
    )
