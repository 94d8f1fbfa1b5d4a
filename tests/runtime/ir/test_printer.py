"""The printer numbers a graph's values, wherever they are named, and leaves all other text as it is."""

import pytest
from graphs import parse

from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Region, Value
from oarlock.runtime.ir.printer import graph_text
from oarlock.runtime.ir.symbolic import Sym, require
from oarlock.runtime.ir.types import SIZE


@pytest.mark.parametrize(
    "line",
    [
        "check(%0, error=ValueError('s1 and s99 are 50%7 off'))",
        "spoil(%2, writer='s1')",
        "%3: float32[2*%1+1] = full(shape=(2*%1+1,), value=%1, dtype=float32)",
        "host_call(%2, function=callback, effects=PRINTS)",
        "%3: list<float32[0]> = list_new()",
    ],
)
def test_a_node_prints_as_it_is_written(line):
    text = f"graph(%0: bool, %1: int, %2: float32[%1]):\n  {line}\n  yield %2"
    assert graph_text(parse(text)) == text


def test_the_sizes_in_a_message_are_numbered_too():
    builder = Builder(Region([Value(SIZE)]))
    n = Sym.of(builder.region.params[0])
    with builder.activated():
        require(n != 3, lambda: ValueError(f"{n} is 3"), standalone=True)
    assert "error=ValueError('%0 is 3')" in graph_text(builder.region)
