"""Eager mode is the tests' reference, so it runs op by op from this import on, except in `graphs_at_once`."""

import contextlib
import math
from unittest import mock

from oarlock.eager.core import fusing
from oarlock.jit.calling import composites

_take, fusing.compiler.take = fusing.compiler.take, None


class _AtOnce(composites.Composite):
    _misses = property(lambda self: math.inf, lambda self, count: None)


@contextlib.contextmanager
def graphs_at_once():
    """Eager mode as users have it, but with a new graph for each composite at once. Gives those that it has met."""
    met = {}

    @property
    def run(fused):  # no frame of this file may pass for the user's line
        if fused not in met:
            met[fused] = _AtOnce(fused.function, fused.name)
        return met[fused].run

    with (
        mock.patch.object(fusing.compiler, "take", _take),
        mock.patch.object(fusing.Fused, "run", run),
        mock.patch.object(composites, "ALLOWANCE", math.inf),
    ):
        yield met
