"""Ways to run a function: `from wrappers import captured, eager`."""

import pytest

import oarlock
from oarlock.jit.marks import Precaptured


def eager(function, **options):
    return function


def captured(function, **options):
    return oarlock.jit.to_static(function, full_graph=True, **options)


def assert_same_as_eager(run, is_refused=False, match=None):
    """`run(wrap)` gives the same with a whole graph; or is refused one, and gives the same by default."""
    if is_refused:
        with pytest.raises(oarlock.jit.CaptureError, match=match):
            run(captured)
    assert run(oarlock.jit.to_static if is_refused else captured) == run(eager)


class traced_as_is(Precaptured):
    """A function whose Python runs during capture, unconverted, and not when the graph does."""

    def __init__(self, function):
        self.append_to_capture = function

    def __call__(self, *args, **kwargs):
        return self.append_to_capture(*args, **kwargs)
