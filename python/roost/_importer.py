"""Answers imports of onnxruntime. Its tooling, such as `quantization`, comes from the real one."""

from __future__ import annotations

import functools
import importlib
import importlib.abc
import importlib.metadata
import importlib.util
import os
import sys
import threading
import warnings
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from roost import _library

NAME = "onnxruntime"
CAPI = f"{NAME}.capi"
EXTENSION = f"{CAPI}.onnxruntime_pybind11_state"
EXTENSION_ALIAS = f"{CAPI}._pybind_state"
CLASSES = f"{CAPI}.onnxruntime_inference_collection"
PACKAGES = (NAME, CAPI)
MODULES = (EXTENSION, EXTENSION_ALIAS, CLASSES)


class Distribution(importlib.metadata.Distribution):
    """For libraries that ask the package metadata whether onnxruntime is installed."""

    def read_text(self, filename: str) -> str | None:
        version = stand_in(NAME).__version__
        metadata = f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {version}\n"
        return {"METADATA": metadata, "top_level.txt": NAME}.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path


class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Each module is a new one with the names of Roost's, which thus keeps its own path."""

    def __init__(self) -> None:
        # An extension cannot be loaded twice, so one that is already there is kept.
        self._real_modules = {
            name: sys.modules[name] for name in (EXTENSION, CLASSES) if name in sys.modules
        }
        self._loading = threading.RLock()

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in PACKAGES + MODULES:
            return None
        spec = ModuleSpec(fullname, self, origin=stand_in(fullname).__file__)
        spec.has_location = True
        if fullname in PACKAGES:
            own = [_library.PACKAGE_FOLDER] if fullname == NAME and _library.is_built() else []
            spec.submodule_search_locations = real_folders(fullname, path) or own
        return spec

    def exec_module(self, module: ModuleType) -> None:
        name, source = module.__name__, stand_in(module.__name__)
        module.__doc__ = source.__doc__
        names = vars(module)
        names.update({key: getattr(source, key) for key in source.__all__})
        if name == NAME:
            names["capi"] = importlib.import_module(CAPI)
            for submodule in MODULES:
                importlib.import_module(submodule)
        elif name in (EXTENSION, EXTENSION_ALIAS):
            names["__getattr__"] = self._tooling_function

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> Iterable[Distribution]:
        wanted = context is None or context.name in (None, NAME)
        return [Distribution()] if wanted and not real_folders(NAME) else []

    def real_interface(self) -> ModuleType | None:
        """The module of the installed InferenceSession. Its `C` is the installed extension."""
        extension, classes = self._real(EXTENSION), self._real(CLASSES)
        if classes is not None:
            vars(classes)["C"] = extension  # Its own import gave it the stand-in.
        return classes

    def _real(self, name: str) -> ModuleType | None:
        """A module of the installed `capi`, which stays out of sys.modules."""
        folders = importlib.import_module(CAPI).__path__
        with self._loading:
            if name not in self._real_modules:
                spec = PathFinder.find_spec(name, folders)
                if spec is None or spec.loader is None:
                    return None
                module = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(module)
                self._real_modules[name] = module
            return self._real_modules[name]

    def _tooling_function(self, name: str) -> Any:
        """The real tooling keeps some of its routines, such as quantizers, in the extension."""
        if name.startswith("_") or not hasattr(self._real(EXTENSION), name):
            raise AttributeError(f"Roost's {EXTENSION} has no attribute {name!r}")
        return getattr(self._real(EXTENSION), name)


def stand_in(name: str) -> ModuleType:
    return importlib.import_module(f"roost.{name}")


def real_folders(package: str, path: Sequence[str] | None = None) -> list[str]:
    spec = PathFinder.find_spec(package, path)
    return list(spec.submodule_search_locations or ()) if spec and spec.origin else []


@functools.cache
def take_over() -> Importer:
    importer = Importer()
    if NAME in sys.modules:
        warnings.warn(
            "onnxruntime was imported before roost.install(), and the modules that imported it "
            "keep the real one",
            stacklevel=3,
        )
    for name in list(sys.modules):
        if name.partition(".")[0] == NAME:
            del sys.modules[name]
    sys.meta_path.insert(0, importer)
    return importer
