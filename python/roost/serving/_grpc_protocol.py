"""The gRPC messages of an inference.

protobuf gets only short pieces of them. Given a whole one, it would hold the GIL for as long as
that takes, copy each tensor twice, and make up to fifty bytes of objects for each byte.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from roost import _wire
from roost._errors import Error
from roost.serving import _protocol, _tensors
from roost.serving._grpc_schema import MESSAGES
from roost.serving._json import MOST_BYTES_BESIDE_DATA, SHORT_BYTES
from roost.serving._protocol import MOST_AXES, VERSION, Arrays, InferRequest, InferResponse
from roost.serving._turns import STEP_ELEMENTS, Steps

# The numbers of fields: of a request, of an input, of a response, and of a stream's response.
INPUTS, RAW_INPUT_CONTENTS, CONTENTS, RAW_OUTPUT_CONTENTS, INFER_RESPONSE = 5, 7, 5, 6, 2
MOST_FIELDS = 2**14
MOST_MESSAGE_BYTES = 2**31 - 1
# Where an input's elements are, if they are not raw. Floats of 16 bits have to be raw.
CONTENTS_FIELDS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint_contents"),
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}
FLOAT_CONTENTS, BYTES_CONTENTS = (6, 7), 8


class Outline(NamedTuple):
    """A request, with its tensors' elements still encoded."""

    header: Any
    raw: list[memoryview]
    contents: list[list[memoryview]]  # For each input. protobuf joins a field that is repeated.
    is_long: bool


def parsed(kind: str, data: bytes | bytearray | memoryview) -> Any:
    try:
        return MESSAGES[kind].FromString(bytes(data))
    except (DecodeError, UnicodeError) as error:
        raise Error(f"the message is not protobuf: {error}") from None


def read_outline(message: memoryview) -> Steps[Outline]:
    if is_long := len(message) > SHORT_BYTES:
        yield
    counter = itertools.count(1)

    def without(number: int, owner: memoryview, taken: list[memoryview]) -> Iterator[_wire.Field]:
        for field in _wire.fields(owner):
            if next(counter) > MOST_FIELDS:
                raise Error(f"the request has over {MOST_FIELDS} fields beside its inputs' data")
            if field.number == number and field.wire_type == _wire.DELIMITED:
                taken.append(field.value)
            else:
                yield field

    raw: list[memoryview] = []
    contents: list[list[memoryview]] = []
    header: list[bytes | memoryview] = []
    for field in without(RAW_INPUT_CONTENTS, message, raw):
        if field.number == INPUTS and field.wire_type == _wire.DELIMITED:
            contents.append([])
            rest = [each.whole for each in without(CONTENTS, field.value, contents[-1])]
            header += [_wire.head(INPUTS, sum(map(len, rest))), *rest]
        else:
            header.append(field.whole)
    if sum(map(len, header)) > MOST_BYTES_BESIDE_DATA:
        raise Error(f"the request has over {MOST_BYTES_BESIDE_DATA} bytes beside its inputs' data")
    return Outline(parsed("InferRequest", b"".join(header)), raw, contents, is_long)


def read_request(outline: Outline, all_outputs: tuple[str, ...]) -> Steps[InferRequest]:
    header, raw, contents, is_long = outline
    if raw and any(map(any, contents)):
        raise Error("it has both contents and raw_input_contents")
    if raw and len(raw) != len(contents):
        raise Error(f"it has {len(contents)} inputs, but {len(raw)} raw_input_contents")
    feed: Arrays = {}
    for index, item in enumerate(header.inputs):
        if item.name in feed:
            raise Error(f'input "{item.name}" is given twice')
        try:
            check_parameters(item)
            dtype, shape = _tensors.dtype_of(item.datatype), item.shape[: MOST_AXES + 1]
            if len(shape) > MOST_AXES or min(shape, default=0) < 0:
                raise Error(f"a shape is up to {MOST_AXES} sizes of 0 or more, not {shape!r:.80}")
            if is_long and dtype.kind == "O":
                yield
            if raw:
                feed[item.name] = yield from _tensors.from_bytes(raw[index], dtype, shape)
            else:
                feed[item.name] = yield from read_contents(contents[index], dtype, shape, is_long)
        except Error as error:
            raise Error(f'input "{item.name}": {error}') from None
    for item in header.outputs:
        check_parameters(item)
    outputs = _protocol.chosen_outputs((item.name for item in header.outputs), all_outputs)
    return InferRequest.of(header.id, feed, outputs, outputs)


