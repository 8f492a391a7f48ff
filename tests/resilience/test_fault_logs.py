"""In a process that serves several profiles, each fault goes to the log of the profile that it hit."""

from tests.support.product import scratch

PLAY = """
import pathlib
from hermes_constants import set_hermes_home_override
from tests.support.product import Turn, own_files

def failing(error):
    def fail(*arguments):
        raise error
    return fail

def converse(profile):
    set_hermes_home_override(pathlib.Path(os.environ["HERMES_HOME"], "profiles", profile))
    new_agent().run_conversation("Go.")

new_agent().run_conversation("Go.")
own_files.save = failing(ZeroDivisionError)  # after the turn
converse("work")
converse("play")
own_files.save = lambda *arguments: None
Turn.end_model_call = failing(OverflowError)  # during it
converse("work")
"""


def test_each_profile_has_its_own_faults(hermes):
    hermes.faults_expected = True
    for name in ("work", "play"):
        scratch.write_config(hermes.home / "profiles" / name, hermes.model_url, {})
    hermes.python(PLAY)
    logs = {path.parents[1].name: path.read_text() for path in hermes.home.glob("**/tracing/faults.log")}
    errors = ("ZeroDivisionError", "OverflowError")
    assert {name: [error for error in errors if error in log] for name, log in logs.items()} == {
        "work": ["ZeroDivisionError", "OverflowError"],
        "play": ["ZeroDivisionError"],
    }
