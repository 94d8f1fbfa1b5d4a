"""What no result needs goes, unless running it can be observed."""

import pytest
from graphs import assert_prints_as, parse

from oarlock.jit.transforms.dead_code import remove_dead_code

HEAD = "graph(%b: bool, %i: int, %x: float32[2], %m: float32[2, 2], %at: int64[1], %c: cell):"
UNUSED_NODE_STAYS = {
    "%r = tanh(%x)": False,
    "%r: int = scalar(%i, %i, function='add')": False,
    "%r: int = unique()": False,
    "%r: bool = tracked(%x)": False,
    "%r: float32[2] = leaf(%x)": False,
    "%r: cell = cell_new(%b)": False,
    "%r: bool = cell_has(%c, %i)": False,
    "%r: int = scalar(%i, %i, function='mod')": True,
    "%r = take(%x, %at, axis=0)": True,
    "%r = cholesky(%m)": True,
    "%r = barrier(%x)": True,
    "check(%b, error=None)": True,
    "%r: object = host_call(function=callback)": True,
    "spoil(%x, writer='add_')": True,
    "%r: float32[2] = cell_take(%c, keep=False)": True,
    "cell_put(%c, %i, %x)": True,
    "%r: float32[2], %p: bool = grad(%x, %x, %x, outputs=1, retain=False, create_graph=False)": True,
}


@pytest.mark.parametrize("node", UNUSED_NODE_STAYS)
def test_an_unused_node_stays_only_for_its_effects(node):
    graph = f"{HEAD}\n{node}\nyield %x"
    assert_prints_as(
        remove_dead_code(parse(graph)), graph if UNUSED_NODE_STAYS[node] else f"{HEAD}\nyield %x"
    )


CASES = {
    "a number that a shape or an attribute names is used": (
        """
        graph(%i: size):
          %n: size = scalar(%i, %i, function='add')
          %unused: size = scalar(%i, %i, function='mul')
          %fill: int = scalar(%i, %i, function='sub')
          %y = full(shape=(%n,), value=%fill, dtype=float32)
          yield %y
        """,
        """
        graph(%i: size):
          %n: size = scalar(%i, %i, function='add')
          %fill: int = scalar(%i, %i, function='sub')
          %y = full(shape=(%n,), value=%fill, dtype=float32)
          yield %y
        """,
    ),
    "a branch loses an unused result": (
        """
        graph(%b: bool, %x: float32[2]):
          %unused: float32[2], %y: float32[2] = cond(%b)
            then():
              %e = exp(%x)
              %t = tanh(%x)
              yield %e, %t
            else():
              yield %x, %x
          yield %y
        """,
        """
        graph(%b: bool, %x: float32[2]):
          %y: float32[2] = cond(%b)
            then():
              %t = tanh(%x)
              yield %t
            else():
              yield %x
          yield %y
        """,
    ),
    "a branch without results stays only for an effect inside": (
        """
        graph(%a: bool, %b: bool, %x: float32[2]):
          %unused: float32[2] = cond(%a)
            then():
              yield %x
            else():
              yield %x
          cond(%a)
            then():
              check(%b, error=None)
              yield
            else():
              yield
          yield
        """,
        """
        graph(%a: bool, %b: bool, %x: float32[2]):
          cond(%a)
            then():
              check(%b, error=None)
              yield
            else():
              yield
          yield
        """,
    ),
    "a loop carries what its test or a later turn needs, and nothing that only feeds itself": (
        """
        graph(%b: bool, %i: int, %x: float32[2]):
          %0: float32[2], %y: float32[2], %1: float32[2], %2: int = loop(%b, %x, %x, %x, %i)
            body(%idle: float32[2], %p: float32[2], %q: float32[2], %k: int):
              %e = exp(%idle)
              %t = tanh(%q)
              %more: bool = scalar(%k, %i, function='lt')
              yield %more, %e, %q, %t, %k
          yield %y
        """,
        """
        graph(%b: bool, %i: int, %x: float32[2]):
          %y: float32[2], %1: float32[2], %2: int = loop(%b, %x, %x, %i)
            body(%p: float32[2], %q: float32[2], %k: int):
              %t = tanh(%q)
              %more: bool = scalar(%k, %i, function='lt')
              yield %more, %q, %t, %k
          yield %y
        """,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_dead_code_is_removed(case):
    before, after = CASES[case]
    assert_prints_as(remove_dead_code(parse(before)), after)


@pytest.mark.parametrize("for_host", [False, True])
def test_the_op_behind_a_silent_check_stays_for_the_host_level(for_host):
    op = "%r = add(%x, %x)\n"
    graph = f"{HEAD}\ncheck(%b, error=None)\n{op}yield"
    assert_prints_as(remove_dead_code(parse(graph), for_host), graph if for_host else graph.replace(op, ""))
