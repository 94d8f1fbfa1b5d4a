"""Exact comparison: `from bits import assert_same_bits`."""

import numpy as np


def assert_same_bits(actual, expected, where="value"):
    """The same structure, dtypes, shapes and bits. Any NaN equals any other, but -0.0 is not 0.0.

    Takes tensors, arrays, Python values, and lists, tuples and dicts of them.
    """
    __tracebackhide__ = True
    if isinstance(expected, dict):
        assert isinstance(actual, dict) and list(actual) == list(expected), f"{where}: the keys differ"
        for key in expected:
            assert_same_bits(actual[key], expected[key], f"{where}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple), f"{where}: {actual!r} is not a sequence"
        assert len(actual) == len(expected), f"{where}: {len(actual)} items, not {len(expected)}"
        for at, pair in enumerate(zip(actual, expected)):
            assert_same_bits(*pair, f"{where}[{at}]")
    elif all(hasattr(x, "__array__") or isinstance(x, float | complex) for x in (actual, expected)):
        _assert_same_array(np.asarray(actual), np.asarray(expected), where)
    else:
        assert type(actual) is type(expected) and actual == expected, f"{where}: {actual!r}, not {expected!r}"


def _assert_same_array(actual, expected, where):
    __tracebackhide__ = True
    types = [f"{array.dtype}{list(array.shape)}" for array in (actual, expected)]
    assert types[0] == types[1], f"{where}: {types[0]}, not {types[1]}"
    if expected.dtype.kind == "c":
        _assert_same_array(actual.real, expected.real, f"{where}.real")
        _assert_same_array(actual.imag, expected.imag, f"{where}.imag")
        return
    word = f"u{expected.itemsize}"
    with np.errstate(invalid="ignore"):
        both_nan = (actual != actual) & (expected != expected)
    differs = (actual.view(word) != expected.view(word)) & ~both_nan
    if differs.any():
        at = tuple(map(int, np.argwhere(differs)[0]))
        raise AssertionError(
            f"{where}: {differs.sum()} of {differs.size} elements differ; "
            f"at {list(at)}, {actual[at]!r} is not {expected[at]!r}"
        )
