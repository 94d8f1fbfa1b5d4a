"""What all formats share: writes that are whole or not there, and the error for a file that cannot be read."""

from __future__ import annotations

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator, Mapping
from typing import BinaryIO

PathLike = str | os.PathLike[str]

VERSION = 1  # of our safetensors files, and so of the model format
# The dtypes that a file may name.
DTYPES = frozenset(
    "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128".split()
)


class Malformed(Exception):
    """What is wrong with a file's content. `reading` adds the path."""


class MissingFile(FileNotFoundError, ValueError):
    """Paddle raises the one base, and Python the other."""


def checked_version(text: str, newest: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text)):
        raise Malformed("it is damaged: it does not say which version of the format it has")
    if int(text) > newest:
        raise Malformed(
            f"it has version {text} of the format, and this oarlock reads up to {newest}; upgrade it"
        )
    return int(text)


def refuse_options(caller: str, options: Mapping[str, object]) -> None:
    """Raises for any of the options that `caller` has not taken, unless it is None."""
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{caller}: the option {name}={value!r} is not supported")


def file_name(path: object, caller: str) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"{caller}: a path is a string or a pathlib.Path, not {path!r}")
    name = os.fsdecode(path)
    if not os.path.basename(name):
        raise ValueError(f"{caller}: the path {name!r} names no file; give one such as 'folder/model'")
    return name


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Malformed as problem:
        raise ValueError(f"{name} cannot be loaded: {problem}") from None


@contextlib.contextmanager
def reading(path: str) -> Iterator[BinaryIO]:
    if not os.path.exists(path):
        raise MissingFile(f"{path} cannot be loaded: there is no such file")
    if os.path.isdir(path):
        raise ValueError(f"{path} cannot be loaded: it is a folder")
    with blaming(path), open(path, "rb") as stream:
        yield stream


@contextlib.contextmanager
def replacing(*paths: str) -> Iterator[list[BinaryIO]]:
    """A stream for each path. No file changes until all are complete and on the disk."""
    renames: list[tuple[str, str]] = []
    try:
        with contextlib.ExitStack() as stack:
            streams = [stack.enter_context(_stand_in(os.path.realpath(path), renames)) for path in paths]
            yield streams
        for temporary, target in renames:
            os.replace(temporary, target)
    finally:
        # The temporary files are removed only if none is in place yet. After that, the others are needed to match it.
        if renames and os.path.exists(renames[0][0]):
            for temporary, _ in renames:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(temporary)
    for folder in {os.path.dirname(target) for _, target in renames}:
        with contextlib.suppress(OSError):  # not every system can flush a folder
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


@contextlib.contextmanager
def _stand_in(target: str, renames: list[tuple[str, str]]) -> Iterator[BinaryIO]:
    folder, exists = os.path.dirname(target), os.path.exists(target)
    if exists and not os.path.isfile(target):  # a device or a pipe must not be replaced
        with open(target, "wb") as stream:
            yield stream
        return
    os.makedirs(folder, exist_ok=True)
    temporary = os.path.join(folder, f".oarlock-{secrets.token_hex(8)}.tmp")
    with open(temporary, "xb") as stream:
        renames.append((temporary, target))
        if exists:
            os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
