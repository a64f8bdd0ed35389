"""A loaded model, and what a run of it returns."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from roost import _core
from roost._choices import Precision
from roost._core import Device, Tensor
from roost._errors import Error, OutOfRangeError, UnknownKeyError
from roost._profile import Profile

Feed = Mapping[str, Any]


@dataclass(frozen=True)
class ValueInfo:
    """An input or output as the model declares it. The shape is None if even the rank is not.

    A `sequence` is a list of tensors of this dtype. An `optional` may be None, or be left out.
    With a `key_dtype` it is a dict of single values of this dtype, or a sequence of such dicts.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None
    sequence: bool = False
    optional: bool = False
    key_dtype: np.dtype[Any] | None = None


class Outputs(Sequence[Tensor]):
    """The tensors that a run returns, by position or by name.

    A sequence is a list of them, a map is a dict, and an empty optional is None.
    """

    __slots__ = ("_names", "_tensors")

    def __init__(self, names: tuple[str, ...], tensors: list[Tensor]) -> None:
        self._names = names
        self._tensors = tensors

    def keys(self) -> tuple[str, ...]:
        """The names in order, so that dict(outputs) works."""
        return self._names

    @overload
    def __getitem__(self, key: int | str) -> Tensor: ...
    @overload
    def __getitem__(self, key: slice) -> Outputs: ...
    def __getitem__(self, key: int | str | slice) -> Tensor | Outputs:
        if isinstance(key, slice):
            return Outputs(self._names[key], self._tensors[key])
        try:
            return self._tensors[self._names.index(key) if isinstance(key, str) else key]
        except ValueError:
            raise UnknownKeyError(f'no output is named "{key}": there are {self._names}') from None
        except IndexError:
            raise OutOfRangeError(f"there is no output {key} among {len(self)}") from None

    def __contains__(self, item: object) -> bool:
        return item in (self._names if isinstance(item, str) else self._tensors)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"roost.Outputs({dict(self)})"


class Session:
    """An ONNX model on a device. Any number of threads may run it at once.

    `precision` is what a float32 model may do in its matmuls and convolutions. `threads` is for
    the CPU, where the default is all that the process may use. With `deterministic`, equal feeds
    give bitwise identical outputs from the first run on, which may cost a GPU time. External data
    lies in `external_data_folder`, or else beside the model's file.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview,
        device: Device | str = "auto",
        precision: Precision = "exact",
        threads: int | None = None,
        *,
        deterministic: bool = False,
        external_data_folder: str | os.PathLike[str] | None = None,
    ) -> None:
        if threads is not None and not (isinstance(threads, int) and 0 < threads < 2**31):
            raise Error(f"threads is a positive number or None, not {threads!r}")
        if not isinstance(external_data_folder, str | os.PathLike | None):
            raise Error(f"external_data_folder is a path or None, not {external_data_folder!r}")
        folder = os.fsencode(external_data_folder or "")
        options = _core.SessionOptions(
            device, str(precision), threads or 0, bool(deterministic), folder
        )
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._adopt(_core.Session.from_bytes(bytes(path_or_bytes), options))
        elif isinstance(path_or_bytes, str | os.PathLike):
            self._adopt(_core.Session.from_file(os.fsencode(path_or_bytes), options))
        else:
            raise Error(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")

    @classmethod
    def _of(cls, core: _core.Session) -> Session:
        session = cls.__new__(cls)
        session._adopt(core)
        return session

    def _adopt(self, core: _core.Session) -> None:
        self._core = core
        self._output_names = tuple(output.name for output in self.outputs)
        self._only_tensors = not any(
            v.sequence or v.optional or v.key_dtype is not None for v in self.inputs + self.outputs
        )

    @property
    def inputs(self) -> list[ValueInfo]:
        return [ValueInfo(*declared) for declared in self._core.inputs]

    @property
    def outputs(self) -> list[ValueInfo]:
        return [ValueInfo(*declared) for declared in self._core.outputs]

    @property
    def device(self) -> Device:
        return self._core.device

    def run(
        self,
        feed: Feed,
        outputs: Sequence[str] | None = None,
        *,
        cancel: threading.Event | None = None,
    ) -> Outputs:
        """Returns the named outputs, or all of them, possibly before the device has finished.

        The feed holds arrays, Tensors or DLPack objects, and lists of them for sequences. Arrays
        may be overwritten as soon as this returns.

        Once `cancel` is set, the run raises an Error: before it starts, or between two trips of a
        Loop or a Scan.
        """
        is_cancelled = None if cancel is None else _as_question(cancel)
        if is_cancelled is not None and is_cancelled():
            raise Error("the run was cancelled")
        names = () if outputs is None else _as_names(outputs)
        run = self._core.run if self._only_tensors else self._core.run_any
        return Outputs(names or self._output_names, run(_as_dict(feed), names, is_cancelled))

    def warmup(self, feed: Feed) -> None:
        """Returns when compiling and tuning for this feed's shapes are over."""
        self._core.warmup(_as_dict(feed))

    def explain(self, feed: Feed | None = None) -> str:
        """Describes a run's kernels, transfers and memory. With no feed, it assumes the sizes."""
        return self._core.explain(None if feed is None else _as_dict(feed))

    def profile(self, feed: Feed, *, timed: bool = True) -> Profile:
        """What `explain` says, as data, with each kernel's time and distance from the roofline.

        It warms up first, and runs the feed many times. With `timed` off it does neither.
        """
        return self._core.profile(_as_dict(feed), bool(timed))


def _as_dict(feed: Feed) -> dict[str, Any]:
    if isinstance(feed, dict):
        return feed
    if not isinstance(feed, Mapping):
        raise Error(f"a feed maps input names to arrays, but this is a {type(feed).__name__}")
    return dict(feed)


def _as_question(cancel: threading.Event) -> Callable[[], bool]:
    if not callable(getattr(cancel, "is_set", None)):
        raise Error(f"cancel is a threading.Event or None, not {cancel!r}")
    return cancel.is_set


def _as_names(outputs: Sequence[str]) -> tuple[str, ...]:
    if isinstance(outputs, Iterable) and not isinstance(outputs, str):
        names = tuple(outputs)
        if all(isinstance(name, str) for name in names):
            return names
    raise Error(f"outputs is a list of names, not {outputs!r}")
