"""The op table on the GPU: eagerly against the CPU, and captured against eager, with first gradients."""

import ml_dtypes
import numpy as np
import pytest
from op_table import OPS as ALL_OPS
from op_table import op_cases, spread_out, strided, view_of_spread

import oarlock
from bits import assert_same_bits
from oarlock.runtime.ops.samples import mixed

OPS = [op for op in ALL_OPS if op.name != "transfer"]  # its sample names devices; test_devices.py covers it
# A group's kernels are compiled together.
GROUPS = [OPS[start : start + 12] for start in range(0, len(OPS), 12)]
in_groups = pytest.mark.parametrize("ops", GROUPS, ids=lambda ops: f"{ops[0].name}..{ops[-1].name}")


def runs(case):
    try:
        case.call(*case.inputs())
    except ZeroDivisionError:
        return False
    return True


def observe(function, cases, make_input, differentiated):
    """Asks for no value, so that nothing has to be compiled yet."""
    inputs = [[make_input(array) for array in case.arrays()] for case in cases]
    for case, operands in zip(cases, inputs):
        for at, x in enumerate(operands):
            wanted = x.dtype.label in differentiated and case.op.differentiable and case.op.rule(at)
            x.stop_gradient = not wanted
    results = function(inputs)
    connected = [(case, out) for case, out in zip(cases, results) if not out.stop_gradient]
    weights = [oarlock.to_tensor(mixed(*out.shape)(case.rng(), out.dtype.numpy)) for case, out in connected]
    if connected:
        oarlock.autograd.backward([out for _, out in connected], weights)
    found = {str(case): [out, *(x.grad for x in xs)] for case, out, xs in zip(cases, results, inputs)}
    places = {x.place for tensors in found.values() for x in tensors if x is not None}
    assert {place.name for place in places} == {oarlock.get_device()}
    return found


def calling(cases, prepare=lambda x: x):
    def function(inputs):
        return [case.call(*[prepare(x) for x in operands]) for case, operands in zip(cases, inputs)]

    return function


def assert_close(actual, expected, where):
    assert (actual is None) == (expected is None), where
    if expected is None or not expected.dtype.differentiable:
        return assert_same_bits(actual, expected, where)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
    tolerance = (8 if expected.dtype.is_half else 256) * float(ml_dtypes.finfo(expected.dtype.numpy).eps)
    actual, expected = (x.numpy().astype(np.complex128) for x in (actual, expected))
    scale = np.abs(expected).max(initial=1, where=np.abs(expected) < 1000)
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * scale, err_msg=where)


def has_extremes(case):
    return not all(np.isfinite(array.astype(np.complex128)).all() for array in case.arrays())


@in_groups
def test_eager_matches_the_cpu(ops, either):
    cases, differentiated = list(filter(runs, op_cases(ops=ops))), ("float32", "complex64")
    expected = observe(calling(cases), cases, oarlock.to_tensor, differentiated)
    oarlock.set_device("gpu")
    dense, spread = (
        observe(calling(cases), cases, make, differentiated) for make in (oarlock.to_tensor, strided)
    )
    assert_same_bits(spread, dense)
    for case in cases:
        if either:
            assert_same_bits(dense[str(case)], expected[str(case)], str(case))
        elif not (has_extremes(case) and case.dtype.startswith("complex")):  # those follow no one convention
            for pair in zip(dense[str(case)], expected[str(case)], strict=True):
                assert_close(*pair, str(case))


@in_groups
def test_captured_matches_eager(ops, either):
    """A graph has its sizes in its kernels, so on the double each op is taken in one dtype, and once as a half."""
    cases = list(filter(runs, op_cases(ops=ops)))
    if either:
        first = {op: op_cases(ops=[op])[0].dtype for op in ops}
        cases = [c for c in cases if c.dtype == first[c.op] or (c.dtype, c.number) == ("bfloat16", 0)]
    oarlock.set_device("gpu")
    function, differentiated = calling(cases, view_of_spread), ("float32",)
    captured = oarlock.jit.to_static(function, full_graph=True)
    actual, expected = (observe(f, cases, spread_out, differentiated) for f in (captured, function))
    assert_same_bits(actual, expected)
    assert (captured.stats.captures, captured.stats.eager_calls) == (1, 0) and captured.stats.native_calls
