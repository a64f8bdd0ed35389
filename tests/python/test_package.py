"""The package as it is described by its type stubs, and how its modules depend on each other."""

import ast
import graphlib
from pathlib import Path

import roost
from roost import _core


def public(names):
    return {name for name in names if not name.startswith("_")}


def defined(scope):
    definitions = (item for item in scope.body if isinstance(item, ast.FunctionDef | ast.ClassDef))
    fields = (item.target.id for item in scope.body if isinstance(item, ast.AnnAssign))
    return public([*(item.name for item in definitions), *fields])


def test_the_stubs_name_what_the_module_has():
    stubs = ast.parse(Path(roost.__file__).with_name("_core.pyi").read_text())
    assert defined(stubs) == public(dir(_core))
    for item in stubs.body:
        if isinstance(item, ast.ClassDef) and public([item.name]):
            assert defined(item) == public(dir(getattr(_core, item.name))), item.name


def imported_by(path, modules):
    """Also inside functions, and under TYPE_CHECKING."""
    for item in ast.walk(ast.parse(path.read_text())):
        if isinstance(item, ast.Import):
            yield from (alias.name for alias in item.names)
        elif isinstance(item, ast.ImportFrom):
            assert item.level == 0, f"{path} has a relative import"
            names = (f"{item.module}.{alias.name}" for alias in item.names)
            yield from (name if name in modules else item.module for name in names)


def test_no_imports_form_a_circle():
    root = Path(roost.__file__).parents[1]
    modules = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (root / "roost").rglob("*.py")
    }
    names = {*modules, "roost._core"}
    imports = {name: set(imported_by(path, names)) for name, path in modules.items()}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # It raises a CycleError.
    assert order.index("roost._session") < order.index("roost") < order.index("roost.onnxruntime")
