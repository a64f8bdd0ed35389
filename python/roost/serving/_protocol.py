"""The messages of the Open Inference Protocol, with its binary tensor extension.

A binary message is a JSON header, and then the bytes of its tensors in the header's order.
"""

import itertools
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from roost._errors import Error
from roost._session import Session, ValueInfo
from roost.serving import _json, _tensors
from roost.serving._tensors import LONE_SURROGATE
from roost.serving._turns import STEP_BYTES, Steps

HEADER_LENGTH = "Inference-Header-Content-Length"
VERSION = "1"
MOST_AXES = 32
# Other extensions. Ignoring their parameters would answer another question than was asked.
UNSUPPORTED_PARAMETERS = ("classification", "shared_memory_region")
# Up to this many are turned into text sooner than a thread is woken.
FEW_ELEMENTS = 2**11
JSON_NAMES = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "a bool"}

Arrays = dict[str, NDArray[Any]]
T = TypeVar("T")


@dataclass(frozen=True)
class InferRequest:
    id: str | None
    feed: Arrays
    outputs: tuple[str, ...]
    binary_outputs: frozenset[str]


@dataclass(frozen=True)
class InferResponse:
    body: bytes | Iterator[bytes]  # A long one is encoded while it is sent.
    length: int | None
    header_length: int | None  # None if all of it is JSON.
    is_slow_to_encode: bool = False


def model_metadata(name: str, session: Session) -> dict[str, Any]:
    """Raises an Error if the protocol cannot carry the model's inputs and outputs."""

    def describe(value: ValueInfo) -> dict[str, Any]:
        if value.sequence or value.optional:
            kind = "a sequence" if value.sequence else "an optional"
            raise Error(
                f'model "{name}": the protocol has only tensors, but "{value.name}" is {kind}'
            )
        if value.dtype not in _tensors.DATATYPES:
            raise Error(
                f'model "{name}": the protocol has no {value.dtype}, as "{value.name}" needs'
            )
        axes = (None,) if value.shape is None else value.shape
        shape = [axis if isinstance(axis, int) else -1 for axis in axes]
        return {"name": value.name, "datatype": _tensors.DATATYPES[value.dtype], "shape": shape}

    return {
        "name": name,
        "versions": [VERSION],
        "platform": "onnx_onnxv1",
        "inputs": [describe(value) for value in session.inputs],
        "outputs": [describe(value) for value in session.outputs],
    }


def model_configuration(metadata: dict[str, Any], max_batch_size: int) -> dict[str, Any]:
    """Triton's form. Unless `max_batch_size` is 0, the dims leave out the first axis."""

    def describe(value: dict[str, Any]) -> dict[str, Any]:
        kind = "STRING" if value["datatype"] == "BYTES" else value["datatype"]
        dims = value["shape"][1:] if max_batch_size else value["shape"]
        return {"name": value["name"], "data_type": f"TYPE_{kind}", "dims": dims}

    return {
        "name": metadata["name"],
        "platform": metadata["platform"],
        "backend": "roost",
        "max_batch_size": max_batch_size,
        "input": [
            {**describe(x), "format": "FORMAT_NONE", "optional": False} for x in metadata["inputs"]
        ],
        "output": [describe(y) for y in metadata["outputs"]],
    } | ({"dynamic_batching": {}} if max_batch_size else {})


