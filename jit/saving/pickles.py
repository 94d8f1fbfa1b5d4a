"""Pickles as data. `load` interprets the opcodes itself, so it imports nothing and calls nothing that a file names.

Python's own unpickler cannot be made safe by `find_class` alone: the state of a NumPy dtype can turn bytes into
pointers, and a deeply nested key overflows the C stack.
"""

from __future__ import annotations

import io
import math
import pickle
import pickletools
import re
import zlib
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from .files import Malformed, checked_version

# Our files end by pushing and dropping this text and a checksum, which other readers pass over.
_SEAL, _VERSION = "oarlock-pickle-", 1
_PARTNER = (
    "oarlock-partner:"  # before that, in the same way: the checksum of a file that belongs with this one
)
_ENDING = re.compile(rf"(?:{_PARTNER}(\w{{8}})0.{{5}})?{_SEAL}\d+:(\w{{8}})0\.\Z".encode(), re.DOTALL)
_CHUNK = 1 << 26
_MOST_KEY_PARTS = 64
_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic)
_DTYPE_CODE = re.compile(r"[biufcSU]\d{1,6}")


class _Sealing:
    """Passes on what a pickler writes, except the last byte."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream, self.checksum, self.held = stream, 0, b""

    def write(self, data: Any) -> None:
        if view := memoryview(data).cast("B"):
            for part in (self.held, view[:-1]):
                self.stream.write(part)
                self.checksum = zlib.crc32(part, self.checksum)
            self.held = bytes(view[-1:])


def _dropped(text: str) -> bytes:
    return pickle.BINUNICODE + len(text).to_bytes(4, "little") + text.encode() + pickle.POP


def dump(obj: Any, stream: BinaryIO, protocol: int, partner: str | None = None) -> str:
    """Gives the checksum. `partner` is that of another file."""
    sealing = _Sealing(stream)
    pickle.Pickler(sealing, protocol).dump(obj)
    filler = pickle.NONE + pickle.POP  # its first byte takes the place of STOP in the last frame
    filler += _dropped(_PARTNER + partner) if partner else b""
    checksum = f"{zlib.crc32(filler, sealing.checksum):08x}"
    stream.write(filler + _dropped(f"{_SEAL}{_VERSION}:{checksum}") + pickle.STOP)
    return checksum


def checksums(stream: BinaryIO) -> tuple[bytes | None, bytes | None]:
    """Those that a file ends with: its partner's and its own."""
    stream.seek(max(stream.seek(0, io.SEEK_END) - 100, 0))
    found = _ENDING.search(stream.read())
    return (found[1], found[2]) if found else (None, None)


class _Source:
    """Reads no more than there is, whatever length a file claims."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream, self.checksum = stream, 0

    def _counted(self, data: bytes) -> bytes:
        self.checksum = zlib.crc32(data, self.checksum)
        return data

    def read(self, size: int) -> bytes:
        if size <= _CHUNK:
            data = self.stream.read(size)
        else:
            gathered = io.BytesIO()
            while (missing := size - gathered.tell()) and gathered.write(
                self.stream.read(min(missing, _CHUNK))
            ):
                pass
            data = gathered.getvalue()
        if len(data) < size:
            raise Malformed("it is cut short, or is not a checkpoint")
        return self._counted(data)

    def readline(self) -> bytes:
        return self._counted(self.stream.readline(4096))


@dataclass(frozen=True)
class _Named:
    """A callable that a pickle has named, with what it means here."""

    name: str
    meaning: Callable[..., Any] | None


class _Unbuilt:
    """An array or a dtype that waits for its state. `places` are where the memo holds it."""

    def __init__(self, build: Callable[..., Any]) -> None:
        self.build = build
        self.places: list[int] = []


def _expect(holds: bool, what: str) -> None:
    if not holds:
        raise Malformed(f"it is damaged: {what}")


def _dtype(code: Any, *_: Any) -> _Unbuilt:
    _expect(type(code) is str, "a dtype has no name")
    if not _DTYPE_CODE.fullmatch(code):
        raise Malformed(f"it holds an array of the dtype {code!r}; only numbers and text are loaded")

    def build(version: Any, order: Any, *_: Any) -> np.dtype:
        _expect(type(order) is str and order in ("<", ">", "|", "="), "a dtype has no byte order")
        return np.dtype(order + code)

    return _Unbuilt(build)


def _from_buffer(data: Any, dtype: Any, shape: Any, order: Any) -> np.ndarray:
    _expect(isinstance(dtype, np.dtype) and type(data) is bytes, "an array has no dtype or no data")
    _expect(type(shape) is tuple and len(shape) <= 64, "an array has no shape")
    _expect(all(type(size) is int and 0 <= size < 1 << 63 for size in shape), "an array has no shape")
    _expect(math.prod(shape) * dtype.itemsize == len(data), "an array's data does not fit its shape")
    array = np.frombuffer(data, dtype) if data else np.empty(0, dtype)
    if dtype.kind == "U":
        _expect(not (array.view(f"{dtype.byteorder}u4") > 0x10FFFF).any(), "an array's text is not Unicode")
    array = array.view(np.uint8) != 0 if dtype.kind == "b" else array
    return array.reshape(shape, order="F" if order == "F" else "C").astype(dtype.newbyteorder("="), order="C")


def _array(*_: Any) -> _Unbuilt:
    return _Unbuilt(
        lambda version, shape, dtype, fortran, data: _from_buffer(
            data, dtype, shape, "F" if fortran is True else "C"
        )
    )


def _key(item: Any) -> Any:
    """Hashing recurses without a limit, so a key's size is counted first."""
    pending = [item]
    for part in pending:
        if type(part) in (tuple, frozenset):
            pending += part
        else:
            _expect(isinstance(part, _PLAIN), f"a {type(part).__name__} is used as a key")
        _expect(len(pending) <= _MOST_KEY_PARTS, f"a key has more than {_MOST_KEY_PARTS} parts")
    return item


