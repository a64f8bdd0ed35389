"""fallback=True: a model that Roost cannot run, on the installed onnxruntime."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

import roost
from roost import _core, _importer
from roost._choices import OutputKind
from roost._session import Feed
from roost.onnxruntime import _errors
from roost.onnxruntime._background import Background
from roost.onnxruntime._options import RunOptions, SessionOptions, Supplied
from roost.onnxruntime._providers import CPU, Options, Request
from roost.onnxruntime._runner import Names
from roost.onnxruntime._runtime import shared_pool
from roost.onnxruntime._types import Description, ModelMetadata, NodeArg
from roost.onnxruntime._value import OrtValue, copies_on_host


class Fallback:
    """Stands in for a Runner. It takes and gives the drop-in's own types and errors."""

    def __init__(
        self,
        model: str | bytes,
        requests: list[Request],
        setup: _core.Setup,
        options: SessionOptions,
        outputs: OutputKind,
    ) -> None:
        real = _importer.take_over().real_interface()
        if real is None:
            raise _errors.Fail("it is not installed")
        self._extension = real.C
        providers = providers_for(requests, setup, real.C.get_available_providers())
        with own_errors():
            settings = real_options(options, real.C)
            self._borrowed = lend_initializers(options._supplied, settings, real.OrtValue)
            self.session = real.InferenceSession(model, settings, providers)
        self.setup = setup
        self.background = Background()
        self._gives_tensors = outputs == "device"
        described = self.describe()
        self.inputs = {value.name: value for value in described.inputs + described.overridable}

    def describe(self) -> Description:
        session = self.session
        lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
        inputs, outputs, overridable = (
            [NodeArg(value.name, value.type, tuple(value.shape)) for value in values]
            for values in lists
        )
        options = session.get_provider_options()
        providers = {name: options.get(name, {}) for name in session.get_providers()}
        return Description(inputs, outputs, overridable, providers)

    def metadata(self) -> ModelMetadata:
        real = self.session.get_modelmeta()
        names = (field.name for field in dataclasses.fields(ModelMetadata))
        return ModelMetadata(**{name: getattr(real, name) for name in names})

    def run(self, names: Names, feed: Feed, options: RunOptions | None) -> list[Any]:
        return (self.launch if self._gives_tensors else self._run)(names, feed, options)

    def launch(self, names: Names, feed: Feed, options: RunOptions | None) -> list[Any]:
        return [as_tensors(result) for result in self._run(names, feed, options)]

    def _run(self, names: Names, feed: Feed, options: RunOptions | None) -> list[Any]:
        feed = {name: on_host(value) for name, value in feed.items()}
        with own_errors(), following(options, self._extension) as real:
            return list(self.session.run(names, feed, real))


def providers_for(
    requests: list[Request], setup: _core.Setup, available: list[str]
) -> list[tuple[str, Options]]:
    """Those that the caller, or else Roost, chose, as far as this onnxruntime has them."""
    wanted = dict(requests) if requests and _core.overridden_device() is None else setup.providers
    return [item for item in wanted.items() if item[0] in available] or [(CPU, {})]


def copy_fields(ours: SessionOptions | RunOptions, real: Any, extension: ModuleType) -> None:
    """Only what the caller changed, so that an older onnxruntime need not have every field."""
    for field in dataclasses.fields(ours):
        value = getattr(ours, field.name)
        if not field.name.startswith("_") and value != field.default:
            if isinstance(field.default, enum.Enum):
                value = getattr(extension, type(field.default).__name__)(int(value))
            setattr(real, field.name, value)


def real_options(ours: SessionOptions, extension: ModuleType) -> Any:
    real = extension.SessionOptions()
    copy_fields(ours, real, extension)
    if not ours.use_per_session_threads:  # The shared pool is Roost's.
        real.use_per_session_threads, real.intra_op_num_threads = True, shared_pool.threads
    for key, value in ours._entries.items():
        real.add_session_config_entry(key, value)
    for name, size in ours._axis_sizes.items():
        real.add_free_dimension_override_by_name(name, size)
    for denotation, size in ours._denoted_sizes.items():
        real.add_free_dimension_override_by_denotation(denotation, size)
    for path in ours._op_libraries:
        real.register_custom_ops_library(path)
    return real


def lend_initializers(supplied: Supplied, real: Any, value_type: Any) -> list[Any]:
    """Returns what must live as long as the session, which keeps only its address."""
    shared, external = (
        {name: value_type.ortvalue_from_numpy(array) for name, array in arrays.items()}
        for arrays in (supplied.shared, supplied.external)
    )
    for name, value in shared.items():
        real.add_initializer(name, value)
    if external:
        real.add_external_initializers(list(external), list(external.values()))
    if files := list(supplied.files.values()):
        lengths = list(map(len, files))
        real.add_external_initializers_from_files_in_memory(list(supplied.files), files, lengths)
    return [shared, external, files]


@contextlib.contextmanager
def following(ours: RunOptions | None, extension: ModuleType) -> Iterator[Any]:
    """The real options of one run, which another thread's `terminate` reaches too."""
    if ours is None:
        yield None
        return
    real = extension.RunOptions()
    copy_fields(ours, real, extension)
    for key, value in ours._entries.items():
        real.add_run_config_entry(key, value)
    ours._followers.append(real)
    try:
        if ours.terminate:
            real.terminate = True
        yield real
    finally:
        ours._followers.remove(real)


@contextlib.contextmanager
def own_errors() -> Iterator[None]:
    """Callers catch the drop-in's exception types, which have the real ones' names."""
    try:
        yield
    except ValueError as error:
        raise _errors.UsageError(str(error)) from None
    except Exception as error:
        if not (type(error) is RuntimeError or type(error).__module__.startswith("onnxruntime")):
            raise
        raise getattr(_errors, type(error).__name__, _errors.Fail)(str(error)) from None


def on_host(value: Any) -> Any:
    if isinstance(value, list):
        return [on_host(item) for item in value]
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return value
    held = value if isinstance(value, OrtValue) else OrtValue(roost.from_dlpack(value))
    return copies_on_host([held])[0]


def as_tensors(result: Any) -> Any:
    if isinstance(result, list):
        return [as_tensors(item) for item in result]
    return roost.tensor(result, "cpu") if isinstance(result, np.ndarray) else result
