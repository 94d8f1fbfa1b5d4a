"""A copy shares no value with its graph, and folds the numbers that have become known."""

import pytest
from graphs import Parser, assert_prints_as, parse

from oarlock.jit.transforms.cloning import Cloner, closed
from oarlock.jit.transforms.devices import on_device
from oarlock.runtime.devices import CPU
from oarlock.runtime.ir.builder import Builder

EVERYTHING = """
graph(%b: bool, %n: size, %x: float32[%n]):
  %k: size, %y: float32[%k] = loop(%b, %n, %x)
    body(%m: size, %p: float32[%m]):
      %t = tanh!(%p)
      host_call(%t, function=callback, effects=PRINTS)
      yield %b, %m, %t
  %z = full(shape=(%k, 2), value=%n, dtype=float32)
  yield %y, %z
"""


def values_of(graph):
    regions = [graph, *(region for node in graph.walk() for region in node.regions)]
    return {value for region in regions for value in region.defined()}


def test_a_copy_is_equal_and_has_values_of_its_own():
    graph = parse(EVERYTHING)
    copy = Cloner(Builder()).graph(graph)
    assert_prints_as(copy, EVERYTHING)
    assert [node.recorded for node in copy.walk()] == [False, True, False, False]
    assert values_of(copy).isdisjoint(values_of(graph))


FOLDED = {
    "a size reaches shapes and attributes": (
        """
        graph():
          %two: size = literal(value=2)
          %n: size = scalar(%two, %two, function='mul')
          %y = full(shape=(%n,), value=%two, dtype=float32)
          yield %y
        """,
        """
        graph():
          %y = full(shape=(4,), value=2, dtype=float32)
          yield %y
        """,
    ),
    "a difference of equal numbers": (
        """
        graph(%i: int):
          %r: int = scalar(%i, %i, function='sub')
          yield %r
        """,
        """
        graph(%i: int):
          %r: int = literal(value=0)
          yield %r
        """,
    ),
    "a division by zero is left for the run that reaches it": (
        text := """
        graph():
          %zero: int = literal(value=0)
          %r: int = scalar(%zero, %zero, function='floordiv')
          yield %r
        """,
        text,
    ),
}


@pytest.mark.parametrize("case", FOLDED)
def test_known_numbers_fold(case):
    before, after = FOLDED[case]
    assert_prints_as(Cloner(Builder()).graph(parse(before)), after)


def test_a_closed_region_takes_what_it_uses_and_the_sizes_of_that():
    parser = Parser("""
    graph(%b: bool, %n: size, %x: float32[%n], %unused: float32[2], %first: int):
      %y: float32[%n] = cond(%b)
        then():
          %t = tanh(%x)
          yield %t
        else():
          yield %x
      yield %y
    """)
    graph, outer = closed(parser.graph.nodes[0].regions[0], first=[parser.values["first"]])
    assert outer == [parser.values[name] for name in ("first", "x", "n")]
    assert_prints_as(graph, "graph(%first: int, %x: float32[%n], %n: size):\n%t = tanh(%x)\nyield %t")


def test_a_graph_moves_to_one_device_with_its_lists_and_transfers():
    graph = """
    graph(%x: float32[2]{0}):
      %empty: list<float32[2]{0}> = list_new()
      %xs: list<float32[2]{0}> = list_push(%empty, %x)
      %y: float32[2] = {1}
      yield %xs, %y
    """
    moved = on_device(parse(graph.format("@gpu:0", "transfer!(%x, source='gpu:0', target='cpu')")), CPU)
    assert_prints_as(moved, graph.format("", "copy(%x)"))
    assert moved.nodes[-1].recorded
    assert on_device(moved, CPU) is moved
