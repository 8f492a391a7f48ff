import ast
from graphlib import TopologicalSorter

from tests.support.hermes import ROOT

PREFIX = "hermes_tracing.capture."


def imported_siblings(path):
    """Includes imports inside functions and under TYPE_CHECKING, which import-linter is told to ignore."""
    imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
    targets = [f"{node.module}.{alias.name}" for node in imports for alias in node.names]
    return {target.removeprefix(PREFIX).partition(".")[0] for target in targets if target.startswith(PREFIX)}


def test_the_capture_package_has_no_import_cycle():
    graph = {path.stem: imported_siblings(path) for path in (ROOT / "hermes_tracing/capture").glob("*.py")}
    assert any(graph.values())
    TopologicalSorter(graph).prepare()  # Raises CycleError, naming the modules.