def check_parameters(owner: Any) -> None:
    for parameter in owner.parameters:
        if parameter.key in _protocol.UNSUPPORTED_PARAMETERS:
            raise Error(f'the parameter "{parameter.key}" is not supported')


def read_contents(
    contents: list[memoryview], dtype: np.dtype[Any], shape: list[int], is_long: bool
) -> Steps[NDArray[Any]]:
    datatype = _tensors.DATATYPES[dtype]
    if datatype not in CONTENTS_FIELDS:
        raise Error(f"{datatype} data has to be in raw_input_contents")
    needed, size = math.prod(shape), sum(map(len, contents))
    array, filled = np.empty(min(needed, size), dtype), 0  # No element takes less than a byte.
    for piece in itertools.chain.from_iterable(map(pieces, contents)):
        if is_long:
            yield
        for field, repeated in parsed("Contents", piece).ListFields():
            if field.name != CONTENTS_FIELDS[datatype]:
                raise Error(f"{datatype} data is in {CONTENTS_FIELDS[datatype]}, not {field.name}")
            values = repeated[:]
            if filled + len(values) > needed:
                raise Error(f"shape {shape} takes {needed} elements, but more were sent")
            _tensors.check_range(values, dtype)
            array[filled : filled + len(values)] = values
            filled += len(values)
    return _tensors.shaped(array[:filled], shape)


def pieces(contents: memoryview) -> Iterator[bytes | memoryview]:
    """Short messages whose elements, in their order, are those of a long one."""
    start = end = 0
    for field in _wire.fields(contents):
        if len(field.value) > STEP_ELEMENTS and field.number < BYTES_CONTENTS:
            yield contents[start:end]
            yield from packed_pieces(field)
            start = end + len(field.whole)
        end += len(field.whole)
        if end - start > STEP_ELEMENTS:
            yield contents[start:end]
            start = end
    yield contents[start:end]


def packed_pieces(field: _wire.Field) -> Iterator[bytes]:
    rest = field.value
    while rest:
        length = min(len(rest), STEP_ELEMENTS)
        if field.number not in FLOAT_CONTENTS:
            length = _wire.read_varint(rest, length - 1)[1]
        yield _wire.head(field.number, length) + rest[:length]
        rest = rest[length:]


def write_response(
    model: str, request: InferRequest, outputs: Arrays, *, in_stream: bool
) -> Steps[InferResponse]:
    sizes, is_slow = yield from _protocol.measure(outputs, request.outputs)
    header = MESSAGES["InferResponse"](name=model, version=VERSION, id=request.id)
    for name, array in outputs.items():
        header.outputs.add(name=name, datatype=_tensors.DATATYPES[array.dtype], shape=array.shape)
    start = header.SerializeToString()
    heads = [_wire.head(RAW_OUTPUT_CONTENTS, size) for size in sizes.values()]
    rest = sum(map(len, heads)) + sum(sizes.values())
    if in_stream:
        start = _wire.head(INFER_RESPONSE, len(start) + rest) + start
    if (length := len(start) + rest) > MOST_MESSAGE_BYTES:
        raise Error(f"the answer has {length} bytes, but protobuf takes {MOST_MESSAGE_BYTES}")

    def parts() -> Iterator[bytes]:
        yield prefix(length) + start
        for head, array in zip(heads, outputs.values(), strict=True):
            yield head
            yield from _tensors.to_bytes(array)

    is_short = not is_slow and length <= _tensors.PART_BYTES
    return InferResponse(b"".join(parts()) if is_short else parts(), None, None, is_slow)


def whole_answer(message: Any) -> InferResponse:
    data = message.SerializeToString()
    return InferResponse(prefix(len(data)) + data, None)


def prefix(length: int) -> bytes:
    """What stands before each message: a zero, for no compression, and the length."""
    return length.to_bytes(5, "big")