def _items(items: Any) -> Any:
    _expect(type(items) in (list, tuple), "a container is made from something other than a list")
    return items


def _latin(text: Any, encoding: Any) -> bytes:
    _expect(type(text) is str and type(encoding) is str and encoding == "latin1", "bytes are not in Latin-1")
    return text.encode("latin1")


def _complex(real: Any, imag: Any) -> complex:
    _expect(type(real) is float and type(imag) is float, "a complex number is not made of two floats")
    return complex(real, imag)


def _variable(name: Any, variables: Any) -> np.ndarray:
    """Paddle pickles a static program's tensor as `eval("data", {"data": array})`."""
    is_paddles = type(name) is str and name == "data" and type(variables) is dict
    if not (is_paddles and type(variables.get("data")) is np.ndarray):
        raise _refused("builtins.eval")
    return variables["data"]


def _refused(name: str) -> Malformed:
    return Malformed(f"it names `{name}`, and a checkpoint may hold only arrays and plain containers")


_MEANINGS: dict[str, Callable[..., Any] | None] = {
    "numpy.ndarray": None,
    "numpy.dtype": _dtype,
    "numpy._core.multiarray._reconstruct": _array,
    "numpy._core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, (), "C")[()],
    "numpy._core.numeric._frombuffer": _from_buffer,
    "collections.OrderedDict": lambda pairs=(): OrderedDict(
        (_key(k), v) for k, v in map(_items, _items(pairs))
    ),
    "builtins.tuple": lambda items: tuple(_items(items)),
    "builtins.set": lambda items=(): set(map(_key, _items(items))),
    "builtins.frozenset": lambda items=(): frozenset(map(_key, _items(items))),
    "builtins.complex": _complex,
    "builtins.bytes": lambda: b"",
    "builtins.eval": _variable,
    "_codecs.encode": _latin,
}
_LITERALS = frozenset(
    """INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT UNICODE SHORT_BINUNICODE BINUNICODE BINUNICODE8
    SHORT_BINSTRING BINSTRING SHORT_BINBYTES BINBYTES BINBYTES8 NONE""".split()
)
_FRESH: dict[str, Callable[[], Any]] = {
    "NEWTRUE": lambda: True,
    "NEWFALSE": bool,
    "EMPTY_LIST": list,
    "EMPTY_DICT": dict,
    "EMPTY_TUPLE": tuple,
    "EMPTY_SET": set,
}


