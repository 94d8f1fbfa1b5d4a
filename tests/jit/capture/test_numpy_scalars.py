"""NumPy's integers in arithmetic with numbers that only a run can tell."""

import itertools
import math
import operator
import warnings

import numpy as np
import pytest
from language import matches_eager
from trial import table

import oarlock as paddle
from bits import assert_same_bits
from oarlock.jit import to_static
from oarlock.static import InputSpec

PROGRAMS, program = table()
THREE = np.int64(3)


def count_of(x):
    return THREE * (int(x.sum() > 0) + 1)


@program
def types(x):
    n = count_of(x)
    seen = [type(n).__name__, isinstance(n, int), isinstance(n, np.integer), (n > 3) is True, n.item()]
    return seen, n, -n, abs(n), ~n, n * 0, int(n), float(n), operator.index(n), f"{n!r}", {"n": n}


@program
def promotion(x):
    n = count_of(x)
    return n + np.int8(127), n * np.float32(0.1), n / 4, n * 0.5, n + np.uint64(1), n**-0.5, n**2, n << 2


@program
def comparisons(x):
    n = count_of(x)
    return n > 3, (n > 3) + (n > 2), ~(n > 3), (n > 3) & True, (n > 3) + 1, {n > 3: 1}


@program
def built_ins(x):
    n = count_of(x)
    plain = int(n)
    found = (
        max(n, 4),
        min(n, n + 1),
        sum([n, 1]),
        divmod(plain, THREE),
        math.prod([THREE, plain]),
        pow(THREE, plain),
    )
    return found, round(n / 4), math.ceil(n / 4), math.sqrt(n), [at for at, _ in enumerate("a", n)]


@program
def through_branches_and_loops(x):
    n, total, steps = count_of(x), 0, []
    either = n + 1 if x[0] > 1 else n * 2
    while x.abs().sum() < 20:
        x, total = x * 2, total + n
        steps.append(total)
    return either, n if x[0] > 1 else int(n), total, steps, steps[-1]


@program
def with_tensors(x):
    n = count_of(x)
    made = paddle.ones([n, 2])
    return (
        x * n,
        n * x,
        x / (n / 2),
        x[: n - 2],
        made,
        made.shape[0],
        paddle.to_tensor(n),
        paddle.to_tensor(n / 2),
    )


test_program_matches_eager = matches_eager(PROGRAMS)


def outcome(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = repr(function(*args))
        except (ArithmeticError, ValueError, TypeError) as error:
            result = type(error)
    return result, [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    "name", "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor lt eq".split()
)
@pytest.mark.parametrize("backend", ["reference", None])
def test_overflow_and_division_by_zero_are_numpys(name, backend):
    apply = getattr(operator, name)
    for fixed, is_left in itertools.product(map(np.int64, (0, -1, 2**62 + 1)), (True, False)):

        def function(n, fixed=fixed, is_left=is_left):
            return apply(fixed, n) if is_left else apply(n, fixed)

        captured = to_static(function, backend=backend, full_graph=True)
        for n in (1, 2, 3, 0, -5, 2**62, -(2**63), 2**63):
            assert outcome(captured, n) == outcome(function, n)
        assert captured.stats.captures <= 3


def test_it_serves_as_an_open_size(tmp_path):
    def function(x):
        rows = np.prod([1, 2]) * x.shape[0]
        return x.reshape([rows, -1]) / rows * (rows / 4) + math.sqrt(rows), rows

    captured = to_static(function, input_spec=[InputSpec([None, 4])], full_graph=True)
    paddle.jit.save(captured, str(tmp_path / "model"))
    loaded = paddle.jit.load(str(tmp_path / "model"))
    for x in (paddle.ones([batch, 4]) for batch in (1, 5, 6)):
        assert_same_bits(captured(x)[0], function(x)[0])
        assert_same_bits(loaded(x)[0], function(x)[0])
        assert repr(captured(x)[1]) == repr(function(x)[1])
    assert (captured.stats.captures, captured.stats.host_ops, captured.stats.eager_calls) == (1, 0, 0)
