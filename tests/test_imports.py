"""No modules import each other in a circle, and tests share code only through tests/support and the sweeps.

Every import counts, even one that is inside a function or only for a type.
"""

import ast
import re
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.support import ROOT


def imports_in(root, *folders):
    """For each module in these folders, the others there that it imports."""
    paths = [path for folder in folders for path in (root / folder).rglob("*.py")]
    parts = {path: path.relative_to(root).with_suffix("").parts for path in paths}
    modules = {".".join(parts[path]).removesuffix(".__init__"): path for path in paths}

    def imported(node, package):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) + 1 - node.level] if node.level else ()
            base = ".".join(filter(None, [*parent, node.module]))
            for alias in node.names:
                yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in modules else base

    graph = {}
    for module, path in modules.items():
        nodes = ast.walk(ast.parse(path.read_bytes()))
        names = {name for node in nodes for name in imported(node, parts[path][:-1])}
        graph[module] = (names & modules.keys()) - {module}
    return graph


def circle_in(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def test_the_package_has_no_import_circle():
    assert circle_in(imports_in(ROOT, "marginqp", "formulations")) == []


@pytest.mark.parametrize(
    "back",
    [
        "import p.a",
        "from p import a",
        "def f():\n    from .a import x",
        "if TYPE_CHECKING:\n    from . import a",
    ],
)
def test_a_circle_is_found_however_it_is_written(back, tmp_path):
    (tmp_path / "p").mkdir()
    (tmp_path / "p" / "a.py").write_text("from p.b import y")
    (tmp_path / "p" / "b.py").write_text(back)
    assert set(circle_in(imports_in(tmp_path, "p"))) == {"p.a", "p.b"}


def test_no_test_imports_another_test_or_a_benchmark():
    found = [
        (module, other)
        for module, others in imports_in(ROOT, "tests").items()
        for other in others
        if re.search(r"\.test_|^tests\.benchmarks", other) and not module.startswith("tests.benchmarks")
    ]
    assert found == []
