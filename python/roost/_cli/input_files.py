"""Reads what --input names, and gives it the dtypes that the model declares."""

import json
import os
import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

import roost
from roost import _core
from roost._arrays import numpy_dtype
from roost._cli import progress

Declared = Mapping[str, roost.ValueInfo]
_FORMS = "[NAME=]FILE.npy, [NAME=]FILE.pb, FILE.npz, [NAME=]FILE.json or a folder of input_N.pb"
_FAULTS = (ValueError, TypeError, OverflowError, RecursionError)
_NPY_MAGIC = b"\x93NUMPY"


def read(argument: str, declared: Declared, flag: str) -> dict[str, Any]:
    """Arrays by name, or lists of them for sequences. `flag` is the option that gave the file."""
    try:
        name, path = _split(argument, declared)
        found = _read_values(path, name, declared)
        return {key: _fit(value, declared.get(key)) for key, value in found.items()}
    except (*_FAULTS, OSError, roost.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise roost.Error(f"cannot read {flag} {argument}: {cause}") from None


def paths(argument: str, declared: Declared) -> list[Path]:
    """The files that `read` opens."""
    path = _split(argument, declared)[1]
    return _tensor_files(path) if path.is_dir() else [path]


def _tensor_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("input_*.pb"))


def _split(argument: str, declared: Declared) -> tuple[str | None, Path]:
    """Both a name and a path may hold "=". The shell leaves a "~" after one as it is."""
    known = [name for name in declared if argument.startswith(f"{name}=")]
    if not known and ("=" not in argument or os.path.exists(argument)):
        return None, Path(argument)
    name = max(known, key=len, default=argument.partition("=")[0])
    return name, Path(os.path.expanduser(argument[len(name) + 1 :]))


def _read_values(path: Path, name: str | None, declared: Declared) -> dict[str, Any]:
    suffix = path.suffix.lower()
    if path.is_dir() and name is None:
        return _read_test_data(path, declared)
    if suffix == ".pb":
        own_name, array = _read_tensor(path)
        return {name or (own_name if own_name in declared else _only_input(declared)): array}
    if suffix in (".npy", ".npz"):
        content = _read_numpy(path)
    elif suffix == ".json":
        content = _read_json(path)
    else:
        raise ValueError(f"give {_FORMS}")

    if not isinstance(content, dict):
        return {name or _only_input(declared): content}
    if not content:
        raise ValueError("it holds no input")
    if name is None:
        return _by_position(content, r"arr_(\d+)", declared)
    if name not in content and len(content) > 1:
        raise ValueError(f'it holds {list(content)}, and none of them is "{name}"')
    return {name: content.get(name, next(iter(content.values())))}


def _read_numpy(path: Path) -> NDArray[Any] | dict[str, NDArray[Any]]:
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About the spelling of a header.
        head = file.read(len(_NPY_MAGIC))
        if not head.startswith((_NPY_MAGIC, b"PK")):
            raise ValueError("it was not written by numpy.save or numpy.savez")
        file.seek(0)
        try:
            return _read_array(file) if head == _NPY_MAGIC else _read_archive(file)
        except Exception as error:  # The parser and each decompressor have errors of their own.
            if "'<f1'" in str(error):
                raise ValueError("numpy cannot read float8_e5m2 back: save it as float32") from None
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise ValueError(f"it is damaged, or holds no plain array: {cause:.200}") from None


def _read_archive(file: IO[bytes]) -> dict[str, NDArray[Any]]:
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            with archive.open(entry) as member:
                arrays[entry.filename.removesuffix(".npy")] = _read_array(member)
    return arrays


def _read_array(file: IO[bytes]) -> NDArray[Any]:
    array: NDArray[Any] = np.lib.format.read_array(file)
    # A damaged shape leaves bytes over, and a zip member's checksum is compared only at its end.
    if file.read(1):
        raise ValueError(f"more bytes follow its array of shape {list(array.shape)}")
    return array


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON: {error}") from None


def _read_tensor(path: Path) -> tuple[str, NDArray[Any]]:
    name, tensor = _core.read_tensor_file(os.fsencode(path))
    return name, np.array(tensor)


