"""The rules of docs/architecture.md that import-linter cannot state."""

import ast
import functools
import graphlib
import re
from pathlib import Path

import grimp
import pytest

import offbeat
from offbeat.algorithms.registry import ALGORITHMS

SOURCE = Path(offbeat.__file__).parent


@functools.cache
def trees():
    files = sorted(SOURCE.rglob("*.py"))
    return {file.relative_to(SOURCE).as_posix(): ast.parse(file.read_bytes()) for file in files}


def algorithms_named(tree):
    """In imports, identifiers and messages. A docstring may give one as an example."""
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    words = []
    for node in ast.walk(tree):
        if id(node) not in docstrings:
            words += [text for _, text in ast.iter_fields(node) if isinstance(text, str)]
    return set(re.findall(r"[a-z]+", " ".join(words).lower())) & {*ALGORITHMS, "metaalgorithm"}


def private_members(tree):
    """Those that a module defines, and those that it reads from other objects than `self`."""
    defined, read = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.Attribute):
            own = isinstance(node.value, ast.Name) and node.value.id == "self"
            (defined if own else read).add(node.attr)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("getattr", "hasattr"):
            read.add(getattr(node.args[1], "value", ""))
    return ({name for name in names if re.match("_[a-z]", str(name))} for names in (defined, read))


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions and those for the type checker count too."""
    graph = grimp.build_graph("offbeat", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "offbeat.data.episodes" in imports["offbeat.data.dataset"]
    graphlib.TopologicalSorter(imports).prepare()  # its error names a cycle


def test_only_the_regimes_of_training_name_an_algorithm():
    found = {
        name: named
        for name, tree in trees().items()
        if name.startswith("training/") and (named := algorithms_named(tree))
    }
    assert found["training/regimes/hierarchical.py"] == {"diayn", "kant"}
    assert {name: found[name] for name in found if "/regimes/" not in name} == {}


@pytest.mark.parametrize(
    ("owner", "member"),
    [("policy/", "_params"), ("data/dataset.py", "_episodes"), ("api/model.py", "_fitted")],
)
def test_private_members_of_public_classes_are_read_only_by_their_owner(owner, member):
    members = {name: tuple(private_members(tree)) for name, tree in trees().items()}
    private = set().union(*(own for name, (own, _) in members.items() if name.startswith(owner)))
    assert member in private
    outside = {name: read & private for name, (_, read) in members.items()}
    assert {name: read for name, read in outside.items() if read and owner not in name} == {}
