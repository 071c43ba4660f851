"""Imports run one way, from the commands down to the physics and the files."""

import ast
import graphlib
from pathlib import Path

import ctjax

ROOT = Path(ctjax.__file__).parent
LAYERS = [
    {"physics", "data"},
    {"phantoms", "simulation", "models", "metrics"},
    {"training"},
    {"inference"},
    {"sweeping"},
    {"report", "archives"},
    {"studies"},
    {"commands"},
    {"cli"},
    {"__main__"},
]
DEPTH = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"
}


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
            yield node.module


def test_a_package_imports_only_those_below_it():
    for module, path in MODULES.items():
        own = module.split(".")[1]
        for name in imported(ast.walk(ast.parse(path.read_text()))):
            top, other, *_ = [*name.split("."), ""]
            if top == "ctjax" and other in DEPTH and other != own:
                assert DEPTH[other] < DEPTH[own], f"{module} imports {name}"


def test_no_modules_import_each_other():
    graph = {
        module: set(imported(ast.parse(path.read_text()).body)) & MODULES.keys()
        for module, path in MODULES.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)
