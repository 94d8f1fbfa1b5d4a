"""Each instruction takes its well-typed nodes, and the verifier names it when a node is not."""

import re

import pytest
from graphs import INSTRUCTIONS, Parser, parse

from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.verifier import InvalidGraph, verify

PARAMS = (
    "%b: bool, %i: int, %n: size, %f: float, %x: float32[2], %d: float64[2], %m: float32[%n, 2], %one: int32[1], "
    "%z: complex64[], %mask: bool[2], %xs: list<float32[0]>, %ns: list<int>, %c: cell, %o: object"
)
GRAD = "outputs=1, retain=False, create_graph=False"


def cond(head, then, otherwise):
    return f"{head}; then():; yield {then}; else():; yield {otherwise}"


def loop(head, params, results):
    return f"{head}; body({params}):; yield {results}"


WELL_TYPED = [
    cond("%r: float32[2], %k: int = cond(%b)", "%x, %i", "%x, %n"),
    cond("cond(%b)", "", ""),
    loop("%r: float32[2] = loop(%b, %x)", "%p: float32[2]", "%b, %p"),
    "%r: list<int> = undefined()",
    "check(%b, error=None)",
    "check(%b, error=ValueError('no'))",
    "%r: object, %k: int = host_call(%x, %o, function=callback)",
    "%r: float32[2] = host_call(%x, function=callback, keeps=(0,), effects=PRINTS | ADDS_HOOK | EXTERNAL)",
    "%r: bool = literal(value=True)",
    "%r: float = literal(value=0.5)",
    "%r: int = scalar(%i, %n, function='add')",
    "%r: bool = scalar(%i, %f, function='lt')",
    "%r: float = scalar(%i, %i, function='truediv')",
    "%r: float = scalar(%b, %f, %f, function='select')",
    "%r: int = scalar(%f, function='int')",
    "%r: float = scalar(%f, function='sqrt')",
    "%r: float = scalar(%f, function='neg')",
    "%r: bool = scalar(%b, function='not_')",
    "%r: bool = scalar(%b, %b, function='xor')",
    "%r: int = item(%one)",
    "%r: int = unique()",
    "%r: size = upper_bound(%i)",
    "%r: float32[2], %k: bool[2] = map(%x, %i, function=callback, shape=(2,))",
    "tally(%x, slot=0)",
    "checkpoint(begins=True)",
    "%r: float32[2] = fence(%x)",
    "%r: float32[2] = call(%x, routine=routine)",
    "%r: uint8[32] = pack(%x, %d)",
    "%r: list<cell> = list_new()",
    "%r: list<float32[0]> = list_push(%xs, %x)",
    "%r: list<int> = list_pop(%ns)",
    "%r: float32[%n] = list_get(%xs, %i)",
    "%r: float32[%n, 2] = list_stack(%xs)",
    "%r: bool = tracked(%x)",
    "%r: float32[2] = leaf(%x)",
    "%r: float32[2] = gate(%x, %b)",
    "%r: float32[2] = overwrite(%x, %x)",
    "spoil(%x, writer='add_')",
    f"%r: float64[2], %k: bool = grad(%x, %x, %d, %m, {GRAD})",
    f"%r: float64[2], %k: bool = grad(%x, %x, %d, {GRAD}, accumulates=True, effects=CALLS_PYTHON)",
    "%r: cell = cell_new(%b)",
    "%r: int = cell_address(%c)",
    "%r: cell = cell_companion(%c)",
    "%r: cell = cell_take(%c, keep=False)",
    "%r: bool = cell_has(%c, %i)",
    "%r: float32[2] = cell_take(%c, keep=True)",
    "cell_put(%c, %i, %x)",
    "%r: float32[2] = add(%x, %x)",
    "%r: int64[%k], %k: size = nonzero(%mask)",
]

