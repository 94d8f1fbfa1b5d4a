"""Pickles as data. `load` interprets the opcodes itself, so it imports nothing and calls nothing that a file names.

Python's own unpickler cannot be made safe by `find_class` alone: the state of a NumPy dtype can turn bytes into
pointers, and a deeply nested key overflows the C stack.
"""

from __future__ import annotations

import io
import pickle
import pickletools
import pkgutil
import re
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any, BinaryIO, TypeGuard

import numpy as np

from oarlock.runtime.dtypes import DType

from ..tensor import Tensor
from . import rebuilding
from .files import Malformed, checked_version
from .placeholder import Placeholder
from .rebuilding import expect, key

# Our files end by pushing and dropping this text and a checksum, which other readers pass over.
_SEAL, _VERSION = "oarlock-pickle-", 1
# Before that, and in the same way, may come the checksum of a file that belongs with this one.
_PARTNER = "oarlock-partner:"
_ENDING = re.compile(rf"(?:{_PARTNER}(\w{{8}})0.{{5}})?{_SEAL}\d+:(\w{{8}})0\.\Z".encode(), re.DOTALL)
_CHUNK = 1 << 26
_PLACEHOLDER = f"{Placeholder.__module__}.Placeholder"
_TENSOR = "oarlock.eager.methods.ownership._rebuild"  # how `pickle` itself writes a tensor

MakeTensor = Callable[[np.ndarray, str | None], object]


