"""Imports run one way."""

import ast
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join((package, *path.relative_to(ROOT / folder).with_suffix("").parts)).removesuffix(".__init__"): path
    for folder, package in [("convlower", "convlower"), ("passes", "convlower.passes")]
    for path in (ROOT / folder).rglob("*.py")
}


def imported(node, package):
    """The modules that the code imports when it runs, in functions too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = resolve_name("." * node.level + (node.module or ""), package)
        yield from (name if (name := f"{base}.{alias.name}") in FILES else base for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child, package)


IMPORTS = {
    name: set(imported(ast.parse(path.read_bytes()), name if path.stem == "__init__" else name.rpartition(".")[0]))
    for name, path in FILES.items()
}


def within(module, *packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def importers(*packages):
    return {name for name, modules in IMPORTS.items() if any(within(module, *packages) for module in modules)}


def libraries(module):
    """Those outside the standard library that a module needs, itself or through others."""
    if module not in IMPORTS:
        return {module.partition(".")[0]} - sys.stdlib_module_names
    return set().union(*map(libraries, IMPORTS[module]))


def test_the_core_never_imports_the_passes():
    assert {name for name in importers("convlower.passes") if not within(name, "convlower.passes")} == set()
    assert "convlower.passes.windows.kernel" in IMPORTS["convlower.passes.windows.strides"]


def test_the_library_never_imports_the_command_line():
    users = importers("convlower.cli", "click", "rich")
    assert {name for name in users if not within(name, "convlower.cli")} == {"convlower.__main__"}


def test_geometry_and_layers_import_no_onnx():
    assert libraries("convlower.geometry") == set()
    assert libraries("convlower.layers") == libraries("convlower.layers.filters") == {"numpy"}


def test_there_is_no_cycle():
    assert set(TopologicalSorter(IMPORTS).static_order()) >= set(FILES)