# Each with a part of its message.
ILL_TYPED = {
    cond("cond(%i)", "", ""): "operands, [int] is given where [bool]",
    cond("%r: float32[2] = cond(%b)", "%x", "%d"): "branch's results, [float64[2]]",
    "cond(%b); then():; yield": "takes 2 regions, not 1",
    "cond(%b); then(%p: int):; yield; else():; yield": "branch's parameters",
    loop("%r: int = loop(%b, %f)", "%p: int", "%b, %p"): "operands, [bool, float]",
    loop("%r: int = loop(%b, %i)", "%p: int", "%p"): "body's results, [int]",
    loop("%r: float = loop(%b, %i)", "%p: int", "%b, %p"): "results, [float]",
    "undefined()": "one result, not 0",
    "%r: int = undefined(%i)": "operands, [int] is given where []",
    "check(%i, error=None)": "operands, [int]",
    "check(%b)": "needs the attribute error",
    "check(%b, error='no')": "attribute error must be",
    "check(%b, error=None, effects=PRINTS)": "cannot have the effect PRINTS",
    "host_call(function=3)": "attribute function must be",
    "host_call(function=callback, shows=True)": "no attribute shows",
    "host_call(%x, function=callback, keeps=(1,))": "keeps the operands (1,)",
    "host_call(function=callback, effects=WRITES_STATE)": "cannot have the effect WRITES_STATE",
    "%r: int = literal(value=True)": "results, [int] is given where [bool]",
    "%r: int = literal(value=%i)": "attribute value must be",
    "%r: int = scalar(%i, function='cube')": "no function 'cube'",
    "%r: int = scalar(%i, function='add')": "operands, [int] is given where [int, int]",
    "%r: float = scalar(%i, %f, function='add')": "operands, [int, float]",
    "%r: int = scalar(%i, %i, function='lt')": "results, [int]",
    "%r: int = scalar(%i, %i, function='truediv')": "results, [int]",
    "%r: int = scalar(%b, %i, %f, function='select')": "operands, [bool, int, float]",
    "%r: float = scalar(%i, function='sqrt')": "operands, [int]",
    "%r: bool = scalar(%i, function='not_')": "operands, [int]",
    "%r: float = scalar(%f, %f, function='xor')": "xor takes no float",
    "%r: float = scalar(%x, function='float')": "operand 0 must be a number, and is float32[2]",
    "%r: float = item(%one)": "results, [float]",
    "%r: float = item(%x)": "not one real number",
    "%r: float = item(%z)": "not one real number",
    "%r: float = unique()": "results, [float]",
    "%r: int = upper_bound(%f)": "operands, [float]",
    "%r: int = map(%x, function=callback, shape=(2,))": "result 0 must be a tensor",
    "tally(%i, slot=0)": "operand 0 must be a tensor",
    "checkpoint(%x, begins=True)": "operands, [float32[2]] is given where []",
    "%r: float64[2] = fence(%x)": "results, [float64[2]]",
    "%r: float32[2] = call(%d, routine=routine)": "operands, [float64[2]]",
    "%r: uint8[24] = pack(%x, %d)": "results, [uint8[24]]",
    "%r: uint8[8] = pack(%m)": "fixed shapes",
    "%r: int = list_new()": "result 0 must be a list",
    "%r: list<float32[0]> = list_push(%xs, %d)": "float64[2] is no item",
    "%r: list<int> = list_push(%ns)": "operands, [list<int>]",
    "%r: list<int> = list_pop(%xs)": "results, [list<int>]",
    "%r: list<int> = list_pop()": "operand 0 must be a list, and is missing",
    "%r: int = list_get(%ns, %f)": "operands, [list<int>, float]",
    "%r: float32[2, 2] = list_get(%xs, %i)": "float32[2, 2] is no item",
    "%r: float32[2] = list_stack(%xs)": "float32[] is no item",
    "%r: float32[] = list_stack(%xs)": "no axis for the items",
    "%r: int64[2] = list_stack(%ns)": "is no item of a list<int>",
    "%r: bool = tracked(%f)": "operand 0 must be a tensor",
    "%r: float32[3] = leaf(%x)": "results, [float32[3]]",
    "%r: float32[2] = gate(%x, %i)": "operands, [float32[2], int]",
    "%r: float32[2] = overwrite(%x, %d)": "operands, [float32[2], float64[2]]",
    "%r: float32[2] = spoil(%x, writer='add_')": "results, [float32[2]] is given where []",
    f"%r: float32[2], %k: bool = grad(%x, %d, %x, {GRAD})": "cotangents, [float64[2]]",
    f"%r: float32[2], %k: bool = grad(%x, %x, %d, {GRAD})": "results, [float32[2], bool]",
    f"%r: float32[2], %k: bool = grad(%x, %x, {GRAD})": "2 operands do not make 1 outputs and 1 inputs",
    f"%r: float32[2] = grad(%x, %x, %x, {GRAD})": "results, [float32[2]] is given where []",
    "%r: object = cell_new(%b)": "results, [object]",
    "%r: int = cell_address(%o)": "operands, [object]",
    "%r: cell = cell_companion(%o)": "operands, [object]",
    "%r: bool = cell_has(%c)": "operands, [cell]",
    "%r: float = cell_take(%c, keep=True)": "result 0 must be a tensor",
    "cell_put(%c, %i, %f)": "operand 2 must be a tensor",
    "%r: float64[2] = add(%x, %x)": "results, [float64[2]]",
    "%r: float32[2] = add(%x, %f)": "takes only tensors",
    "%r: float32[2], %k: int = add(%x, %x)": "results, [float32[2], int]",
    "%r: float32[2] = add(%x, %x, effects=EXTERNAL)": "cannot have the effect EXTERNAL",
}