def _named(module: Any, name: Any) -> _Named:
    _expect(type(module) is str and type(name) is str, "a name is not text")
    full = f"{module}.{name}".replace("__builtin__.", "builtins.").replace("numpy.core.", "numpy._core.")
    if full not in _MEANINGS:
        raise _refused(f"{module}.{name}")
    return _Named(full, _MEANINGS[full])


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.marked: list[list[Any]] = []
        self.memo: dict[int, Any] = {}

    def since_mark(self) -> list[Any]:
        items, self.stack = self.stack, self.marked.pop()
        return items

    def last(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def top(self, kind: type) -> Any:
        _expect(
            isinstance(self.stack[-1], kind), f"items are added to something that is not a {kind.__name__}"
        )
        return self.stack[-1]

    def step(self, opcode: str, arg: Any) -> None:
        if opcode in _LITERALS:
            self.stack.append(arg)
        elif opcode in _FRESH:
            self.stack.append(_FRESH[opcode]())
        elif opcode in ("MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT"):
            place = len(self.memo) if arg is None else arg
            self.memo[place] = self.stack[-1]
            if type(self.stack[-1]) is _Unbuilt:
                self.stack[-1].places.append(place)
        elif opcode == "MARK":
            self.marked.append(self.stack)
            self.stack = []
        elif opcode == "POP":
            self.stack.pop()
        elif opcode in ("APPEND", "APPENDS"):
            items = self.last(1) if opcode == "APPEND" else self.since_mark()
            self.top(list).extend(items)
        elif opcode in ("SETITEM", "SETITEMS"):
            items = self.last(2) if opcode == "SETITEM" else self.since_mark()
            self.top(dict).update(zip(map(_key, items[::2]), items[1::2], strict=True))
        elif opcode == "ADDITEMS":
            items = self.since_mark()
            self.top(set).update(map(_key, items))
        elif opcode not in ("PROTO", "FRAME"):
            made = self.made_by(opcode, arg)
            self.stack.append(made)

    def made_by(self, opcode: str, arg: Any) -> Any:
        match opcode:
            case "GET" | "BINGET" | "LONG_BINGET":
                return self.memo[arg]
            case "BYTEARRAY8":
                return bytes(arg)
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self.last(int(opcode[-1])))
            case "TUPLE":
                return tuple(self.since_mark())
            case "LIST":
                return self.since_mark()
            case "DICT":
                items = self.since_mark()
                return dict(zip(map(_key, items[::2]), items[1::2], strict=True))
            case "FROZENSET":
                return frozenset(map(_key, self.since_mark()))
            case "GLOBAL":
                return _named(*arg.split(" ", 1))
            case "STACK_GLOBAL":
                return _named(*self.last(2))
            case "INST":
                raise _refused(arg.replace(" ", "."))
            case "REDUCE":
                function, args = self.last(2)
                _expect(type(function) is _Named and type(args) is tuple, "a call has no function")
                if function.meaning is None:
                    raise _refused(function.name)
                return function.meaning(*args)
            case "BUILD":
                unbuilt, state = self.last(2)
                if type(unbuilt) is OrderedDict:  # attributes, such as the `_metadata` of a state dict
                    return unbuilt
                _expect(type(unbuilt) is _Unbuilt and type(state) is tuple, "a state has no owner")
                built = unbuilt.build(*state)
                self.memo.update(dict.fromkeys(unbuilt.places, built))
                return built
        raise Malformed(f"it is damaged or holds an object: a checkpoint has no use for the opcode {opcode}")


def load(stream: BinaryIO) -> Any:
    """The next pickle in `stream`. Each of its leaves must still be shown to `unfinished`."""
    machine, source, before = _Machine(), _Source(stream), 0
    previous: Any = None
    try:
        for opcode, arg, _ in pickletools.genops(source):  # type: ignore[arg-type]
            if opcode.name == "STOP":
                break
            if opcode.name == "POP" and previous and type(previous[0]) is str:
                _check_seal(*previous)
            machine.step(opcode.name, arg)
            previous, before = (arg, before), source.checksum
    except (ValueError, TypeError, LookupError, OverflowError, DeprecationWarning) as error:
        raise Malformed(f"it is damaged, or is not a checkpoint ({type(error).__name__}: {error})") from None
    _expect(len(machine.stack) == 1 and not machine.marked, "it does not hold exactly one object")
    return machine.stack[0]


def _check_seal(text: str, checksum: int) -> None:
    if text.startswith(_SEAL):
        version, _, expected = text.removeprefix(_SEAL).partition(":")
        checked_version(version, _VERSION)
        _expect(
            expected == f"{checksum:08x}", "its content does not have the checksum that it was saved with"
        )


def is_data(leaf: Any) -> bool:
    """Whether `load` gives such a value, apart from lists, tuples and dicts."""
    if isinstance(leaf, np.ndarray | np.generic | np.dtype):
        dtype = leaf if isinstance(leaf, np.dtype) else leaf.dtype
        return dtype.kind in "biufcSU" and (type(leaf) is np.ndarray or not isinstance(leaf, np.ndarray))
    return all(map(is_data, leaf)) if type(leaf) in (set, frozenset, tuple) else type(leaf) in _PLAIN


def unfinished(leaf: Any) -> Malformed | None:
    if type(leaf) is _Named:
        return _refused(leaf.name)
    return Malformed("it is damaged: an array has no content") if type(leaf) is _Unbuilt else None
