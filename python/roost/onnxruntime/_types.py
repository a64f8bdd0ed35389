"""Types and models, as onnxruntime describes them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from roost import _core
from roost._arrays import numpy_dtype
from roost._session import Session, ValueInfo
from roost.onnxruntime._errors import UsageError

Axes = tuple[int | str | None, ...]


class ElementType(NamedTuple):
    code: int  # TensorProto.DataType
    name: str


# By numpy's names.
ELEMENT_TYPES = {
    "float32": ElementType(1, "float"),
    "uint8": ElementType(2, "uint8"),
    "int8": ElementType(3, "int8"),
    "uint16": ElementType(4, "uint16"),
    "int16": ElementType(5, "int16"),
    "int32": ElementType(6, "int32"),
    "int64": ElementType(7, "int64"),
    "object": ElementType(8, "string"),
    "bool": ElementType(9, "bool"),
    "float16": ElementType(10, "float16"),
    "float64": ElementType(11, "double"),
    "uint32": ElementType(12, "uint32"),
    "uint64": ElementType(13, "uint64"),
    "bfloat16": ElementType(16, "bfloat16"),
    "float8_e4m3fn": ElementType(17, "float8e4m3fn"),
    "float8_e5m2": ElementType(19, "float8e5m2"),
}
NAME_OF_CODE = {element.code: name for name, element in ELEMENT_TYPES.items()}


@dataclass(frozen=True, repr=False)
class NodeArg:
    """An input or an output."""

    name: str
    type: str
    # An output's is inferred when it is first asked for, since that reads the weights.
    _shape: Axes | Callable[[], Axes]

    @property
    def shape(self) -> list[int | str | None]:
        """A new list, which callers fill in with their sizes. Empty if the rank is unknown."""
        return list(self._shape() if callable(self._shape) else self._shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return NodeArg, (self.name, self.type, tuple(self.shape))

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]
    version: int = 2**63 - 1  # What onnxruntime reports for a model that has none.


class Description(NamedTuple):
    """What a session tells of itself."""

    inputs: list[NodeArg]
    outputs: list[NodeArg]
    overridable: list[NodeArg]
    providers: dict[str, dict[str, str]]


@functools.cache
def dtype_of(element_type: Any) -> np.dtype[Any]:
    """From what numpy takes as a dtype, or from ONNX's code."""
    given = NAME_OF_CODE.get(element_type) if isinstance(element_type, int) else element_type
    dtype = None if given is None else numpy_dtype(given)
    if dtype is None or dtype.name not in ELEMENT_TYPES:
        raise UsageError(f"Roost has no tensors of element type {element_type!r}")
    return dtype


def type_name(
    dtype: np.dtype[Any],
    sequence: bool = False,
    optional: bool = False,
    key_dtype: np.dtype[Any] | None = None,
) -> str:
    name = f"tensor({ELEMENT_TYPES[dtype.name].name})"
    name = name if key_dtype is None else f"map({ELEMENT_TYPES[key_dtype.name].name},{name})"
    name = f"seq({name})" if sequence else name
    return f"optional({name})" if optional else name


def node_arg(value: ValueInfo, axis_sizes: dict[str, int]) -> NodeArg:
    declared = () if value.sequence or value.shape is None else value.shape
    shape = [axis_sizes.get(axis, axis) if isinstance(axis, str) else axis for axis in declared]
    kind = type_name(value.dtype, value.sequence, value.optional, value.key_dtype)
    return NodeArg(value.name, kind, tuple(shape))


def output_args(session: Session, axis_sizes: dict[str, int]) -> list[NodeArg]:
    """As declared, with what can be inferred of the rest."""
    declared = session.outputs

    @functools.cache
    def inferred() -> list[NodeArg]:
        found = zip(declared, _core.infer_outputs(session._core, axis_sizes), strict=True)
        return [
            node_arg(replace(value, dtype=dtype, shape=tuple(shape)), axis_sizes)
            for value, (dtype, shape) in found
        ]

    def shape_of(index: int) -> Axes:
        return tuple(inferred()[index].shape)

    if _core.has_untyped_outputs(session._core):
        return inferred()
    return [
        replace(node_arg(value, axis_sizes), _shape=functools.partial(shape_of, index))
        for index, value in enumerate(declared)
    ]