def read_raw_request(
    body: memoryview, inputs: list[ValueInfo], all_outputs: list[str]
) -> Steps[InferRequest]:
    """With no JSON at all, the body is the only input, and its size gives the shape."""
    if len(inputs) != 1 or inputs[0].shape is None:
        raise Error("a raw binary request needs a model with one input, of a declared shape")
    name, dtype = inputs[0].name, inputs[0].dtype
    shape = [size if isinstance(size, int) else -1 for size in inputs[0].shape]
    if shape[:1] == [-1] and shape.count(-1) > 1:
        shape[0] = 1
    if shape.count(-1) > 1:
        raise Error(f'the size of a raw binary request cannot give the shape {shape} of "{name}"')
    count = 1 if dtype.kind == "O" else len(body) // dtype.itemsize
    shape = [count // max(1, -math.prod(shape)) if size < 0 else size for size in shape]
    if dtype.kind == "O":
        array = _tensors.shaped(np.array([bytes(body)], object), shape)
    else:
        array = yield from _tensors.from_bytes(body, dtype, shape)
    return InferRequest(None, {name: array}, tuple(all_outputs), frozenset(all_outputs))


def read_request(
    body: memoryview, header_length: str | None, all_outputs: list[str]
) -> Steps[InferRequest]:
    """Raises an Error that names what is malformed. The Session checks the rest."""
    text, binary = split(body, header_length)
    header = yield from _json.parse(text)
    feed: Arrays = {}
    for item in member(header, "inputs", list):
        name = member(item, "name", str)
        if name in feed:
            raise Error(f'input "{name}" is given twice')
        try:
            feed[name], binary = yield from read_input(item, binary)
        except Error as error:
            raise Error(f'input "{name}": {error}') from None
    if binary:
        raise Error(f"{len(binary)} bytes of binary data belong to no input")

    by_default = member(parameters(header), "binary_data_output", bool, False)
    is_binary = {
        member(item, "name", str): member(parameters(item), "binary_data", bool, by_default)
        for item in member(header, "outputs", list, [])
    } or dict.fromkeys(all_outputs, by_default)
    for name in is_binary.keys() - all_outputs:
        raise Error(f'no output is named "{name}": there are {all_outputs}')
    return InferRequest(
        id=member(header, "id", str, "") or None,
        feed=feed,
        outputs=tuple(is_binary),
        binary_outputs=frozenset(name for name in is_binary if is_binary[name]),
    )


def write_response(model: str, request: InferRequest, outputs: Arrays) -> Steps[InferResponse]:
    binary = {name: x for name, x in outputs.items() if name in request.binary_outputs}
    slow = [x for name, x in outputs.items() if name not in binary or x.dtype.kind == "O"]
    is_slow = sum(x.size for x in slow) > FEW_ELEMENTS
    sizes = {name: x.nbytes for name, x in binary.items()}
    for name, array in outputs.items():
        if array.dtype.kind == "O" and name in binary:
            sizes[name] = yield from total_length(_tensors.to_bytes(array), is_slow)
        elif array.dtype.kind == "O":
            yield from check_unicode(name, array, is_slow)

    def header() -> Iterator[bytes]:
        return header_parts(model, request.id, outputs, sizes)

    data = itertools.chain.from_iterable(map(_tensors.to_bytes, binary.values()))
    if not is_slow and sum(sizes.values()) <= _tensors.PART_BYTES:
        text = b"".join(header())
        body = b"".join([text, *data])
        return InferResponse(body, len(body), len(text) if binary else None)
    if not binary:
        return InferResponse(gathered(header()), None, None, is_slow)
    # Its length is sent first. Encoding it twice spares keeping it, at many times a tensor's size.
    length = yield from total_length(header(), is_slow)
    parts = itertools.chain(gathered(header()), data)
    return InferResponse(parts, length + sum(sizes.values()), length, is_slow)


def header_parts(
    model: str, request_id: str | None, outputs: Arrays, binary_sizes: dict[str, int]
) -> Iterator[bytes]:
    text = f'{{"model_name":{json.dumps(model)},"model_version":"{VERSION}",'
    if request_id is not None:
        text += f'"id":{json.dumps(request_id)},'
    text += '"outputs":['
    for index, (name, array) in enumerate(outputs.items()):
        text += f'{"," if index else ""}{{"name":{json.dumps(name)},'
        text += f'"datatype":"{_tensors.DATATYPES[array.dtype]}","shape":{list(array.shape)},'
        if name in binary_sizes:
            text += f'"parameters":{{"binary_data_size":{binary_sizes[name]}}}}}'
        else:
            yield f'{text}"data":['.encode()
            yield from _tensors.to_json(array)
            text = "]}"
    yield f"{text}]}}".encode()


def gathered(parts: Iterable[bytes]) -> Iterator[bytes]:
    """Joins short parts to the next, since each part costs a turn and a write."""
    pending = b""
    for part in parts:
        pending += part
        if len(pending) >= STEP_BYTES // 4:
            yield pending
            pending = b""
    if pending:
        yield pending


def total_length(parts: Iterable[bytes], is_slow: bool) -> Steps[int]:
    length = 0
    for part in parts:
        length += len(part)
        if is_slow:
            yield
    return length


def check_unicode(name: str, strings: NDArray[Any], is_slow: bool) -> Steps[None]:
    for piece in _tensors.pieces(strings):
        if is_slow:
            yield
        if any(map(LONE_SURROGATE.search, piece)):
            raise Error(f'output "{name}" is not UTF-8, as JSON needs: ask for it as binary_data')


def split(body: memoryview, header_length: str | None) -> tuple[memoryview, memoryview]:
    try:
        length = len(body) if header_length is None else int(header_length)
    except ValueError:
        length = -1
    if not 0 <= length <= len(body):
        raise Error(f"{HEADER_LENGTH} is {header_length!r:.40}, but the body has {len(body)} bytes")
    return body[:length], body[length:]


def read_input(item: Any, binary: memoryview) -> Steps[tuple[NDArray[Any], memoryview]]:
    """The array, and the binary data that is left for later inputs."""
    datatype, shape = member(item, "datatype", str), member(item, "shape", list)
    if (dtype := _tensors.DTYPES.get(datatype)) is None:
        raise Error(f"datatype {datatype!r:.40} is none of {', '.join(_tensors.DTYPES)}")
    if len(shape) > MOST_AXES or not all(type(size) is int and 0 <= size < 2**63 for size in shape):
        raise Error(f"a shape is up to {MOST_AXES} sizes of 0 or more, not {shape!r:.80}")
    given = parameters(item)
    if "binary_data_size" not in given:
        if isinstance(data := item.get("data"), _json.LongList):
            return (yield from _tensors.from_long_json(data, dtype, shape)), binary
        return _tensors.from_json(member(item, "data", list), dtype, shape), binary
    if "data" in item:
        raise Error('it has both "data" and "binary_data_size"')
    size = member(given, "binary_data_size", int)
    if not 0 <= size <= len(binary):
        raise Error(f"binary_data_size is {size}, but {len(binary)} bytes are left in the body")
    return (yield from _tensors.from_bytes(binary[:size], dtype, shape)), binary[size:]


def parameters(owner: Any) -> dict[str, Any]:
    given: dict[str, Any] = member(owner, "parameters", dict, {})
    for name in given.keys() & UNSUPPORTED_PARAMETERS:
        raise Error(f'the parameter "{name}" is not supported')
    return given


def member(owner: Any, key: str, kind: type[T], default: T | None = None) -> T:
    """With no default, it must be there. Some clients write null for what they leave out."""
    if type(owner) is not dict:
        raise Error(f"expected an object, but found {owner!r:.40}")
    value = default if owner.get(key) is None else owner[key]
    if value is None:
        raise Error(f'"{key}" is missing')
    if type(value) is not kind:
        raise Error(f'"{key}" is {JSON_NAMES[kind]}, not {value!r:.40}')
    if isinstance(value, str) and LONE_SURROGATE.search(value):
        raise Error(f'"{key}" is not Unicode: {value!r:.40}')
    return value
