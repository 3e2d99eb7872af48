"""Imports run one way."""

import ast
import re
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


# Each line imports only from those above it, and from itself. docs/architecture.md has the same list.
ORDER = [
    "errors",
    "support geometry",
    "graph",
    "layers profile",
    "onnx_io units packing",
    "device",
    "verification",
    "build vendors",
    "rules simulator",
    "lowering",
    "report",
    "partition",
    "streaming",
    "compiler",
    "api passes",
    "cli",
    "__main__",
]
LEVELS = {f"convlower.{name}": level for level, names in enumerate(ORDER) for name in names.split()}


def folder(module):
    return ".".join(module.split(".")[:2])


def test_imports_run_down_the_order():
    assert {folder(name) for name in FILES} - {"convlower"} == set(LEVELS)
    upward = [
        (name, module)
        for name, modules in IMPORTS.items()
        for module in modules
        if name != "convlower" and folder(module) in LEVELS and folder(module) != folder(name)
        if LEVELS[folder(module)] >= LEVELS[folder(name)]
    ]
    assert upward == []


def test_the_manual_gives_the_order():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (\d+) \| (.*?) \|", page, re.MULTILINE)
    named = {f"convlower.{name}": int(level) for level, cell in rows for name in re.findall(r"`(\w+)", cell)}
    assert named == {name: level + 1 for name, level in LEVELS.items() if name != "convlower.__main__"}


def reached(module):
    """All of the package's modules that it imports, itself or through others."""
    found, pending = set(), [module]
    while pending:
        new = (IMPORTS[pending.pop()] & set(FILES)) - found
        found |= new
        pending += new
    return found


def test_the_verifier_shares_no_rewriting_code():
    rewriting = [
        f"convlower.{name}" for name in ["build", "lowering", "rules", "passes", "graph.forms", "graph.physical"]
    ]
    assert [name for name in reached("convlower.verification") if within(name, *rewriting)] == []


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
