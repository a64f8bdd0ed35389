"""`roost exec` puts this folder on PYTHONPATH, so Python runs this in the program and its workers.

Roost is imported only when onnxruntime is asked for. By then the program has set the environment
variables that numpy and the CUDA driver read once.
"""

from __future__ import annotations

import importlib.machinery
import os
import sys

TYPE_CHECKING = False  # Importing typing or json would double the time that Python takes to start.
if TYPE_CHECKING:
    from typing import Any


class InstallOnDemand:
    def __init__(self, options: str) -> None:
        self._options = options

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return self._install().find_spec(name) if name == "onnxruntime" else None

    def find_distributions(self, context: Any = None) -> Any:
        wanted = getattr(context, "name", None) == "onnxruntime"
        return self._install().find_distributions(context) if wanted else ()

    def _install(self) -> Any:
        import json

        import roost
        from roost import _importer

        sys.meta_path.remove(self)
        roost.install(**json.loads(self._options))
        return _importer.take_over()


def run_hidden_sitecustomize() -> None:
    """Runs the one that Python would have found without this folder."""
    folders = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", folders)
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


# The program may start the Python of another environment, which has no Roost.
if os.environ.get("_ROOST_PREFIX") == sys.prefix:
    sys.meta_path.insert(0, InstallOnDemand(os.environ["_ROOST_EXEC"]))
run_hidden_sitecustomize()