def graph_with(node):
    return "\n".join([f"graph({PARAMS}):", *node.split("; "), "yield"])


def name_in(node):
    return re.search(r"(\w+)\(", node)[1]


def test_the_tables_cover_every_instruction():
    for table in (WELL_TYPED, ILL_TYPED):
        assert set(map(name_in, table)) >= set(INSTRUCTIONS)


@pytest.mark.parametrize("node", WELL_TYPED)
def test_a_well_typed_node_passes(node):
    (only,) = parse(graph_with(node)).nodes
    assert only.op.name == name_in(node)


@pytest.mark.parametrize("node", ILL_TYPED)
def test_an_ill_typed_node_is_named(node):
    graph = Parser(graph_with(node)).graph
    with pytest.raises(InvalidGraph) as caught:
        verify(graph)
    title, *lines = str(caught.value).splitlines()
    assert title.startswith(f"{name_in(node)}: ") and ILL_TYPED[node] in title
    assert any(line.endswith("<---") for line in lines)


EFFECTS = {
    "%r: int = scalar(%i, %i, function='add')": Effect.NONE,
    "%r: int = scalar(%i, %i, function='mod')": Effect.RAISES,
    "%r: int = unique()": Effect.FRESH,
    "host_call(function=callback, effects=PRINTS)": Effect.CALLS_PYTHON | Effect.RAISES | Effect.PRINTS,
    "%r = add(%x, %x)": Effect.NONE,
    "%r = take(%x, %one, axis=0)": Effect.RAISES,
    "%r = barrier(%x)": Effect.EXTERNAL,
}


@pytest.mark.parametrize("node", EFFECTS)
def test_a_node_has_the_effects_of_its_op_and_those_it_is_given(node):
    assert parse(graph_with(node)).nodes[0].effects == EFFECTS[node]


def test_a_node_cannot_lose_an_effect():
    graph = parse(graph_with("check(%b, error=None)"))
    graph.nodes[0].effects = Effect.NONE
    with pytest.raises(InvalidGraph, match="check: it lacks the effect RAISES"):
        verify(graph)