class _Sealing:
    """Passes on what a pickler writes, except the last byte."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream, self.checksum, self.held = stream, 0, b""

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        if view := memoryview(data).cast("B"):
            for part in (self.held, view[:-1]):
                self.stream.write(part)
                self.checksum = zlib.crc32(part, self.checksum)
            self.held = bytes(view[-1:])


def as_paddle_stores(array: np.ndarray) -> np.ndarray:
    return array.view(np.uint16) if array.dtype.name == "bfloat16" else array


def stored_array(x: Tensor) -> np.ndarray:
    return as_paddle_stores(x._array("save") if x.block is None else np.array(x.get_value()))


def is_named_array(item: object) -> TypeGuard[tuple[str, np.ndarray]]:
    return type(item) is tuple and len(item) == 2 and type(item[0]) is str and type(item[1]) is np.ndarray


class _Pickler(pickle.Pickler):
    """Writes a dtype, and a tensor inside an object, so that Paddle reads them without oarlock."""

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, Tensor):
            return tuple, ((obj.name, stored_array(obj)),)
        if isinstance(obj, DType):
            return pkgutil.resolve_name, (f"paddle:{obj.label}",)
        return NotImplemented


def _dropped(text: str) -> bytes:
    return pickle.BINUNICODE + len(text).to_bytes(4, "little") + text.encode() + pickle.POP


def dump(obj: object, stream: BinaryIO, protocol: int, partner: str | None = None) -> str:
    """Gives the checksum. `partner` is that of another file."""
    sealing = _Sealing(stream)
    _Pickler(sealing, protocol).dump(obj)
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


class _BoundedStream:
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
            while missing := size - gathered.tell():
                chunk = self.stream.read(min(missing, _CHUNK))
                if not chunk:
                    break
                gathered.write(chunk)
            data = gathered.getvalue()
        if len(data) < size:
            raise Malformed("it is cut short, or is not a checkpoint")
        return self._counted(data)

    def readline(self) -> bytes:
        return self._counted(self.stream.readline(4096))


_LITERALS = frozenset(
    """INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT UNICODE SHORT_BINUNICODE BINUNICODE BINUNICODE8
    STRING SHORT_BINSTRING BINSTRING SHORT_BINBYTES BINBYTES BINBYTES8 NONE""".split()
)
_FRESH: dict[str, Callable[[], object]] = {
    "NEWTRUE": lambda: True,
    "NEWFALSE": bool,
    "EMPTY_LIST": list,
    "EMPTY_DICT": dict,
    "EMPTY_TUPLE": tuple,
    "EMPTY_SET": set,
}


class _Machine:
    """Whatever a pickle names or makes is a `Placeholder` until `rebuilding` has a meaning for it."""

    def __init__(self, make_tensor: MakeTensor) -> None:
        self.make_tensor = make_tensor
        self.stack: list[Any] = []
        self.marked: list[list[object]] = []
        self.memo: dict[int, object] = {}
        # The placeholders that nothing has used up, with the places where the memo holds each.
        self.left: dict[Placeholder, list[int]] = {}

    def since_mark(self) -> list[object]:
        items, self.stack = self.stack, self.marked.pop()
        return items

    def last(self, count: int) -> list[object]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def placeholder(self, name: str, args: tuple[object, ...] | None = None) -> Placeholder:
        self.left[made := Placeholder(name, args)] = []
        return made

    def replace_top(self, built: object) -> None:
        self.memo.update(dict.fromkeys(self.left.pop(self.stack[-1], ()), built))
        self.stack[-1] = built

    def container(self, kind: type, *others: type) -> Any:
        """The object that items are added to. That of a subclass becomes a plain one, as `save` would make it."""
        if type(self.stack[-1]) is Placeholder:
            self.replace_top(kind())
        top = self.stack[-1]
        expect(
            isinstance(top, (kind, *others)), f"items are added to something that is not a {kind.__name__}"
        )
        return top

    def named(self, module: object, name: object) -> object:
        expect(type(module) is str and type(name) is str, "a name is not text")
        full = rebuilding.usual_spelling(f"{module}.{name}")
        return rebuilding.VALUES[full] if full in rebuilding.VALUES else self.placeholder(full)

    def call(self, callee: object, args: object) -> object:
        if type(callee) is Placeholder:
            name: str | None = callee.saved_type
            self.left.pop(callee, None)
        else:
            name = rebuilding.NAMES.get(id(callee))
        if name is None or type(args) is not tuple:
            raise Malformed("it is damaged: a call has no function")
        made = rebuilding.CALLS[name](*args) if name in rebuilding.CALLS else NotImplemented
        if type(made) is Placeholder:  # a member of a class, which is all that the class was named for
            self.left.pop(args[0], None)
            return self.placeholder(made.saved_type)
        if is_named_array(made):
            title, array = made
            return self.make_tensor(array, title)
        if name == _TENSOR and type(args[1]) is np.ndarray:
            self.left.pop(key(args[0]), None)  # its class
            return self.make_tensor(args[1], None)
        if name == _PLACEHOLDER and type(args[0]) is str and type(args[1]) in (tuple, type(None)):
            return self.placeholder(*args)
        return self.placeholder(name, args) if made is NotImplemented else made

    def give_state(self, state: object) -> None:
        """Anything but a namespace or a placeholder goes without, as a state dict does without its `_metadata`."""
        owner = self.stack[-1]
        if type(owner) in rebuilding.NAMESPACES and type(state) is dict:
            owner.__dict__.update({name: item for name, item in state.items() if type(name) is str})
        elif type(owner) is Placeholder:
            owner.saved_state = state
            if build := rebuilding.STATES.get(owner.saved_type):
                built = build(owner.saved_args, state)
                if built is not NotImplemented:
                    self.replace_top(built)

    def names_left(self) -> list[str]:
        for item in self.left:
            is_empty_array = item.saved_type == rebuilding.ARRAY and item.saved_state is None
            expect(not is_empty_array, "an array has no content")
        names = dict.fromkeys(item.saved_type for item in self.left)
        names.pop("numpy.ndarray", None)  # every array names it
        return list(names)

    def step(self, opcode: str, arg: Any) -> None:
        if opcode in _LITERALS:
            self.stack.append(arg)
        elif opcode in _FRESH:
            self.stack.append(_FRESH[opcode]())
        elif opcode in ("MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT"):
            place = len(self.memo) if arg is None else arg
            self.memo[place] = self.stack[-1]
            if type(self.stack[-1]) is Placeholder and self.stack[-1] in self.left:
                self.left[self.stack[-1]].append(place)
        elif opcode == "MARK":
            self.marked.append(self.stack)
            self.stack = []
        elif opcode == "POP":
            self.stack.pop()
        elif opcode == "POP_MARK":
            self.since_mark()
        elif opcode == "BUILD":
            self.give_state(self.stack.pop())
        elif opcode in ("APPEND", "APPENDS"):
            items = self.last(1) if opcode == "APPEND" else self.since_mark()
            self.container(list, deque).extend(items)
        elif opcode in ("SETITEM", "SETITEMS"):
            items = self.last(2) if opcode == "SETITEM" else self.since_mark()
            self.container(dict).update(zip(map(key, items[::2]), items[1::2], strict=True))
        elif opcode == "ADDITEMS":
            items = self.since_mark()
            self.container(set).update(map(key, items))
        elif opcode not in ("PROTO", "FRAME"):
            made = self.made_by(opcode, arg)  # first, since `since_mark` replaces `self.stack`
            self.stack.append(made)

    def made_by(self, opcode: str, arg: Any) -> object:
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
                return dict(zip(map(key, items[::2]), items[1::2], strict=True))
            case "FROZENSET":
                return frozenset(map(key, self.since_mark()))
            case "GLOBAL":
                return self.named(*arg.split(" ", 1))
            case "STACK_GLOBAL":
                return self.named(*self.last(2))
            case "REDUCE" | "NEWOBJ":
                return self.call(*self.last(2))
            case "NEWOBJ_EX":
                callee, args, keywords = self.last(3)
                return self.call(callee, (*args, keywords) if type(args) is tuple else args)
            case "INST":
                return self.call(self.named(*arg.split(" ", 1)), tuple(self.since_mark()))
            case "OBJ":
                callee, *args = self.since_mark()
                return self.call(callee, tuple(args))
        raise Malformed(f"it is damaged, or is not a checkpoint: one has no use for the opcode {opcode}")


def load(stream: BinaryIO, make_tensor: MakeTensor) -> tuple[object, list[str]]:
    """The next pickle in `stream`, and the names that its placeholders stand for."""
    machine, source, before = _Machine(make_tensor), _BoundedStream(stream), 0
    previous: tuple[Any, int] | None = None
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
    expect(len(machine.stack) == 1 and not machine.marked, "it does not hold exactly one object")
    return machine.stack[0], machine.names_left()


def _check_seal(text: str, checksum: int) -> None:
    if text.startswith(_SEAL):
        version, _, expected = text.removeprefix(_SEAL).partition(":")
        checked_version(version, _VERSION)
        expect(expected == f"{checksum:08x}", "its content does not have the checksum that it was saved with")
