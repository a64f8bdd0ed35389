"""The options of a session and of a run. Those that only tune onnxruntime are kept, and unused."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roost import _core
from roost.onnxruntime import _errors
from roost.onnxruntime._providers import Request
from roost.onnxruntime._runtime import shared_pool
from roost.onnxruntime._value import OrtValue


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class Supplied:
    """Weights that take the place of a model's own."""

    shared: dict[str, NDArray[Any]] = field(default_factory=dict)
    external: dict[str, NDArray[Any]] = field(default_factory=dict)
    files: dict[str, NDArray[np.uint8]] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    use_per_session_threads: bool = True
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _axis_sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _denoted_sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _supplied: Supplied = field(default_factory=Supplied, init=False, repr=False)
    _op_libraries: list[str] = field(default_factory=list, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Changes the shapes that the session reports. Other sizes still run."""
        self._axis_sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """Only for a fallback: Roost makes its kernels for the sizes that are fed."""
        self._denoted_sizes[denotation] = size

    def register_custom_ops_library(self, path: str, /) -> None:
        """Only for a fallback: Roost refuses a model that uses the library's ops."""
        self._op_libraries.append(path)

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        """Takes the place of the initializer of that name, in any model that has one."""
        supply(self._supplied.shared, [name], [elements_of(value)])

    def add_external_initializers(self, names: list[str], values: list[OrtValue], /) -> None:
        """The values of initializers whose external data the model then need not have."""
        supply(self._supplied.external, names, [elements_of(value) for value in values])

    def add_external_initializers_from_files_in_memory(
        self, names: list[str], buffers: list[Any], lengths: list[int], /
    ) -> None:
        """The contents of external data files, by the locations that the model gives."""
        if len(buffers) != len(lengths):
            raise _errors.UsageError(
                f"there are {len(buffers)} buffers, but {len(lengths)} lengths"
            )
        files = [
            np.frombuffer(data, np.uint8)[:n] for data, n in zip(buffers, lengths, strict=True)
        ]
        supply(self._supplied.files, names, files)


@dataclass(slots=True, eq=False)
class RunOptions:
    only_execute_path_to_fetches: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _terminate: bool = field(default=False, init=False, repr=False)
    # The real options of the fallbacks' runs that are in progress.
    _followers: list[Any] = field(default_factory=list, init=False, repr=False)

    @property
    def terminate(self) -> bool:
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate = bool(value)
        for follower in self._followers.copy():
            follower.terminate = self._terminate

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return entry(self._entries, key)


def set_up(requests: list[Request], options: SessionOptions) -> _core.Setup:
    """Opens the device."""
    return _core.Setup(
        providers=requests,
        entries=options._entries,
        threads=options.intra_op_num_threads,
        own_threads=bool(options.use_per_session_threads),
        shared_threads=shared_pool.threads,
        deterministic=bool(options.use_deterministic_compute),
        profiling=bool(options.enable_profiling),
        optimized_model=options.optimized_model_filepath or "",
    )


def entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise _errors.NotFound(f'the options have no entry "{key}"')
    return entries[key]


def elements_of(value: OrtValue) -> NDArray[Any]:
    if not isinstance(value, OrtValue) or (array := value.numpy()).dtype.hasobject:
        raise _errors.InvalidArgument(f"an initializer is an OrtValue of numbers, not {value!r}")
    return array


def supply(supplied: dict[str, NDArray[Any]], names: list[str], arrays: list[NDArray[Any]]) -> None:
    if len(names) != len(arrays):
        raise _errors.UsageError(f"there are {len(names)} names, but {len(arrays)} values")
    for name, array in zip(names, arrays, strict=True):
        if name in supplied:
            raise _errors.InvalidArgument(f'"{name}" has already been supplied')
        supplied[name] = array
