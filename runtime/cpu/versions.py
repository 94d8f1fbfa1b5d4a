"""Tells in one call of a builtin that none of many dicts has changed. Reading from them costs what it did."""

from __future__ import annotations

import ctypes
import functools
import itertools
import struct
import sys
from collections.abc import Callable, Collection

from .support import support

_VERSION_OFFSET = object.__basicsize__ + 8  # of `ma_version_tag`, which grows with each change (PEP 509)


def version_of(dicts: Collection[object]) -> Callable[[], int]:
    """A function whose result grows when one of `dicts` changes, or perhaps another. The caller keeps them alive."""
    if sys.version_info < (3, 12):
        words = [id(watched) + _VERSION_OFFSET for watched in dicts]
    elif (watcher := _watcher()) is None:
        return itertools.count().__next__
    else:
        for watched in dicts:
            ctypes.pythonapi.PyDict_Watch(watcher, ctypes.py_object(watched))
        words = [support().address("dict_changes")]
    return support().builtin("sum_of_words", struct.pack(f"{len(words) + 1}P", *words, 0))


@functools.cache
def _watcher() -> int | None:
    try:
        return ctypes.pythonapi.PyDict_AddWatcher(ctypes.c_void_p(support().address("count_dict_change")))
    except RuntimeError:  # CPython has room for a few only
        return None
