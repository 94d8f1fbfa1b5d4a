"""Each op gives in a graph the bits that it gives eagerly: values and first gradients.

All the cases of an op share one captured function, which compiles far sooner than one function for each.
"""

import contextlib

import pytest
from op_table import OPS, op_cases, spread_out, strided, view_of_spread

import oarlock
from bits import assert_same_bits
from oarlock.runtime.ops.op import REGISTRY
from oarlock.runtime.ops.samples import mixed
from oarlock.testing import assert_parity


def runs(case):
    """An integer division by zero raises, and would hide the other cases."""
    with contextlib.suppress(ZeroDivisionError):
        case.call(*case.inputs())
        return True
    return False


def observe(function, cases, make_input):
    inputs = [[make_input(array) for array in case.arrays()] for case in cases]
    for case, operands in zip(cases, inputs):
        for at, x in enumerate(operands):
            x.stop_gradient = not (x.dtype.differentiable and case.op.differentiable and case.op.rule(at))
    results = function(inputs)
    connected = [(case, out) for case, out in zip(cases, results) if not out.stop_gradient]
    weights = [oarlock.to_tensor(mixed(*out.shape)(case.rng(), out.dtype.numpy)) for case, out in connected]
    if connected:
        oarlock.autograd.backward([out for _, out in connected], weights)
    return {
        str(case): {"out": out, "stop_gradient": out.stop_gradient, "grads": [x.grad for x in operands]}
        for case, out, operands in zip(cases, results, inputs)
    }


def applying(cases, prepare=lambda x: x):
    def function(inputs):
        return [case.call(*[prepare(x) for x in operands]) for case, operands in zip(cases, inputs)]

    return function


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_on_dense_and_strided_arguments(op):
    cases = list(filter(runs, op_cases(ops=[op])))
    captured = oarlock.jit.to_static(applying(cases), full_graph=True)
    expected = observe(applying(cases), cases, oarlock.to_tensor)
    for make_input in (oarlock.to_tensor, strided):
        assert_same_bits(observe(captured, cases, make_input), expected)
    assert (captured.stats.captures, captured.stats.eager_calls) == (1, 0)


@pytest.mark.parametrize("op", [op for op in OPS if not op.effect], ids=lambda op: op.name)
def test_on_views_made_in_the_graph(op):
    cases = [case for case in op_cases(ops=[op]) if case.dtype == op_cases(ops=[op])[0].dtype]
    cases = list(filter(runs, cases))
    inputs = [[spread_out(array) for array in case.arrays()] for case in cases]
    function = applying(cases, view_of_spread)
    assert_parity(
        lambda inputs: [y.clone() for y in function(inputs)], inputs
    )  # a raw view is not known as one


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "power"])
def test_an_integer_division_by_zero_raises(name):
    x, y = oarlock.to_tensor([0, 0]), oarlock.to_tensor([0, -1])
    with pytest.raises(ZeroDivisionError, match=name):
        oarlock.jit.to_static(lambda x, y: REGISTRY[name](x, y), full_graph=True)(x, y)
