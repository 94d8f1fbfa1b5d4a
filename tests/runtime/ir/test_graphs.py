"""The IR: symbolic numbers, the printer and the verifier."""

import itertools
import operator

import pytest

from oarlock.runtime.cpu.executable import CpuExecutable
from oarlock.runtime.dtypes import float32, float64
from oarlock.runtime.ir import symbolic
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Region, Value
from oarlock.runtime.ir.printer import graph_text
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import SIZE, ScalarType, TensorType
from oarlock.runtime.ir.verifier import InvalidGraph, verify
from oarlock.runtime.ops import arithmetic, elementary
from oarlock.runtime.plan.plan import Fault


def branching_graph():
    n = Value(SIZE)
    x = Value(TensorType((Sym.of(n), 3), float32))
    builder = Builder(Region([n, x]))
    with builder.activated():
        then = lambda: [builder.apply(elementary.tanh, [x], {})]
        (y,) = builder.branch(Sym.of(n) > 2, then, lambda: [x])
        builder.region.results = [builder.apply(arithmetic.add, [x, y], {})]
    return builder.region


def test_a_graph_prints_with_its_regions_and_sizes():
    graph = branching_graph()
    verify(graph)
    assert graph_text(graph).splitlines() == [
        "graph(%0: int, %1: float32[%0, 3]):",
        "  %2: int = literal(value=2)",
        "  %3: bool = scalar(%2, %0, function='lt')",
        "  %4: float32[%0, 3] = cond(%3)",
        "    then():",
        "      %5: float32[%0, 3] = tanh(%1)",
        "      yield %5",
        "    else():",
        "      yield %1",
        "  %6: float32[%0, 3] = add(%1, %4)",
        "  yield %6",
    ]


def _use_a_value_of_the_branch(graph):
    graph.nodes[-1].inputs[1] = graph.nodes[-2].regions[0].results[0]


def _change_a_dtype(graph):
    graph.nodes[-1].result.type = TensorType(graph.params[1].type.shape, float64)


DAMAGE = {
    "not defined": _use_a_value_of_the_branch,
    "defined twice": lambda graph: graph.nodes.append(graph.nodes[-1]),
    "is expected": _change_a_dtype,
    r"\[\] is given": lambda graph: graph.nodes[-2].regions[1].results.clear(),
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_the_verifier_names_the_fault_and_points_at_it(problem):
    graph = branching_graph()
    DAMAGE[problem](graph)
    with pytest.raises(InvalidGraph, match=f"(?s){problem}.*<---"):
        verify(graph)


def test_equal_sizes_are_recognised_without_adding_to_the_graph():
    builder, (n, m) = Builder(), (Sym.of(Value(SIZE)) for _ in range(2))
    with builder.activated():
        assert ((n + m) * (n + m) == n * n + 2 * m * n + m * m) is True
        assert symbolic.same(6 * n // 3, n + n)
        assert (n + 1 > 0) is True and (n == -1) is False
        assert symbolic.same(symbolic.least(n, n + m), n)
    assert builder.region.nodes == []


OPERATIONS = "add sub mul truediv floordiv mod lt le eq ne".split()
NUMBERS = {
    int: [0, 1, -1, 7, -3, 2**53 + 1, 2**63 - 1, -(2**63)],
    float: [0.0, -0.0, 2.5, -0.1, 1e308, float("inf")],
}


@pytest.mark.parametrize("kinds", list(itertools.product([int, float], repeat=2)), ids=str)
@pytest.mark.parametrize("name", OPERATIONS)
def test_native_numbers_give_what_python_gives_or_fault(name, kinds):
    builder, function = Builder(Region(Value(ScalarType(kind)) for kind in kinds)), getattr(operator, name)
    with builder.activated():
        builder.region.results = [builder.number(function(*map(Sym.of, builder.region.params)))]
    compiled = CpuExecutable(builder.region)
    for pair in itertools.product(*(NUMBERS[kind] for kind in kinds)):
        try:
            (result,) = compiled.run(pair)
        except Fault:
            assert pair[1] == 0 or any(type(n) is int and abs(n) > 2**53 for n in pair), pair
        else:
            assert repr(result) == repr(function(*pair)), pair
