"""The messages of the Open Inference Protocol, with its binary tensor extension.

A binary message is a JSON header, and then the bytes of its tensors in the header's order.
"""

import json
import re
from dataclasses import dataclass
from typing import Any, TypeVar

from numpy.typing import NDArray

from roost._errors import Error
from roost._session import Session, ValueInfo
from roost.serving import _tensors

HEADER_LENGTH = "Inference-Header-Content-Length"
VERSION = "1"
MOST_AXES = 32
# Other extensions. Ignoring their parameters would answer another question than was asked.
UNSUPPORTED_PARAMETERS = ("classification", "shared_memory_region")
# JSON can spell these, and UTF-8 cannot.
LONE_SURROGATE = re.compile("[\ud800-\udfff]")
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
    body: bytes
    header_length: int | None  # None if all of it is JSON.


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


def read_request(body: bytes, header_length: str | None, all_outputs: list[str]) -> InferRequest:
    """Raises an Error that names what is malformed. The Session checks the rest."""
    header, binary = split(body, header_length)
    feed: Arrays = {}
    for item in member(header, "inputs", list):
        name = member(item, "name", str)
        if name in feed:
            raise Error(f'input "{name}" is given twice')
        try:
            feed[name], binary = read_input(item, binary)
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


def write_response(model: str, request: InferRequest, outputs: Arrays) -> InferResponse:
    items, binary = [], []
    for name, array in outputs.items():
        item = {"name": name, "datatype": _tensors.DATATYPES[array.dtype], "shape": array.shape}
        if name in request.binary_outputs:
            binary.append(_tensors.to_bytes(array))
            items.append({**item, "parameters": {"binary_data_size": len(binary[-1])}})
        else:
            items.append({**item, "data": _tensors.to_json(array)})
    message = {"model_name": model, "model_version": VERSION, "outputs": items}
    if request.id is not None:
        message["id"] = request.id
    header = json.dumps(message, separators=(",", ":")).encode()
    return InferResponse(b"".join([header, *binary]), len(header) if binary else None)


def split(body: bytes, header_length: str | None) -> tuple[Any, memoryview]:
    try:
        length = len(body) if header_length is None else int(header_length)
    except ValueError:
        length = -1
    if not 0 <= length <= len(body):
        raise Error(f"{HEADER_LENGTH} is {header_length!r:.40}, but the body has {len(body)} bytes")
    try:
        return json.loads(body[:length]), memoryview(body)[length:]
    except (ValueError, RecursionError) as error:
        raise Error(f"the request is not JSON: {error}") from None


def read_input(item: Any, binary: memoryview) -> tuple[NDArray[Any], memoryview]:
    """The array, and the binary data that is left for later inputs."""
    datatype, shape = member(item, "datatype", str), member(item, "shape", list)
    if (dtype := _tensors.DTYPES.get(datatype)) is None:
        raise Error(f"datatype {datatype!r:.40} is none of {', '.join(_tensors.DTYPES)}")
    if len(shape) > MOST_AXES or not all(type(size) is int and 0 <= size < 2**63 for size in shape):
        raise Error(f"a shape is up to {MOST_AXES} sizes of 0 or more, not {shape!r:.80}")
    given = parameters(item)
    if "binary_data_size" not in given:
        return _tensors.from_json(member(item, "data", list), dtype, shape), binary
    if "data" in item:
        raise Error('it has both "data" and "binary_data_size"')
    size = member(given, "binary_data_size", int)
    if not 0 <= size <= len(binary):
        raise Error(f"binary_data_size is {size}, but {len(binary)} bytes are left in the body")
    return _tensors.from_bytes(binary[:size], dtype, shape), binary[size:]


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
