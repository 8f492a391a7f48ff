"""Which of the other profiles are not traced? Their sessions and spend are missing from every answer."""

from collections.abc import Iterator
from pathlib import Path

from hermes_tracing.config.reading import read_home_config
from hermes_tracing.doctor.advice import command_line
from hermes_tracing.doctor.finding import Finding, ok, warning
from hermes_tracing.doctor.installation import check_installation
from hermes_tracing.hermes.home import all_homes, profile_name


def check_other_profiles(home: Path) -> Iterator[Finding]:
    others = [each for each in all_homes(home) if each != home]
    if untraced := [profile_name(each) for each in others if not _is_traced(each)]:
        fix = (
            f"If you want them traced, run {command_line(home, 'enable --all-profiles')}. "
            "It also says what else each one needs."
        )
        yield warning("profiles", f"Other profiles are not traced: {', '.join(untraced)}.", fix, untraced)
    elif others:
        yield ok("profiles", f"The other profiles are traced: {', '.join(map(profile_name, others))}.", [])


def _is_traced(home: Path) -> bool:
    config = read_home_config(home)
    return config.enabled and not any(check_installation(home, config))
