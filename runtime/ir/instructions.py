"""The nodes of a graph that are not tensor ops: control flow, numbers, lists, and the tape's bookkeeping.

A graph means what eager mode would do with it, gradients included: a value that passes through `cond`,
`loop` or a list is still the same tensor on the tape.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import FunctionType, UnionType

from . import typing_rules as rules
from .graph import Node
from .primitive import Effect, Primitive
from .symbolic import MAY_RAISE


@dataclass(frozen=True, eq=False, repr=False)
class Instruction(Primitive):
    """The verifier holds each node to all that is declared here."""

    name: str
    typing_rule: Callable[[Node], None]
    attrs: Mapping[str, type | UnionType] = field(default_factory=dict)
    optional_attrs: Mapping[str, type | UnionType] = field(default_factory=dict)
    regions: tuple[str, ...] = ()  # their names
    effects: Effect = Effect.NONE
    optional_effects: Effect = Effect.NONE

    def __repr__(self) -> str:
        return f"<instruction {self.name}>"


class _Scalar(Instruction):
    def effects_with(self, attrs: Mapping[str, object]) -> Effect:
        return Effect.RAISES if attrs.get("function") in MAY_RAISE else Effect.NONE


# (test) -> what the chosen region yields
COND = Instruction("cond", rules.cond, regions=("then", "else"))
# (test, *initial). The body takes the carried values and gives the next test followed by the next values.
LOOP = Instruction("loop", rules.loop, regions=("body",))
# A placeholder that is never read, for a path on which a value does not exist.
UNDEFINED = Instruction("undefined", rules.undefined)
# (test). It raises `error` unless the test holds. With None it only stops native code, and the next op raises.
CHECK = Instruction("check", rules.check, {"error": Exception | None}, effects=Effect.RAISES)
# Calls `function` with the operands' run-time values; it returns one value for each result.
# `keeps` are the places of the operands that the tape keeps for the call's gradient.
HOST_CALL = Instruction(
    "host_call",
    rules.host_call,
    {"function": FunctionType},
    optional_attrs={"keeps": tuple},
    effects=Effect.CALLS_PYTHON | Effect.RAISES,
    optional_effects=Effect.PRINTS | Effect.ADDS_HOOK | Effect.EXTERNAL,
)


class _OfTensors(Instruction):
    result_count = sys.maxsize  # all its results are tensors


# (*operands) -> `function`, a `Mapped`, for `shape[0]` examples that take paths of their own. It becomes ordinary nodes
# only after all differentiation: see `transforms/functional/mapping.py`.
MAP: Instruction = _OfTensors(
    "map", rules.map_, {"function": object, "shape": tuple}, optional_effects=Effect.RAISES
)
# (count) -> any number that is no less. By itself that is the count; under `vmap` it is the greatest of all examples.
UPPER_BOUND = Instruction("upper_bound", rules.upper_bound)
# (tensor), which `vmap` adds up over the examples and over all such nodes of this `slot`. No finished graph has one.
TALLY = Instruction("tally", rules.spoil, {"slot": int}, effects=Effect.WRITES_STATE)

# (*tensors and numbers) -> what the graph of `routine` gives for them, off the tape. See `schedule/routines.py`.
CALL: Instruction = _OfTensors("call", rules.call, {"routine": object})
# (*tensors of fixed shape) -> their bytes in one tensor, as `packing.py` lays them out. Only for a graph's result.
PACK = Instruction("pack", rules.pack)

LITERAL = Instruction("literal", rules.literal, {"value": int | float})
# (*numbers) -> `symbolic.FUNCTIONS[function]` of them
SCALAR: Instruction = _Scalar("scalar", rules.scalar, {"function": str})
# (tensor of one element) -> its number
ITEM = Instruction("item", rules.item)
# A positive integer that no other run of any such node gives.
UNIQUE = Instruction("unique", rules.unique, effects=Effect.FRESH)

LIST_NEW = Instruction("list_new", rules.list_new)
# (list, item) -> the list with that item last
LIST_PUSH = Instruction("list_push", rules.list_push)
# (list) -> the list without its last item
LIST_POP = Instruction("list_pop", rules.list_pop)
# (list, distance from the end) -> an item
LIST_GET = Instruction("list_get", rules.list_get)
# (list of tensors of one shape) -> those, along a new first axis
LIST_STACK = Instruction("list_stack", rules.list_stack)

# (tensor) -> whether it needs a gradient
TRACKED = Instruction("tracked", rules.tracked, effects=Effect.READS_STATE)
# (tensor) -> the same numbers as a new tensor that needs a gradient; if `recorded`, it passes that gradient on.
LEAF = Instruction("leaf", rules.leaf, effects=Effect.FRESH)
# (tensor, test) -> the tensor, detached unless the test holds
GATE = Instruction("gate", rules.gate)
# (old, new) -> the numbers of `new` in the place of `old` on the tape
OVERWRITE = Instruction("overwrite", rules.overwrite)
# (tensor), whose memory eager mode overwrites here, so that no gradient may use it from now on
SPOIL = Instruction("spoil", rules.spoil, {"writer": str}, effects=Effect.WRITES_STATE)
# The ops between one that `begins` and the next that does not are computed again for their gradients, and keep nothing.
CHECKPOINT = Instruction("checkpoint", rules.unconnected, {"begins": bool}, effects=Effect.WRITES_STATE)
# (tensor) -> the same numbers, off the tape. What is computed from them is not merged with an earlier, equal node.
FENCE = Instruction("fence", rules.leaf, effects=Effect.FRESH)
# (*outputs, *cotangents, *inputs, *blocked) -> a gradient for each input, then whether each one is present.
# It calls Python if it may meet a hook or a `PyLayer` that the graph has made.
GRAD = Instruction(
    "grad",
    rules.grad,
    {"outputs": int, "retain": bool, "create_graph": bool},
    optional_attrs={"accumulates": bool},
    effects=Effect.READS_STATE | Effect.WRITES_STATE | Effect.RAISES,
    optional_effects=Effect.CALLS_PYTHON,
)

# An accumulator holds a running gradient sum whose owner is known only at run time. A null one belongs to a tensor
# that needs no gradient. Each backward pass has a number of its own, and a sum from another pass counts as absent.

# (test) -> a new accumulator, or null
ACCUMULATOR_NEW = Instruction("cell_new", rules.accumulator_new, effects=Effect.FRESH)
# (accumulator) -> an integer that identifies it; 0 for null
ACCUMULATOR_ADDRESS = Instruction("cell_address", rules.accumulator_address)
# (accumulator, pass) -> whether it holds a sum of that pass
ACCUMULATOR_HAS = Instruction("cell_has", rules.accumulator_has, effects=Effect.READS_STATE)
# (accumulator) -> its sum, leaving it empty unless `keep`
ACCUMULATOR_TAKE = Instruction(
    "cell_take", rules.accumulator_take, {"keep": bool}, effects=Effect.READS_STATE | Effect.WRITES_STATE
)
# (accumulator, pass, sum)
ACCUMULATOR_PUT = Instruction("cell_put", rules.accumulator_put, effects=Effect.WRITES_STATE)
# If those two are `recorded`, the sum is on the tape, and has an accumulator of its own. That is put into a companion
# of the accumulator that holds the sum, and taken from there: see `transforms/tracking.py`.
# (accumulator) -> its companion, which is the same one each time; null for null
ACCUMULATOR_COMPANION = Instruction("cell_companion", rules.accumulator_companion)
