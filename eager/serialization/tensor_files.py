"""Named arrays as a safetensors file. Its metadata keeps what that format lacks: order, complex numbers, a checksum."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np
import safetensors
import safetensors.numpy

from oarlock.runtime.dtypes import bfloat16

from .files import VERSION, Malformed, checked_version

VERSION_KEY, _LAYOUT, _CHECKSUM = "oarlock.version", "oarlock.tensors", "oarlock.crc32"
_DTYPES = {
    "BOOL": "bool", "U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64",
    "I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64",
    "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "C64": "complex64",
}  # fmt: skip


def starts_like_one(start: bytes) -> bool:
    """From a file's first nine bytes: the length of a JSON header, and its brace."""
    return start[4:9] == b"\0\0\0\0{"


def _checksum(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> str:
    total = 0
    for key in sorted(metadata.keys() - {_CHECKSUM}):
        total = zlib.crc32(f"{key}\0{metadata[key]}\0".encode(), total)
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name}\0{array.dtype.name}{list(array.shape)}\0".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def packed(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> bytes:
    stored = {}
    for name, array in arrays.items():
        array = np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array
        if array.dtype.name not in _DTYPES.values() or name == "__metadata__":
            raise TypeError(f"a safetensors file cannot hold {name!r}, an array of {array.dtype}")
        stored[name] = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    layout = {name: "complex" if array.dtype.kind == "c" else "plain" for name, array in arrays.items()}
    metadata = {VERSION_KEY: str(VERSION), **metadata, _LAYOUT: json.dumps(layout)}
    return safetensors.numpy.save(stored, {**metadata, _CHECKSUM: _checksum(stored, metadata)})


def _metadata(content: bytes) -> dict[str, str]:
    if not starts_like_one(content):
        raise Malformed("it is cut short" if len(content) < 9 else "it is not a safetensors file")
    end = 8 + int.from_bytes(content[:8], "little")
    if end > len(content):
        raise Malformed(f"it is cut short: it has {len(content)} bytes, and its header alone needs {end}")
    metadata = parsed(content[8:end], "its header").get("__metadata__") or {}
    if type(metadata) is not dict or any(type(text) is not str for text in metadata.values()):
        raise Malformed("its metadata is damaged")
    return metadata


def read_metadata(stream: BinaryIO) -> dict[str, str]:
    """Reads only the header."""
    start = stream.read(9)
    return _metadata(start + stream.read(int.from_bytes(start[:4], "little")))


def parsed(text: str | bytes, what: str) -> dict[str, object]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"{what} is damaged: {error}") from None
    if type(document) is not dict:
        raise Malformed(f"{what} is not a JSON object")
    return document


def unpacked(content: bytes) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    metadata = _metadata(content)
    is_ours = not metadata.keys().isdisjoint((VERSION_KEY, _LAYOUT, _CHECKSUM))
    if is_ours:
        checked_version(metadata.get(VERSION_KEY, ""), VERSION)
    try:
        entries = sorted(safetensors.deserialize(content), key=lambda entry: entry[0])
    except safetensors.SafetensorError as error:
        raise Malformed(f"it is cut short or damaged: {error}") from None
    arrays = {name: _array(name, **entry) for name, entry in entries}
    if not is_ours:
        return _with_plain_bools(arrays), metadata
    layout = parsed(metadata.get(_LAYOUT, ""), "its list of tensors")
    if metadata.get(_CHECKSUM) != _checksum(arrays, metadata) or layout.keys() != arrays.keys():
        raise Malformed(
            f"it is damaged: its content does not have the checksum in its metadata, {_CHECKSUM!r}"
        )
    arrays = {
        name: _joined(name, arrays[name]) if form == "complex" else arrays[name]
        for name, form in layout.items()
    }
    return _with_plain_bools(arrays), metadata


def _with_plain_bools(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: np.asarray(x.view(np.uint8) != 0) if x.dtype == bool else x for name, x in arrays.items()}


def _array(name: str, dtype: str, shape: list[int], data: bytes) -> np.ndarray:
    if dtype not in _DTYPES:
        raise Malformed(f"{name!r} has the dtype {dtype}, which oarlock lacks")
    try:
        return (
            np.frombuffer(data, bfloat16.numpy if dtype == "BF16" else _DTYPES[dtype]).reshape(shape).copy()
        )
    except ValueError:
        raise Malformed(f"{name!r} has the shape {shape}, which no array can have") from None


def _joined(name: str, pairs: np.ndarray) -> np.ndarray:
    if pairs.shape[-1:] != (2,) or pairs.dtype not in (np.float32, np.float64):
        raise Malformed(f"{name!r} does not hold the parts of complex numbers")
    return pairs.view(f"c{2 * pairs.itemsize}").reshape(pairs.shape[:-1])
