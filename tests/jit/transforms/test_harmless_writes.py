"""A `spoil` node stays only if a backward pass may come after it and need what it overwrites."""

import pytest
from graphs import Parser, assert_prints_as, parse

from oarlock.jit.transforms.overwrites import remove_harmless_writes, seen_by_the_tape

SPOIL = "spoil(%h, writer='add_')"


def grad(retain):
    return f"%g: float32[2], %p: bool = grad(%y, %x, %x, outputs=1, retain={retain}, create_graph=False)"


def graph(body):
    return "\n".join(["graph(%b: bool, %x: float32[2]):", "%h = add!(%x, %x)", *body.split("; ")])


# The gradient of `sin` reads its operand, and that of `add` reads nothing.
STAYS = {
    f"%y = sin!(%h); {SPOIL}; yield %y": True,
    f"%y = add!(%h, %h); {SPOIL}; yield %y": False,
    f"%y = sin(%h); {SPOIL}; yield %y": False,
    f"%y = sin!(%h); {SPOIL}; yield %x": False,
    f"{SPOIL}; %y = sin!(%h); yield %y": False,
    f"%v = reshape!(%h, shape=(1, 2)); %y = sin!(%v); {SPOIL}; yield %y": True,
    f"%v = copy!(%h); %y = sin!(%v); {SPOIL}; yield %y": False,
    f"%y = sin!(%h); {SPOIL}; {grad(False)}; yield %g": True,
    f"%y = sin!(%h); {grad(False)}; {SPOIL}; yield %y": False,
    f"%y = sin!(%h); {grad(True)}; {SPOIL}; yield %y": True,
    f"%y: float32[2] = cond(%b); then():; %s = sin!(%h); yield %s; else():; {SPOIL}; yield %x; yield %y": False,
    f"%y: float32[2] = loop(%b, %x); body(%p: float32[2]):; {SPOIL}; %s = sin!(%h); yield %b, %s; yield %y": True,
}


@pytest.mark.parametrize("body", STAYS)
def test_which_writes_stay(body):
    found = parse(graph(body))
    remove_harmless_writes(found)
    assert_prints_as(found, graph(body if STAYS[body] else body.replace(f"{SPOIL}; ", "")))


def test_the_tape_sees_the_write_the_op_that_it_spoils_and_the_views_between():
    parser = Parser(
        graph(f"%v = reshape!(%h, shape=(1, 2)); %s = sin!(%v); %y = add!(%s, %s); {SPOIL}; yield %y")
    )
    assert sorted(node.op.name for node in seen_by_the_tape(parser.graph)) == ["reshape", "sin", "spoil"]
