"""Ways to run a function: `from wrappers import captured, eager`."""

import oarlock
from oarlock.jit.marks import Precaptured


def eager(function, **options):
    return function


def captured(function, **options):
    return oarlock.jit.to_static(function, full_graph=True, **options)


class traced_as_is(Precaptured):
    """A function whose Python runs during capture, unconverted, and not when the graph does."""

    def __init__(self, function):
        self.append_to_capture = function

    def __call__(self, *args, **kwargs):
        return self.append_to_capture(*args, **kwargs)
