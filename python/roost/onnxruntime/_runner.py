"""A Roost Session that takes onnxruntime's feeds, and gives its results and its errors."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import roost
from roost import _core
from roost._choices import OutputKind
from roost._errors import Error
from roost._session import Feed, ValueInfo
from roost.onnxruntime._background import Background
from roost.onnxruntime._errors import Fail, InvalidArgument, translated
from roost.onnxruntime._feedback import Feedback
from roost.onnxruntime._options import RunOptions, SessionOptions
from roost.onnxruntime._streams import wait_for_caller
from roost.onnxruntime._types import Description, ModelMetadata, node_arg, output_args
from roost.onnxruntime._value import OrtValue, tensors_in

Names = Collection[str] | None


class Runner:
    def __init__(
        self, model: str | bytes, setup: _core.Setup, options: SessionOptions, outputs: OutputKind
    ) -> None:
        supplied = options._supplied
        try:
            core = setup.open(model, supplied.shared, supplied.external, supplied.files)
        except Error as error:
            raise translated(error) from None
        self.session = roost.Session._of(core)
        self.setup = setup
        self._axis_sizes = dict(options._axis_sizes)
        self._overridable = [ValueInfo(*declared) for declared in core.overridable_inputs]
        self.inputs = {value.name: value for value in self.session.inputs + self._overridable}
        self._takes_strings = any(value.dtype.hasobject for value in self.inputs.values())
        self.background = Background()
        self._run = core.run if self.session._only_tensors else core.run_any
        self._gives_arrays = outputs == "numpy"
        self._feedback = Feedback() if outputs == "auto" else None

    def describe(self) -> Description:
        inputs, overridable = (
            [node_arg(value, self._axis_sizes) for value in values]
            for values in (self.session.inputs, self._overridable)
        )
        outputs = output_args(self.session, self._axis_sizes)
        return Description(inputs, outputs, overridable, self.setup.providers)

    def metadata(self) -> ModelMetadata:
        return ModelMetadata(**self.session._core.metadata())

    def run(self, names: Names, feed: Feed, options: RunOptions | None) -> list[Any]:
        try:
            results = self.launch(names, feed, options)
            if self._gives_arrays:
                _core.take_arrays(results)
            elif self._feedback is not None:
                self._feedback.notice(feed)
                self._feedback.deliver(tuple(names or self.session._output_names), results)
        except Error as error:
            raise translated(error) from None
        return results

    def launch(self, names: Names, feed: Feed, options: RunOptions | None) -> list[Any]:
        """Roost's own results, possibly before the device has finished, and its own errors."""
        if options is not None and options.terminate:
            raise Fail("the run was not started, because its terminate flag is set")
        if isinstance(names, str):
            raise TypeError(f"output_names is a list of names, not {names!r}")
        feed, wanted = self._plain(feed), tuple(names or ())
        if options is None:
            return self._run(feed, wanted)
        try:
            return self._run(feed, wanted, lambda: options.terminate)
        except Error as error:
            if options.terminate and str(error).endswith("was cancelled"):
                raise Fail(f"{error}, because its terminate flag is set") from None
            raise

    def _plain(self, feed: Feed) -> dict[str, Any]:
        if type(feed) is not dict or self._takes_strings:
            return self._converted(feed)
        for value in feed.values():
            if type(value) is not np.ndarray:
                return self._converted(feed)
        return feed

    def _converted(self, feed: Feed) -> dict[str, Any]:
        if not isinstance(feed, Mapping):
            raise InvalidArgument(f"a feed maps input names to arrays, not {type(feed).__name__}")
        if held := [value._content for value in feed.values() if isinstance(value, OrtValue)]:
            wait_for_caller(tensors_in(held), self.setup.stream)
        given = {
            name: converted(value, self.inputs.get(name))
            for name, value in feed.items()
            if value is not None
        }
        # As in onnxruntime, None leaves an input out, which harms only a model that reads it.
        if len(given) < len(feed):
            for name in self._unread_inputs & (feed.keys() - given.keys()):
                given[name] = placeholder(self.inputs[name])
        return given

    @functools.cached_property
    def _unread_inputs(self) -> set[str]:
        return set(self.session._core.unread_inputs())


def placeholder(declared: ValueInfo) -> Any:
    if declared.sequence:
        return []
    if declared.key_dtype is not None:
        return {}
    shape = [axis if isinstance(axis, int) else 1 for axis in declared.shape or ()]
    return np.full(shape, "" if declared.dtype.hasobject else 0, declared.dtype)


def converted(value: Any, declared: ValueInfo | None) -> Any:
    """Python's lists and numbers have no dtype, so they take the declared one."""
    if isinstance(value, OrtValue):
        return value._content
    if isinstance(value, np.ndarray) and value.dtype == object:
        return as_strings(value)
    if declared is None or type(value) not in (list, tuple, float, int, bool):
        return value
    if declared.key_dtype is not None:
        return value
    if declared.sequence:
        element = ValueInfo(declared.name, declared.dtype, None)
        return [converted(item, element) for item in value] if isinstance(value, list) else value
    try:
        array = np.array(value, declared.dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidArgument(f'input "{declared.name}": {error}') from None
    return as_strings(array) if array.dtype == object else array


def as_strings(objects: NDArray[Any]) -> NDArray[Any]:
    """As in onnxruntime, any object stands for its `str`: a number, None, and even bytes."""
    return np.array([str(each) for each in objects.flat], object).reshape(objects.shape)
