"""The messages of the Open Inference Protocol, with its binary tensor extension.

A binary message is a JSON header, and then the bytes of its tensors in the header's order.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from json.encoder import encode_basestring_ascii as quoted
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from roost._errors import Error
from roost._session import Session, ValueInfo
from roost.serving import _json, _tensors
from roost.serving._turns import STEP_BYTES, Steps

HEADER_LENGTH = b"inference-header-content-length"
VERSION = "1"
MOST_AXES = 32
# Other extensions. Ignoring their parameters would answer another question than was asked.
UNSUPPORTED_PARAMETERS = ("classification", "shared_memory_region")
# Up to this many are turned into text sooner than a thread is woken.
FEW_ELEMENTS = 2**11

Arrays = dict[str, NDArray[Any]]
Size = Annotated[int, Meta(ge=0, le=2**63 - 1)]
T = TypeVar("T")


# The JSON of a request. Some clients write null for what they leave out.
class Parameters(Struct):
    binary_data_size: int | None = None
    binary_data: bool | None = None
    binary_data_output: bool | None = None
    classification: Any = None
    shared_memory_region: Any = None

    def __post_init__(self) -> None:
        for name in UNSUPPORTED_PARAMETERS:
            if getattr(self, name) is not None:
                raise ValueError(f'the parameter "{name}" is not supported')


class Input(Struct):
    name: str
    datatype: str
    shape: Annotated[list[Size], Meta(max_length=MOST_AXES)]
    parameters: Parameters | None = None
    data: Any = None


class Output(Struct):
    name: str
    parameters: Parameters | None = None


class Header(Struct):
    inputs: list[Input]
    outputs: list[Output] | None = None
    id: str | None = None
    parameters: Parameters | None = None


class IndexRequest(Struct):
    ready: bool | None = None


class InferRequest(Struct):
    id: str | None
    feed: Arrays
    outputs: tuple[str, ...]
    binary_outputs: tuple[str, ...]
    rows: int  # The size of the first axis, or 0 if the inputs do not share one.
    key: object  # Equal for requests that can be joined.

    @staticmethod
    def of(
        request_id: str | None, feed: Arrays, outputs: tuple[str, ...], binary: tuple[str, ...]
    ) -> "InferRequest":
        sizes = {len(array) if array.ndim else 0 for array in feed.values()}
        rows = sizes.pop() if len(sizes) == 1 else 0
        inputs = {name: (array.dtype, array.shape[1:]) for name, array in feed.items()}
        return InferRequest(request_id, feed, outputs, binary, rows, (inputs, outputs))


class InferResponse(Struct):
    body: bytes | Iterator[bytes]  # A long one is encoded while it is sent.
    length: int | None
    header_length: int | None = None  # None unless binary data follows JSON.
    is_slow_to_encode: bool = False


def model_metadata(name: str, session: Session) -> dict[str, Any]:
    """Raises an Error if the protocol cannot carry the model's inputs and outputs."""

    def describe(value: ValueInfo) -> dict[str, Any]:
        if value.sequence or value.optional or value.key_dtype is not None:
            kind = "a sequence" if value.sequence else "an optional" if value.optional else "a map"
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
    body: memoryview, inputs: list[ValueInfo], all_outputs: tuple[str, ...]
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
    return InferRequest.of(None, {name: array}, all_outputs, all_outputs)


def read_request(
    body: memoryview, header_length: bytes | None, all_outputs: tuple[str, ...]
) -> Steps[InferRequest]:
    """Raises an Error that names what is malformed. The Session checks the rest."""
    text, binary = split(body, header_length)
    header = checked((yield from _json.parse(text)), Header)
    feed: Arrays = {}
    for item in header.inputs:
        if item.name in feed:
            raise Error(f'input "{item.name}" is given twice')
        try:
            feed[item.name], binary = yield from read_input(item, binary)
        except Error as error:
            raise Error(f'input "{item.name}": {error}') from None
    if binary:
        raise Error(f"{len(binary)} bytes of binary data belong to no input")
    if header.id and not _tensors.is_unicode(header.id):
        raise Error(f'"id" is not Unicode: {header.id!r:.40}')

    by_default = header.parameters and header.parameters.binary_data_output
    if not header.outputs:
        return InferRequest.of(header.id, feed, all_outputs, all_outputs if by_default else ())
    is_binary = {}
    for output in header.outputs:
        given = output.parameters and output.parameters.binary_data
        is_binary[output.name] = by_default if given is None else given
    outputs = chosen_outputs(is_binary, all_outputs)
    return InferRequest.of(header.id, feed, outputs, tuple(filter(is_binary.get, outputs)))


def read_index_request(body: memoryview) -> bool:
    """Whether it asks only for the models that are ready."""
    return bool(checked(_json.loads(bytes(body) or b"{}"), IndexRequest).ready)


