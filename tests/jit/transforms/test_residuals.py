"""How a backward pass gets the forward pass's values: stored, handed out of a region, or computed again."""

import pytest
from graphs import Parser, assert_prints_as

from oarlock.jit.transforms.cloning import Cloner
from oarlock.jit.transforms.rematerialization import Rematerialization
from oarlock.jit.transforms.residuals import Exports, wanted_from
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import region_of


def split(text):
    """The nodes from the one that makes `%back` on are the backward pass of those before."""
    parser = Parser(text)
    graph = parser.graph
    at = graph.nodes.index(parser.values["back"].producer)
    names = {value: name for name, value in parser.values.items()}
    return region_of(graph.nodes[:at], graph.results, graph.params), region_of(graph.nodes[at:]), names


def test_a_backward_pass_wants_numbers_first_and_makes_constants_again():
    forward, backward, names = split("""
    graph(%n: size, %x: float32[%n]):
      %unused = exp(%x)
      %h = tanh(%x)
      %two = full(shape=(), value=2, dtype=float32)
      %pass: int = unique()
      %back = multiply(%h, %two)
      %k: int = scalar(%pass, %pass, function='add')
      yield
    """)
    cloner = Cloner(Builder())
    assert [names[value] for value in wanted_from(forward, backward, cloner)] == ["n", "pass", "h"]
    assert_prints_as(cloner.builder.region, "graph():\n%two = full(shape=(), value=2, dtype=float32)\nyield")


def test_a_branch_yields_a_residual_once():
    graph = """
    graph(%b: bool, %x: float32[2]):
      {0}cond(%b)
        then():
          {1}
        else():
          %t = tanh(%x)
          yield {2}
      yield
    """
    parser, exports = Parser(graph.format("", "yield", "")), Exports()
    (cond,), residual = parser.graph.nodes, parser.values["t"]
    for cloner in (Cloner(Builder()), Cloner(Builder())):
        exports.from_branch(cond, 1, residual, cloner)
        assert cloner.values([residual]) == cond.results
    assert_prints_as(
        parser.graph, graph.format("%r: float32[2] = ", "%u: float32[2] = undefined()\nyield %u", "%t")
    )


def test_a_loop_counts_its_turns_and_lists_a_residual_once():
    parser, exports = (
        Parser("""
    graph(%b: bool, %n: size, %x: float32[%n]):
      loop(%b)
        body():
          %t = tanh(%x)
          yield %b
      yield
    """),
        Exports(),
    )
    graph, (loop,), residual = parser.graph, parser.graph.nodes, parser.values["t"]
    graph.results = [exports.from_loop(loop, graph.nodes, value) for value in (None, residual, residual)]
    assert_prints_as(
        graph,
        """
        graph(%b: bool, %n: size, %x: float32[%n]):
          %zero: int = literal(value=0)
          %empty: list<float32[0]> = list_new()
          %count: int, %ts: list<float32[0]> = loop(%b, %zero, %empty)
            body(%i: int, %earlier: list<float32[0]>):
              %t = tanh(%x)
              %one: int = literal(value=1)
              %next: int = scalar(%i, %one, function='add')
              %all: list<float32[0]> = list_push(%earlier, %t)
              yield %b, %next, %all
          yield %count, %ts, %ts
        """,
    )


CHEAP = "%r = add(%h, %h)"
USE = "%back = multiply(%r, %h)"
# The size of each axis, the rest of the graph, and what is computed again with what is stored for its sake.
REMADE = {
    "a cheap value of a residual": (256, f"{CHEAP}; {USE}; yield", (["r"], ["h"])),
    "through a value that is no residual": (
        256,
        f"%t = add(%h, %h); %r = add(%t, %h); {USE}; yield",
        (["r"], ["h"]),
    ),
    "with a small operand": (256, f"%s = tanh(%v); %r = add(%h, %s); {USE}; yield", (["r"], ["h", "s"])),
    "with a constant": (
        256,
        f"%k = full(shape=(), value=2, dtype=float32); %r = add(%h, %k); {USE}; yield",
        (["r"], ["h"]),
    ),
    "a small value": (16, f"{CHEAP}; {USE}; yield", ([], [])),
    "a result": (256, f"{CHEAP}; {USE}; yield %r", ([], [])),
    "from a result, which the caller may overwrite": (256, f"{CHEAP}; {USE}; yield %h", ([], [])),
    "from an input, likewise": (256, f"%r = add(%h, %x); {USE}; yield", ([], [])),
    "from a large value that is not stored": (256, f"{CHEAP}; %back = exp(%r); yield", ([], [])),
    "an operand of a product": (256, f"{CHEAP}; %back = matmul(%r, %h); yield", ([], [])),
    "a costly value": (
        256,
        f"%a = tanh(%h); %b = tanh(%a); %c = tanh(%b); %r = tanh(%c); {USE}; yield",
        ([], []),
    ),
}


@pytest.mark.parametrize("case", REMADE)
def test_which_residuals_are_computed_again(case):
    size, body, expected = REMADE[case]
    head = f"graph(%x: float32[{size}, {size}], %v: float32[{size}]):; %h = matmul(%x, %x)"
    forward, backward, names = split(f"{head}; {body}".replace("; ", "\n"))
    choice = Rematerialization(forward, backward, backward.free())
    assert tuple(sorted(map(names.get, values)) for values in (choice.remade, choice.sources)) == expected
