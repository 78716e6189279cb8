"""The probe's imports form no circle, wherever in a file they stand."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def imports():
    """For each module, the probe's others that it names."""
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for file in ROOT.glob("autotune_probe/**/*.py")
    }
    graph = {module: set() for module in files}
    for module, file in files.items():
        package = ".".join(file.relative_to(ROOT).parent.parts)
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names = (f"{base}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in files else base for name in names}
    return {module: named & files.keys() for module, named in graph.items()}


@pytest.mark.parametrize("depth", [2, 3, 4], ids=["packages", "subpackages", "modules"])
def test_there_is_no_circle(depth):
    def part(module):
        return ".".join(module.split(".")[:depth])

    graph = {}
    for module, named in imports().items():
        graph.setdefault(part(module), set()).update(set(map(part, named)) - {part(module)})
    assert any(graph.values())
    graphlib.TopologicalSorter(graph).prepare()


def test_only_programs_reach_the_running_probe():
    users = {module for module, named in imports().items() if "autotune_probe.boot" in named}
    assert {module.split(".")[1] for module in users} == {"notebook", "nursery"}
