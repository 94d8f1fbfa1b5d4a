"""Says what each param of the graph is. One that stands for nothing from outside becomes a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from oarlock.eager import Tensor
from oarlock.eager.core.generator import generator
from oarlock.eager.layers import Layer, Parameter
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value, region_of
from oarlock.runtime.ir.types import OBJECT

from ...capture.control.capture import Capture
from ...capture.core.values import Refusal
from ...capture.entry import assembly
from ...capture.tensors.state import TensorState
from ...errors import CaptureError
from ..closed import Input, ParamSource, Random, Weight, WeightKind, input_sources, unused_name


def param_of(capture: Capture, state: TensorState) -> Value:
    assert state.source is not None
    return capture.outside.param(state.source.access, None)


def _expressions(capture: Capture) -> list[str]:
    """The code that fetches each param."""
    return [access.code for access in capture.outside.guards.inputs.values()]


def real_values(
    capture: Capture, target: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> dict[Value, object]:
    """What a captured call would pass for each param now."""
    fetch = assembly.assemble(capture.outside, [f"return [{', '.join(_expressions(capture))}]"])
    return dict(zip(capture.graph.params, fetch(None, None)(target, args, kwargs)))


def explain_params(
    capture: Capture,
    real: Mapping[Value, object],
    examples: Sequence[Tensor],
    layer: Layer | None,
    written: set[Value],
    aliased: set[Value],
) -> tuple[ParamSource, ...]:
    """Leaves the graph just the params that have a source, and gives those sources."""
    outside, graph, tensors = capture.outside, capture.graph, capture.tensors
    found: dict[Value, ParamSource] = {}
    for index, x in enumerate(examples):
        found |= input_sources(param_of(capture, tensors.state(x)), index)
    used = {*region_of(graph.nodes, graph.results).free(), *written, *aliased}
    put_on_tape = {state.first.value: param_of(capture, state) for state in tensors.inputs if state.toggled}
    weights, random = _Weights(layer), {f"{outside.constant(generator)}.{r.value}": r for r in Random}
    first: list[Node] = []
    for (param, given), expression in zip(real.items(), _expressions(capture)):
        if param in found or param not in used:
            continue
        if param.type is OBJECT:
            raise Refusal(
                CaptureError("the function hands on a Python object whose kind depends on the data")
            )
        if expression in random:
            found[param] = random[expression]
        elif not isinstance(given, Tensor):
            first.append(Node(ins.LITERAL, [], {"value": given}, [param]))
        elif param in put_on_tape:
            first.append(Node(ins.LEAF, [put_on_tape[param]], {}, [param], recorded=True))
        else:
            found[param] = weights.of(given, param in written)
    graph.params, graph.nodes = sorted(found, key=lambda param: param.id), first + graph.nodes
    return tuple(found[param] for param in graph.params)


class _Weights:
    """Names the outside tensors: as their layer does, or else by their kind."""

    def __init__(self, layer: Layer | None) -> None:
        entries = {} if layer is None else Layer.to_static_state_dict(layer, use_hook=False)
        self.names = {id(x): name for name, x in reversed(entries.items())}
        self.taken = set(entries)

    def of(self, x: Tensor, is_written: bool) -> Weight:
        kind: WeightKind = "constant"
        if isinstance(x, Parameter):
            kind = "parameter"
        elif is_written or id(x) in self.names:
            kind = "buffer"
        if id(x) not in self.names:
            self.names[id(x)] = unused_name(x.name if kind == "parameter" else kind, self.taken)
            self.taken.add(self.names[id(x)])
        return Weight(self.names[id(x)], x, kind, x._current_edge() is not None)


def add_leaves(graph: Region, sources: Sequence[ParamSource], examples: Sequence[Tensor]) -> None:
    """If the graph takes gradients, passes each param that needs one through a `leaf` node."""
    if not any(node.op is ins.GRAD for node in graph.walk()):
        return
    for at, (param, source) in enumerate(zip(list(graph.params), sources)):
        if isinstance(source, Input | Weight):
            x = examples[source.index] if isinstance(source, Input) else source.tensor
            if x._current_edge() is not None:
                graph.params[at] = Value(param.type)
                graph.nodes.insert(0, Node(ins.LEAF, [graph.params[at]], {}, [param], recorded=True))
