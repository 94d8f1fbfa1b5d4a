"""The nodes of a graph that are not tensor ops: control flow, numbers, lists, and the tape's bookkeeping.

A graph means what eager mode would do with it, gradients included: a value that passes through `cond`,
`loop` or a list is still the same tensor on the tape.
"""

from dataclasses import dataclass

from .primitive import Primitive


@dataclass(frozen=True, eq=False)
class Instruction(Primitive):
    """`pure` ones may be dropped when unused. `native` ones can be part of a compiled stretch."""

    name: str
    pure: bool = True
    native: bool = True


# (test) with a region for true and one for false.
COND = Instruction("cond")
# (test, *initial). The body takes the carried values and gives the next test followed by the next values.
LOOP = Instruction("loop")
# A placeholder that is never read, for a path on which a value does not exist.
UNDEFINED = Instruction("undefined")

LITERAL = Instruction("literal")  # attrs: value
SCALAR = Instruction("scalar")  # attrs: function, a key of `symbolic.FUNCTIONS`
ITEM = Instruction("item")  # the number in a one-element tensor
CHECK = Instruction("check", pure=False)  # (test); attrs: error, or None when the next op raises it
UNIQUE = Instruction("unique")  # a positive integer that no other run of any such node gives

LIST_NEW = Instruction("list_new")
LIST_PUSH = Instruction("list_push")  # (list, item)
LIST_POP = Instruction("list_pop")  # (list) -> the list without its last item
LIST_GET = Instruction("list_get")  # (list, distance from the end)
LIST_STACK = Instruction("list_stack")  # (list of tensors of one shape)

# Calls `attrs["function"]` with the operands' run-time values; it returns one value for each result.
HOST_CALL = Instruction("host_call", pure=False, native=False)

TRACKED = Instruction("tracked")  # (tensor) -> whether it needs a gradient
# (tensor) -> the same numbers as a new tensor that needs a gradient; if `recorded`, it passes that gradient on.
LEAF = Instruction("leaf")
GATE = Instruction("gate")  # (tensor, test) -> the tensor, detached unless the test holds
OVERWRITE = Instruction("overwrite")  # (old, new) -> the numbers of `new` in the place of `old` on the tape
# (tensor), whose memory eager mode overwrites here, so that no gradient may use it from now on; attrs: writer
SPOIL = Instruction("spoil", pure=False)
# (*outputs, *cotangents, *inputs, *blocked) -> a gradient for each input, then whether each one is present.
GRAD = Instruction("grad", pure=False)

# Running gradient sums whose owner is known only at run time. A null cell belongs to a tensor that needs no
# gradient. Each backward pass has a number of its own, and a sum from another pass counts as absent.
ACCUMULATOR_NEW = Instruction("cell_new")  # (test) -> a new cell, or null
ACCUMULATOR_ADDRESS = Instruction("cell_address")  # (cell) -> an integer that identifies it; 0 for null
ACCUMULATOR_HAS = Instruction("cell_has")  # (cell, pass)
ACCUMULATOR_TAKE = Instruction("cell_take", pure=False)  # (cell) -> its sum, leaving it empty unless `keep`
ACCUMULATOR_PUT = Instruction("cell_put", pure=False)  # (cell, pass, sum)