def chosen_outputs(names: Iterable[str], all_outputs: tuple[str, ...]) -> tuple[str, ...]:
    chosen = tuple(dict.fromkeys(names))
    for name in chosen:
        if name not in all_outputs:
            raise Error(f'no output is named "{name}": there are {list(all_outputs)}')
    return chosen or all_outputs


def write_response(model: str, request: InferRequest, outputs: Arrays) -> Steps[InferResponse]:
    sizes, is_slow = yield from measure(outputs, request.binary_outputs)
    if not is_slow and sum(sizes.values()) <= _tensors.PART_BYTES:
        parts = list(header_parts(model, request.id, outputs, sizes))
        length = sum(map(len, parts))
        for name in sizes:
            parts += _tensors.to_bytes(outputs[name])
        body = b"".join(parts)
        return InferResponse(body, len(body), length if sizes else None)
    header = gathered(header_parts(model, request.id, outputs, sizes))
    if not sizes:
        return InferResponse(header, None, None, is_slow)
    # Its length is sent first. Encoding it twice spares keeping it, at many times a tensor's size.
    length = yield from total_length(header_parts(model, request.id, outputs, sizes), is_slow)
    whole = itertools.chain(header, *(_tensors.to_bytes(outputs[name]) for name in sizes))
    return InferResponse(whole, length + sum(sizes.values()), length, is_slow)


def measure(outputs: Arrays, binary: tuple[str, ...]) -> Steps[tuple[dict[str, int], bool]]:
    """The bytes of each binary output, and whether the answer is slow to encode."""
    sizes, slow_elements = {}, 0
    for name, array in outputs.items():
        is_text = array.dtype.kind == "O"
        if is_text or name not in binary:
            slow_elements += array.size
        is_slow = slow_elements > FEW_ELEMENTS
        if name in binary and is_text:
            sizes[name] = yield from total_length(_tensors.to_bytes(array), is_slow)
        elif name in binary:
            sizes[name] = array.nbytes
        elif is_text:
            yield from check_unicode(name, array, is_slow)
    return sizes, slow_elements > FEW_ELEMENTS


def header_parts(
    model: str, request_id: str | None, outputs: Arrays, binary_sizes: dict[str, int]
) -> Iterator[bytes]:
    text = f'{{"model_name":{quoted(model)},"model_version":"{VERSION}",'
    if request_id:
        text += f'"id":{quoted(request_id)},'
    text += '"outputs":['
    for index, (name, array) in enumerate(outputs.items()):
        text += ("," if index else "") + start_of_output(name, array.dtype, array.shape)
        if name in binary_sizes:
            text += f'"parameters":{{"binary_data_size":{binary_sizes[name]}}}}}'
        else:
            yield f'{text}"data":['.encode()
            yield from _tensors.to_json(array)
            text = "]}"
    yield f"{text}]}}".encode()


@functools.lru_cache(2**10)
def start_of_output(name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> str:
    datatype = _tensors.DATATYPES[dtype]
    return f'{{"name":{quoted(name)},"datatype":"{datatype}","shape":{list(shape)},'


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
        if not _tensors.is_unicode("".join(piece)):
            raise Error(f'output "{name}" is not UTF-8, as JSON needs: ask for it as binary_data')


def split(body: memoryview, header_length: bytes | None) -> tuple[memoryview, memoryview]:
    if header_length is None:
        return body, body[:0]
    try:
        length = int(header_length)
    except ValueError:
        length = -1
    if not 0 <= length <= len(body):
        given = f"Inference-Header-Content-Length is {header_length.decode('latin-1')!r:.40}"
        raise Error(f"{given}, but the body has {len(body)} bytes")
    return body[:length], body[length:]


def read_input(item: Input, binary: memoryview) -> Steps[tuple[NDArray[Any], memoryview]]:
    """The array, and the binary data that is left for later inputs."""
    dtype = _tensors.dtype_of(item.datatype)
    size = item.parameters.binary_data_size if item.parameters else None
    if size is None:
        if isinstance(item.data, _json.LongList):
            return (yield from _tensors.from_long_json(item.data, dtype, item.shape)), binary
        if not isinstance(item.data, list):
            raise Error(f'"data" is a list, not {item.data!r:.40}')
        return _tensors.from_json(item.data, dtype, item.shape), binary
    if item.data is not None:
        raise Error('it has both "data" and "binary_data_size"')
    if not 0 <= size <= len(binary):
        raise Error(f"binary_data_size is {size}, but {len(binary)} bytes are left in the body")
    return (yield from _tensors.from_bytes(binary[:size], dtype, item.shape)), binary[size:]


def checked(message: Any, kind: type[T]) -> T:
    """msgspec does not parse the text itself, since it refuses NaN and Infinity."""
    try:
        return msgspec.convert(message, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Error(f"the request is malformed: {error}") from None
