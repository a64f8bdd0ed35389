"""The package as it is described: by its type stubs, and by the README."""

import ast
import re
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


def test_the_readme_example_of_tensors_runs():
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    example = re.search(r"## Tensors.*?```python\n(.*?)```", readme, re.DOTALL)[1]
    exec(example, {})
    assert roost.device().cache.pop("features").shape == (8, 16, 16, 16)
