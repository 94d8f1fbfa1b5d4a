"""What the names in a pickle mean to `load`. Any other name, or another use of one, stays a `Placeholder`.

Each function gets values from the file, so it checks their types. It gives `NotImplemented` to decline.
"""

from __future__ import annotations

import argparse
import datetime
import decimal
import fractions
import math
import pathlib
import re
import types
import uuid
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from oarlock.runtime.dtypes import as_dtype

from .files import DTYPES, Malformed
from .placeholder import Placeholder

T = TypeVar("T")

_MOST_KEY_PARTS = 64
_DTYPE_CODE = re.compile(r"[biufcSU]\d{1,6}")
ARRAY = "numpy._core.multiarray._reconstruct"

# The numbers by which Paddle pickles its two kinds of dtype.
_PADDLE_DTYPES = {
    1: "bool", 2: "uint8", 3: "int8", 5: "int16", 7: "int32", 9: "int64", 10: "float32", 11: "float64",
    12: "complex64", 13: "complex128", 15: "float16", 16: "bfloat16",
}  # fmt: skip
_PADDLE_VAR_TYPES = {
    0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64", 20: "uint8",
    21: "int8", 22: "bfloat16", 23: "complex64", 24: "complex128",
}  # fmt: skip


def damaged(what: str) -> Malformed:
    return Malformed(f"it is damaged: {what}")


def expect(holds: bool, what: str) -> None:
    if not holds:
        raise damaged(what)


def key(item: T) -> T:
    """Hashing recurses without a limit, so a key's size is counted first."""
    pending: list[object] = [item]
    for part in pending:
        if isinstance(part, tuple | frozenset):
            pending += part
        if len(pending) > _MOST_KEY_PARTS:
            raise Malformed(f"a key has more than {_MOST_KEY_PARTS} parts")
    return item


def _items(items: object) -> Sequence[Any]:
    if not isinstance(items, list | tuple):
        raise damaged("a container is made from something other than a list")
    return items


def _dtype(args: object, state: object) -> object:
    code = _items(args)[0]
    if not (type(code) is str and _DTYPE_CODE.fullmatch(code)):
        return NotImplemented
    order = _items(state)[1]
    expect(type(order) is str and order in ("<", ">", "|", "="), "a dtype has no byte order")
    return np.dtype(order + code)


def _from_buffer(data: object, dtype: object, shape: object, order: object, axes: object = None) -> object:
    if type(dtype) is Placeholder:
        return NotImplemented
    if not isinstance(dtype, np.dtype) or type(data) is not bytes:
        raise damaged("an array has no dtype or no data")
    if type(shape) is not tuple or len(shape) > 64:
        raise damaged("an array has no shape")
    expect(all(type(size) is int and 0 <= size < 1 << 63 for size in shape), "an array has no shape")
    expect(math.prod(shape) * dtype.itemsize == len(data), "an array's data does not fit its shape")
    array = np.frombuffer(data, dtype) if data else np.empty(0, dtype)
    if dtype.kind == "U":
        expect(not (array.view(f"{dtype.byteorder}u4") > 0x10FFFF).any(), "an array's text is not Unicode")
    array = array.view(np.uint8) != 0 if dtype.kind == "b" else array
    array = array.reshape(shape, order="F" if order == "F" else "C")
    if order == "K" and axes is not None:  # `shape` is then that of its memory
        places = _items(axes)
        is_order = all(type(at) is int for at in places) and sorted(places) == list(range(len(shape)))
        expect(is_order, "an array has no order of axes")
        array = array.transpose(places)
    return array.astype(dtype.newbyteorder("="), order="C")


def _array(args: object, state: object) -> object:
    if type(state) is not tuple or len(state) != 5:  # of a subclass with a state of its own
        return NotImplemented
    _, shape, dtype, fortran, data = state
    data = _latin(data, "latin1") if type(data) is str else data  # Python 2 wrote bytes as strings
    return _from_buffer(data, dtype, shape, "F" if fortran is True else "C")


def _scalar(dtype: object, data: object) -> object:
    if isinstance(dtype, np.dtype) and not dtype.itemsize:  # empty text, which no array's element is
        return dtype.type()
    array = _from_buffer(data, dtype, (), "C")
    return array[()] if isinstance(array, np.ndarray) else NotImplemented


def _latin(text: object, encoding: object) -> bytes:
    if not (type(text) is str and type(encoding) is str and encoding == "latin1"):
        raise damaged("bytes are not in Latin-1")
    return text.encode("latin1")


def _variable(*args: object) -> object:
    """Paddle pickles a static program's tensor as `eval("data", {"data": array})`."""
    match args:
        case (str("data"), {"data": np.ndarray() as array}):
            return array
    return NotImplemented


def _member(*args: object) -> object:
    """Protocols 2 and 3 name a nested class as `getattr(outer, name)`."""
    match args:
        case (Placeholder(saved_args=None) as outer, str(name)) if len(outer.saved_type) < 1000:
            return Placeholder(f"{outer.saved_type}.{name}")
    return NotImplemented


def _named_dtype(name: object) -> object:
    label = name.removeprefix("paddle:") if type(name) is str else None
    return as_dtype(label) if label is not None and label in DTYPES else NotImplemented


def _numbered_dtype(labels: dict[int, str]) -> Callable[[object, object], object]:
    return lambda args, state: _named_dtype(labels.get(state)) if type(state) is int else NotImplemented


