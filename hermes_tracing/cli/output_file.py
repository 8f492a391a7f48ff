"""The file that ``--output`` names."""

from pathlib import Path

from hermes_tracing.cli.main import UsageError


def require_replaceable(output: Path) -> None:
    """The file is moved into place, which would replace a device or a pipe rather than write to it."""
    if (output.exists() and not output.is_file()) or not output.parent.is_dir():
        raise UsageError(f"--output must name a regular file in a folder that exists. {output} does not.")
