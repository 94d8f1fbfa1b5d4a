"""An op leaves a loop only if every turn would repeat it and it cannot fail."""

import pytest
from graphs import assert_prints_as, parse

from oarlock.jit.transforms.invariants import hoist_invariants

GRAPH = """
graph(%b: bool, %n: size, %x: float32[2], %open: float32[%n], %at: int64[1]):
  %made = exp(%x)
  %maybe: float32[2] = cond(%b)
    then():
      yield %x
    else():
      %none: float32[2] = undefined()
      yield %none
  {before}
  %y: float32[2] = loop(%b, %x)
    body(%p: float32[2]):
      {inside}
      yield %b, %p
  yield %y
"""
MOVES = {
    "%r = tanh(%x)": True,
    "%r = add(%x, %made)": True,
    "%r = tanh(%x)\n%s = exp(%r)": True,
    "%r = add(%x, %p)": False,
    "%r = tanh(%maybe)": False,
    "%r = tanh(%open)": False,
    "%r = take(%x, %at, axis=0)": False,
    "%r = barrier(%x)": False,
    "%r: int = unique()": False,
}


@pytest.mark.parametrize("nodes", MOVES)
def test_what_moves_ahead_of_a_loop(nodes):
    graph = GRAPH.format(before="", inside=nodes)
    expected = GRAPH.format(before=nodes, inside="") if MOVES[nodes] else graph
    assert_prints_as(hoist_invariants(parse(graph)), expected)


def test_an_op_leaves_nested_loops_but_not_a_branch():
    graph = """
    graph(%b: bool, %x: float32[2]):
      {before}
      loop(%b)
        body():
          loop(%b)
            body():
              {inside}
              yield %b
          cond(%b)
            then():
              %e = exp(%x)
              yield
            else():
              yield
          yield %b
      yield
    """
    op = "%t = tanh(%x)"
    hoisted = hoist_invariants(parse(graph.format(before="", inside=op)))
    assert_prints_as(hoisted, graph.format(before=op, inside=""))
