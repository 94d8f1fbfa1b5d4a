"""The two ways to run a function: `from wrappers import captured, eager`."""

import oarlock


def eager(function):
    return function


def captured(function, **options):
    return oarlock.jit.to_static(function, full_graph=True, **options)
