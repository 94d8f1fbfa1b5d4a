"""Each op under `vmap`, against a loop, and under `jvp` and `laplacian`, against reverse mode."""

import itertools

import numpy as np
import pytest
from op_table import OPS, op_cases

import oarlock as paddle
from bits import assert_same_bits
from oarlock import func
from oarlock.runtime.ops.samples import mixed

EXAMPLES = 3
# The rules of the others are one by one already.
BATCHED = [op for op in OPS if not op.effect and (op.samples and op.samples[0].makers)]


def first_cases(op, dtypes, count):
    """Of the first dtype that it takes. Elementwise ops share their rule, so one sample of each is enough."""
    for dtype in dtypes:
        if cases := [case for case in op_cases((dtype,), ops=[op]) if None not in case.result_type().shape]:
            return cases[1:2] or cases if op.emit else cases[:count]
    return []


def batch_cases():
    usual = ("float32", "float64", "complex64", "int64")
    found = [case for op in BATCHED for case in first_cases(op, usual, 9)]
    ordered = [op for op in BATCHED if op.name in ("matmul", "sum", "cumsum", "convolve", "solve")]
    return found + [case for case in op_cases(("bfloat16", "complex64"), ops=ordered) if case.number < 2]


def examples_of(case):
    """For each operand, its values in each example."""
    rng, dtype = case.rng(), paddle.to_tensor(0.0).astype(case.dtype).numpy().dtype
    return [
        paddle.to_tensor(np.stack([make(rng, dtype) for _ in range(EXAMPLES)])) for make in case.sample.makers
    ]


@pytest.mark.parametrize("case", batch_cases(), ids=str)
def test_each_example_gets_its_own_bits_whichever_operands_vary(case):
    batches, shape, dtype = examples_of(case), case.result_type().shape, case.result_type().dtype
    patterns = [dims for dims in itertools.product((0, None), repeat=len(batches)) if 0 in dims]
    patterns = patterns if len(patterns) <= 7 else [patterns[0], patterns[1], patterns[-1]]

    def in_a_branch(is_taken, *operands):
        if is_taken:
            return case.call(*operands)
        return paddle.zeros(shape, dtype)

    def all_ways(taken, *batches):
        found = []
        for dims in patterns:
            operands = [x if dim == 0 else x[0] for x, dim in zip(batches, dims)]
            found.append(func.vmap(case.call, dims)(*operands))
            found.append(func.vmap(in_a_branch, (0, *dims))(taken, *operands))
        return found

    taken, expected = paddle.to_tensor([True, False, True]), []
    for dims in patterns:
        rows = [[x[at if dim == 0 else 0] for x, dim in zip(batches, dims)] for at in range(EXAMPLES)]
        expected.append(paddle.stack([case.call(*row) for row in rows]))
        expected.append(paddle.stack([in_a_branch(taken[at], *row) for at, row in enumerate(rows)]))
    assert_same_bits(paddle.jit.to_static(all_ways, full_graph=True)(taken, *batches), expected)


def derivative_cases(dtype):
    cases = [
        case for case in op_cases((dtype,), differentiable=True) if case.sample.makers and not case.op.effect
    ]
    return [case for case in cases if case.number < (2 if dtype == "float64" and not case.op.emit else 1)]


def in_varied_operands(case):
    inputs = case.inputs()
    varied = [at for at, x in enumerate(inputs) if x.dtype.differentiable and case.op.rule(at)]

    def function(*values):
        given = dict(zip(varied, values))
        return case.call(*[given.get(at, x) for at, x in enumerate(inputs)])

    return function, tuple(inputs[at] for at in varied)


@pytest.mark.parametrize("case", derivative_cases("float64") + derivative_cases("complex128"), ids=str)
def test_the_tangent_is_the_transpose_of_the_gradient(case):
    (function, primals), rng = in_varied_operands(case), case.rng()
    like = lambda x: paddle.to_tensor(mixed(*x.shape)(rng, x.numpy().dtype))
    inner = lambda xs, ys: sum(np.vdot(x.numpy(), y.numpy()).real for x, y in zip(xs, ys))
    tangents = tuple(map(like, primals))
    out, tangent = func.jvp(function, primals, tangents)
    cotangent = like(out)
    assert (tangent.shape, tangent.dtype) == (out.shape, out.dtype)
    expected = inner(func.vjp(function, *primals)[1](cotangent), tangents)
    assert inner([cotangent], [tangent]) == pytest.approx(expected, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("case", [case for case in derivative_cases("float64") if not case.number], ids=str)
def test_the_laplacian_is_the_trace_of_the_hessian(case):
    function, primals = in_varied_operands(case)
    total = lambda *values: (function(*values).abs() + 1).log().sum()
    leaves = [paddle.to_tensor(x.numpy(), stop_gradient=False) for x in primals]
    expected = 0.0
    for x, slope in zip(leaves, paddle.grad(total(*leaves), leaves, create_graph=True)):
        for at in range(x.size):
            (row,) = paddle.grad(slope.flatten()[at], x, retain_graph=True, allow_unused=True)
            expected += 0.0 if row is None else float(row.flatten()[at])
    actual = func.laplacian(total, tuple(range(len(primals))))(*primals)
    assert float(actual) == pytest.approx(expected, rel=1e-8, abs=1e-8)
