"""The registry, the docs and what really changes in a running Hermes all agree."""

import re

import pytest

from hermes_tracing.capture.registry import PATCHES
from hermes_tracing.demo.model import Reply
from tests.support.hermes import ROOT

# Looks for our objects in every module, class and agent that is not ours, after a turn and during the
# closing call, when methods are shadowed.
FIND_OUR_OBJECTS = """
import types, hermes_tracing
PACKAGE = os.path.dirname(hermes_tracing.__file__)
found = set()

def is_ours(value):
    if type(value) is types.MethodType:
        value = value.__func__
    if type(value) is types.FunctionType:
        return value.__code__.co_filename.startswith(PACKAGE)
    return str(type(value).__module__).startswith("hermes_tracing.")

def search(owner, namespace):
    for name, value in list(namespace.items()):
        items = value if type(value) in (list, tuple) else [value]
        if name != "__spec__" and any(map(is_ours, items)):
            found.add((owner, name))

agent = new_agent(max_iterations=1)
get_client = type(agent)._ensure_primary_openai_client

def search_agent(*args, **kwargs):
    search("AIAgent", vars(agent))
    return get_client(*args, **kwargs)

type(agent)._ensure_primary_openai_client = search_agent
agent.run_conversation("Go.")
type(agent)._ensure_primary_openai_client = get_client

for name, module in list(sys.modules.items()):
    is_foreign = module is not sys.modules["__main__"] and not name.startswith("hermes_tracing")
    if is_foreign and type(module) is types.ModuleType:
        search(name, vars(module))
        for value in list(vars(module).values()):
            if isinstance(value, type) and value.__module__ == name:
                search(value.__name__, vars(value))

from hermes_tracing.capture import registry
report(found=sorted(found), available=[label for label, (_, there) in registry.outcomes.items() if there])
"""


def test_the_docs_list_exactly_the_patches_in_the_registry():
    page = (ROOT / "docs" / "hermes.md").read_text()
    section = page.partition("\n## What the plugin patches\n")[2].partition("\n## ")[0]
    first_cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    documented = [label for cell in first_cells for label in re.findall(r"`(.+?)`", cell)]
    assert sorted(documented) == sorted(patch.label for patch in PATCHES)


@pytest.mark.every_release
def test_nothing_outside_the_registry_is_rebound(hermes, model):
    model.script = lambda request: Reply(calls=[("todo", {})])
    reported = hermes.python(FIND_OUR_OBJECTS)
    # Hermes's modules import these functions by name, so their copies are replaced as well.
    available = [patch for patch in PATCHES if patch.wrap and patch.label in reported["available"]]
    imported = {patch.name: patch.label for patch in available if patch.owner.islower()}
    found = {imported.get(name, f"{owner}.{name}") for owner, name in reported["found"]}

    wrapped = {patch.label for patch in available}
    assert found <= {patch.label for patch in PATCHES}
    assert found >= {*wrapped, "AIAgent._ensure_primary_openai_client", "os._exit"}
