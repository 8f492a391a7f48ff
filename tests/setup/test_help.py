"""`--help` lists every command under a heading, and each command's example can be parsed."""

import argparse
import re
import shlex

import pytest

from tests.support.product import main, reading_options

PARSER = argparse.ArgumentParser(prog="hermes-tracing")
reading_options.add_commands(PARSER)
COMMANDS = PARSER._subparsers._group_actions[0].choices


def _help(capsys, *arguments):
    with pytest.raises(SystemExit):
        main([*arguments, "--help"])
    return capsys.readouterr().out


def test_every_command_is_listed_once_under_a_heading(capsys):
    grouped = _help(capsys).partition("\nSet up:\n")[2]
    assert sorted(re.findall(r"^  (\w+) ", grouped, re.MULTILINE)) == sorted(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_that_it_accepts(capsys, name):
    program, *arguments = shlex.split(_help(capsys, name).partition("\nexample:\n")[2])
    assert (program, arguments[0]) == ("hermes-tracing", name)
    assert PARSER.parse_args(arguments).tracing_module
