"""A function that is marked `outlined` is traced once for each form of its arguments. A later call is one node.

So an optimiser's rule costs a large model one node for each parameter, in capture and in every pass after it.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core.mode import settings
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.origin import user_location
from oarlock.runtime.cpu.scheduler import CpuScheduler, has_machine_code
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Value, region_of
from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ops.op import Op
from oarlock.runtime.schedule.routines import Routine

from ...transforms.cloning import closed
from ...transforms.simplify import simplify
from ..core.values import PLAIN, fingerprint
from .state import TracedValue
from .tracer import TensorTracer

_FIRST_INLINED = 32  # calls in a capture. These fuse with the ops round them, which a small model gains by.


class _Outline(NamedTuple):
    """`returned` has, for each item of the function's result, the place of that argument, or None for a new tensor."""

    routine: Routine
    returned: list[int | None]


def _is_plain_op(node: Node) -> bool:
    if not isinstance(node.op, Op) or node.effects is not Effect.NONE:
        return False
    return has_machine_code(node) and not any(any(value.sizes()) for value in node.results)


class Routines:
    """Only a graph that is run as it is may hold calls, since no export and no transform of functions knows them."""

    def __init__(self, tensors: TensorTracer) -> None:
        self._tensors, self._calls, self._is_allowed = tensors, 0, False
        self._outlines: dict[Hashable, _Outline | None] = {}

    @contextlib.contextmanager
    def allowed(self, is_allowed: bool) -> Iterator[None]:
        outer, self._is_allowed = self._is_allowed, is_allowed
        try:
            yield
        finally:
            self._is_allowed = outer

    def takes_call(self) -> bool:
        """Counts a call of a marked function, and says whether it is for `call`."""
        self._calls += 1
        is_plain = not mode.grad_enabled and mode.autocast is None and settings.device is None
        return self._is_allowed and is_plain and self._calls > _FIRST_INLINED

    def call(
        self, function: types.FunctionType, args: Sequence[object], inline: Callable[[], object]
    ) -> object:
        """`args` have tuples in the place of lists. `inline` traces the call in the usual way."""
        given: list[Tensor | Sym] = []
        inputs: list[Value] = []
        form = self._form(tuple(args), given, inputs)
        if form is None:
            return inline()
        if (function, form) not in self._outlines:
            builder = self._tensors.builder
            nodes, count = builder.region.nodes, len(builder.region.nodes)
            result = inline()
            if builder.region.nodes is nodes and len(set(inputs)) == len(inputs):
                self._outlines[function, form] = self._outline(function, nodes[count:], given, inputs, result)
            return result
        outline = self._outlines[function, form]
        return inline() if outline is None else self._append(outline, given, inputs)

    def _form(self, arg: Any, given: list[Tensor | Sym], inputs: list[Value]) -> Hashable | None:
        """All that the function can tell of an argument, or None. Its tensors and symbols join the lists."""
        kind = type(arg)
        if kind in PLAIN:
            return fingerprint(arg)
        if kind is tuple:
            forms = tuple([self._form(part, given, inputs) for part in arg])
            return None if None in forms else (tuple, forms)
        if kind is Sym and arg.atom is not None and arg.numpy_type is None:
            value, form = arg.atom, arg.atom.type
        elif issubclass(kind, Tensor):
            value = self._tensors.held(arg).value
            if any(value.sizes()):
                return None
            form = kind, value.tensor_type.shape, value.tensor_type.dtype
        else:
            return None
        given.append(arg)
        inputs.append(value)
        return form

    def _outline(
        self,
        function: types.FunctionType,
        nodes: list[Node],
        given: list[Tensor | Sym],
        inputs: list[Value],
        result: Any,
    ) -> _Outline | None:
        """From the nodes that one call has appended."""
        places, states = {id(arg): at for at, arg in enumerate(given)}, self._tensors.states
        if type(result) is not tuple or not all(id(item) in states for item in result):
            return None
        made = [states[id(item)] for item in result if id(item) not in places]
        if (
            not all(map(_is_plain_op, nodes))
            or any(state.may_be_view for state in made)
            or len(set(made)) < len(made)
        ):
            return None
        graph, outer = closed(region_of(nodes, [state.held.value for state in made]), inputs)
        if outer != inputs:
            return None
        routine = Routine.of(function.__name__, graph, simplify(graph), CpuScheduler())
        return None if routine is None else _Outline(routine, [places.get(id(item)) for item in result])

    def _append(
        self, outline: _Outline, given: list[Tensor | Sym], inputs: list[Value]
    ) -> tuple[object, ...]:
        tensors, routine = self._tensors, outline.routine
        tensors.builder.location = user_location()
        results = [Value(value.type) for value in routine.graph.results]
        made = iter(tensors.builder.append(ins.CALL, inputs, results, {"routine": routine}).results)
        return tuple(
            [tensors.new(TracedValue(next(made))) if at is None else given[at] for at in outline.returned]
        )
