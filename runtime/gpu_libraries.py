"""Finds CuPy and NVIDIA's libraries, or says what is missing. Nothing here starts a GPU."""

from __future__ import annotations

import operator
from importlib import import_module
from types import ModuleType

_LEAST_CUPY = 14
INSTALL = 'pip install "oarlock[cuda12]", or "oarlock[cuda13]" for CUDA 13'


class Unavailable(ValueError):
    """A GPU was asked for, and the message says what is missing."""


def load(name: str) -> ModuleType:
    """A module that only a GPU needs. All of them are imported here."""
    return import_module(name)


def _cupy_and_count() -> tuple[ModuleType, int]:
    try:
        cupy = load("cupy")
    except ImportError as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        problem = "is not installed" if is_absent else f"cannot be imported ({error})"
        raise Unavailable(f"A GPU needs CuPy, which {problem}: {INSTALL}") from None
    if int(cupy.__version__.split(".")[0]) < _LEAST_CUPY:
        raise Unavailable(f"A GPU needs CuPy {_LEAST_CUPY} or later, not {cupy.__version__}: {INSTALL}")
    try:
        return cupy, cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise Unavailable(
            f"CuPy is installed, but there is no NVIDIA driver or GPU for it: {error}"
        ) from None


def device_count() -> int:
    try:
        return _cupy_and_count()[1]
    except Unavailable:
        return 0


def cuda_version() -> str | None:
    """That of CuPy's runtime, such as "12.9", if there is a GPU."""
    if not device_count():
        return None
    major, rest = divmod(require(0).cuda.runtime.runtimeGetVersion(), 1000)
    return f"{major}.{rest // 10}"


def require(index: int) -> ModuleType:
    """CuPy, if it has a GPU of this number."""
    cupy, count = _cupy_and_count()
    if not 0 <= operator.index(index) < count:
        seen = "1 GPU" if count == 1 else f"{count} GPUs"
        raise Unavailable(f"There is no gpu:{index}: CUDA sees {seen}")
    return cupy