def _generator_state(args: object, state: object) -> object:
    """Paddle's generator is another one. Its seed becomes our key, and a digest of its position our count of draws."""
    match state:
        case (int(), int(seed), int(offset), list(engine)):
            return seed, offset + zlib.crc32(bytes(engine))
    return NotImplemented


def _uuid(args: object, state: object) -> object:
    match state:
        case {"int": int(number)}:
            return uuid.UUID(int=number)
    return NotImplemented


def _made_of(make: Callable[..., object], *allowed: type) -> Callable[..., object]:
    """`make`, for arguments of exactly these types."""

    def checked(*args: object) -> object:
        try:
            return make(*args) if all(type(arg) in allowed for arg in args) else NotImplemented
        except (ValueError, TypeError, ArithmeticError):
            return NotImplemented

    return checked


def _moment(kind: Callable[..., datetime.date | datetime.time]) -> Callable[..., object]:
    """A date or a time is pickled as bytes, which only `replace` checks."""
    return _made_of(lambda *args: kind(*args).replace(), bytes, datetime.timezone)


def _path(concrete: type, pure: type) -> Callable[..., object]:
    """A path of another system can only be a pure one."""
    return _made_of(concrete if type(pathlib.Path()) is concrete else pure, str)


# Names that stand for themselves. A file cannot call them: a call goes by `CALLS`.
VALUES: dict[str, object] = {
    "builtins.Ellipsis": ...,
    **{
        f"builtins.{kind.__name__}": kind for kind in (bool, int, float, complex, str, list, tuple, dict, set)
    },
    **{f"numpy.{label}": np.dtype(label).type for label in DTYPES - {"bfloat16"}},
}
NAMES = {id(value): name for name, value in VALUES.items()}


def default_factory(factory: object) -> Callable[[], object] | None:
    """That of a `defaultdict`, if it is a plain type."""
    return factory if id(factory) in NAMES and callable(factory) else None


NAMESPACES = (argparse.Namespace, types.SimpleNamespace)

# What `name(*args)` gives.
CALLS: dict[str, Callable[..., object]] = {
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": _from_buffer,
    "builtins.tuple": lambda items: tuple(_items(items)),
    "builtins.set": lambda items=(): set(map(key, _items(items))),
    "builtins.frozenset": lambda items=(): frozenset(map(key, _items(items))),
    "builtins.int": _made_of(int, int),
    "builtins.complex": _made_of(complex, float),
    "builtins.bytes": _made_of(bytes),
    "builtins.bytearray": _made_of(bytearray, bytes),
    "builtins.range": _made_of(range, int),
    "builtins.slice": _made_of(slice, int, type(None)),
    "builtins.eval": _variable,
    "builtins.getattr": _member,
    "_codecs.encode": _latin,
    "collections.OrderedDict": lambda pairs=(): OrderedDict(
        (key(k), v) for k, v in map(_items, _items(pairs))
    ),
    "collections.defaultdict": lambda factory=None: defaultdict(default_factory(factory)),
    "collections.Counter": _made_of(Counter, dict),
    "collections.deque": _made_of(deque, tuple, int),
    "argparse.Namespace": _made_of(argparse.Namespace),
    "types.SimpleNamespace": _made_of(types.SimpleNamespace),
    "pathlib.PosixPath": _path(pathlib.PosixPath, pathlib.PurePosixPath),
    "pathlib.WindowsPath": _path(pathlib.WindowsPath, pathlib.PureWindowsPath),
    "pathlib.PurePosixPath": _made_of(pathlib.PurePosixPath, str),
    "pathlib.PureWindowsPath": _made_of(pathlib.PureWindowsPath, str),
    "datetime.datetime": _moment(datetime.datetime),
    "datetime.date": _moment(datetime.date),
    "datetime.time": _moment(datetime.time),
    "datetime.timedelta": _made_of(datetime.timedelta, int),
    "datetime.timezone": _made_of(datetime.timezone, datetime.timedelta, str),
    "decimal.Decimal": _made_of(decimal.Decimal, str),
    "fractions.Fraction": _made_of(fractions.Fraction, int),
    "pkgutil.resolve_name": _named_dtype,
    "oarlock.runtime.dtypes.as_dtype": _named_dtype,
}

# What `name(*args)` becomes once it is given its state, from `(args, state)`.
STATES: dict[str, Callable[[object, object], object]] = {
    "numpy.dtype": _dtype,
    ARRAY: _array,
    "uuid.UUID": _uuid,
    "paddle.dtype": _numbered_dtype(_PADDLE_DTYPES),
    "paddle.base.libpaddle.DataType": _numbered_dtype(_PADDLE_DTYPES),
    "paddle.base.libpaddle.VarDesc.VarType": _numbered_dtype(_PADDLE_VAR_TYPES),
    "paddle.base.libpaddle.GeneratorState": _generator_state,
}

# How other protocols, and other versions of Python and NumPy, spell these names.
_SPELLINGS = {
    "__builtin__.xrange": "builtins.range",
    "__builtin__.long": "builtins.int",
    "__builtin__.unicode": "builtins.str",
    "__builtin__.": "builtins.",
    "copy_reg.": "copyreg.",
    "numpy.core.": "numpy._core.",
    "pathlib._local.": "pathlib.",
}


def usual_spelling(name: str) -> str:
    for other, usual in _SPELLINGS.items():
        if name.startswith(other):
            return usual + name.removeprefix(other)
    return name
