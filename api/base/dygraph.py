"""Eager mode, by its older name."""

from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.eager.autograd.backward import grad
from oarlock.eager.autograd.switches import no_grad
from oarlock.eager.core import placement
from oarlock.eager.core.mode import eagerly
from oarlock.eager.functions.creation.arguments import PlaceLike, as_place
from oarlock.eager.layers import unique_name

__all__ = ["grad", "guard", "no_grad"]


@contextmanager
def guard(place: PlaceLike = None) -> Iterator[None]:
    """Runs a `with` block eagerly on `place`, with the numbering of parameter names restarted."""
    outer = placement.default()
    try:
        with eagerly(), unique_name.guard():
            placement.set_default(as_place(place))
            yield
    finally:
        with eagerly():
            placement.set_default(outer)