def _read_test_data(folder: Path, declared: Declared) -> dict[str, Any]:
    """As in ONNX's test_data_set_N folders, where a tensor need not have a name."""
    tensors = {path.stem: _read_tensor(path) for path in _tensor_files(folder)}
    if not tensors:
        raise ValueError("the folder holds no input_0.pb")
    if {name for name, _ in tensors.values()} <= declared.keys():
        return dict(tensors.values())
    arrays = {stem: array for stem, (_, array) in tensors.items()}
    return _by_position(arrays, r"input_(\d+)", declared)


def _by_position(values: dict[str, Any], pattern: str, declared: Declared) -> dict[str, Any]:
    """Keys that only count, as numpy.savez makes them up, follow the order of the inputs."""
    names = list(declared)

    def name_of(key: str) -> str:
        number = None if key in declared else re.fullmatch(pattern, key)
        return names[int(number[1])] if number and int(number[1]) < len(names) else key

    return {name_of(key): value for key, value in values.items()}


def _only_input(declared: Declared) -> str:
    if len(declared) != 1:
        raise ValueError(f"give it as NAME=FILE, where NAME is one of {list(declared)}")
    return next(iter(declared))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f'it gives "{name}" twice')
    return dict(pairs)


def _fit(value: Any, info: roost.ValueInfo | None) -> Any:
    if info is None:  # It overrides an initializer, or the Session will refuse its name.
        return np.asarray(value)
    if value is None and info.optional:
        return None
    try:
        if info.key_dtype is not None:
            return value if info.key_dtype.hasobject else _with_integer_keys(value)
        if info.sequence:
            return [_convert(element, info) for element in value]
        return _convert(value, info)
    except ValueError as error:
        raise ValueError(f'input "{info.name}": {error}') from None


def _with_integer_keys(maps: Any) -> Any:
    """JSON has only strings for keys."""
    if isinstance(maps, list):
        return [_with_integer_keys(each) for each in maps]
    return {int(key): value for key, value in maps.items()} if isinstance(maps, dict) else maps


def _unnamed_dtype(stored: np.dtype[Any], info: roost.ValueInfo) -> np.dtype[Any]:
    """A .npy file gives only the size of the types that ml_dtypes adds to numpy."""
    if stored.names:
        raise ValueError(f"it takes {info.dtype}, but holds records of {list(stored.names)}")
    if stored.itemsize == 2:  # No other has this size.
        if info.dtype.name != "bfloat16":
            progress.note(f'input "{info.name}" has 2-byte elements of no type, read as bfloat16')
        return numpy_dtype("bfloat16")
    if stored.itemsize == 1 and info.dtype.name == "float8_e4m3fn":
        return info.dtype
    raise ValueError(
        f"it takes {info.dtype}, but holds {stored.itemsize}-byte elements whose type the file "
        "does not name, as numpy saves float8 and int4: convert them to float32 before saving"
    )


def _convert(value: Any, info: roost.ValueInfo) -> NDArray[Any]:
    """People save numpy's default types, and JSON has none. Only floats may lose anything."""
    array, dtype = np.asarray(value), info.dtype
    if dtype.kind == "O":
        if array.size and array.dtype.kind not in "USO":
            raise ValueError(f"it takes strings, not {array.dtype}")
        return array.astype(str).astype(object) if array.dtype.kind == "U" else array.astype(object)
    if array.dtype.type is np.void:
        array = array.view(_unnamed_dtype(array.dtype, info))
    if not np.can_cast(array.dtype, np.longdouble):
        odd = next((x for x in array.ravel().tolist() if not isinstance(x, int | float)), value)
        raise ValueError(f"it takes {dtype}, but holds {odd!r:.40}")
    if array.dtype.kind == "V" and array.dtype != dtype:
        array = array.astype(
            np.float32
        )  # It holds all such types, which do not all cast to others.
    if dtype.kind in "iu" and isinstance(value, list):
        array = np.asarray(value, np.longdouble)  # numpy's guess of float64 would round 2**63 + 1.
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
    changed = (converted != array) & (array == array)
    lost = changed if dtype.kind in "iub" else changed & ~np.isfinite(converted)
    if lost.any():
        raise ValueError(f"it takes {dtype}, which cannot hold {array[lost][0]}")
    if changed.any() and isinstance(value, np.ndarray):
        progress.note(f'input "{info.name}" was rounded from {array.dtype} to {dtype}')
    return converted
