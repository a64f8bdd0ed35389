"""The package as it is described by its type stubs."""

import ast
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
