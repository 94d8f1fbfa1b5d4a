"""A slice of a static program as a saved model, and a saved model as a static program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.mode import eagerly
from oarlock.eager.functions.creation import zeros
from oarlock.eager.layers import Parameter
from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import INT, TensorType
from oarlock.runtime.ops import movement

from ..errors import ExportError
from ..function.closed import Exported, Input, InputSize, Random, Source, Weight, unused_name
from ..function.structure import Slot, leaves
from ..options import InputSpec
from ..static import slicing
from ..static.draft import Draft, Variable
from ..static.operations import declared_shape
from ..static.scope import Scope, as_array
from ..static.tracer import StaticTracer, building
from ..static.values import Value
from .model_files import Modes, model_file, read_model, write_model


def save_slice(
    prefix: str, draft: Draft, feeds: Sequence[Value], fetches: Sequence[Value], scope: Scope
) -> None:
    fed = [draft.variables.get(draft.key_of(x)) for x in feeds]
    inputs = [variable for variable in dict.fromkeys(fed) if variable is not None]
    if len(inputs) < len(fed):
        raise ValueError(
            "save_inference_model: each of feed_vars must come from static.data, and be there once"
        )
    with eagerly():
        exported = _exported(draft, inputs, [draft.value_of(x) for x in fetches], scope)
        write_model(prefix, {"forward": Modes(exported, exported)})


def _exported(draft: Draft, inputs: list[Variable], results: list[ir.Value], scope: Scope) -> Exported:
    draws = [draft.latest(draft.draws)] * (draft.draws in draft.current)
    part = slicing.cut(draft, results, [variable.name for variable in inputs])
    is_random = draft.key in part.numbers
    if is_random:
        part = slicing.cut(draft, results + draws, [variable.name for variable in inputs])
    part.variables += [variable for variable in inputs if variable not in part.variables]
    graph = part.graph(taped=True)
    for node in graph.walk():
        if node.op is ins.HOST_CALL:
            raise ExportError("py_func, Print or a PyLayer needs Python while the graph runs", node.location)
    sources: dict[ir.Value, Source] = {}
    for param, variable in zip(graph.params, part.variables):
        if variable in inputs:
            sources[param] = Input(index := inputs.index(variable))
            sizes = enumerate(param.tensor_type.shape)
            sources |= {
                size.atom: InputSize(index, at) for at, size in sizes if type(size) is Sym and size.atom
            }
        elif not variable.persistable or any(param.sizes()):
            raise ValueError(
                f"save_inference_model: the fetches need {variable.name!r}, which feed_vars lacks"
            )
        else:
            array = as_array(
                scope.held(variable.name).array, param.tensor_type, f"{variable.name!r} in the scope"
            )
            kind: Any = "parameter" if isinstance(variable.handle, Parameter) else "buffer"
            sources[param] = Weight(variable.name, wrap(array), kind, variable.value in draft.tracked)
    for param, number in zip(graph.params[len(part.variables) :], part.numbers):
        if number in draft.numbers:
            graph.nodes.insert(0, ir.Node(ins.LITERAL, [], {"value": draft.numbers[number]()}, [param]))
        else:
            sources[param] = Random.KEY if number is draft.key else Random.DRAWS
    graph.params = list(sources)
    count: Slot | int = 0
    if is_random:
        start = next(param for param, source in sources.items() if source is Random.DRAWS)
        graph.nodes.append(
            ir.Node(ins.SCALAR, [graph.results[-1], start], {"function": "sub"}, [ir.Value(INT)])
        )
        graph.results[-1], count = graph.nodes[-1].result, Slot(len(results))
    specs = tuple(
        InputSpec(declared_shape(v.value.tensor_type), v.value.tensor_type.dtype, v.name) for v in inputs
    )
    outputs = [Slot(at) for at in range(len(results))]
    arguments = tuple(map(Slot, range(len(inputs)))), dict[str, Any]()
    return Exported(
        graph, tuple(sources.values()), specs, arguments, outputs if outputs[1:] else outputs[0], (), count
    )


def load_into(prefix: str, draft: Draft, startup: Draft, scope: Scope) -> tuple[list[str], list[Value]]:
    """Appends the model's `forward`, for evaluation, to an empty draft. Gives its feeds' names and its results."""
    with eagerly():
        modes = read_model(prefix).functions.get("forward")
    outputs = [leaf for leaf in leaves(modes.eval.outputs) if leaf is not None] if modes else []
    if modes is None or not all(
        type(leaf) is Slot and type(modes.eval.graph.results[leaf.index].type) is TensorType
        for leaf in outputs
    ):
        raise ValueError(f"{model_file(prefix)} has no `forward` that gives only tensors; use jit.load")
    exported, arrays = modes.eval, {}
    feeds = [str(spec.name) for spec in exported.inputs]
    with building(draft, startup) as tracer:
        variables = [Variable.of(name, spec.shape, spec.dtype) for name, spec in zip(feeds, exported.inputs)]
        inputs = [draft.handle(draft.declare(variable)) for variable in variables]
        taken = _Taken(scope, set(feeds))
        given: list[Any] = []
        for source in exported.sources:
            if type(source) is Weight and source.kind != "constant":
                name = taken.claim(source.name)
                given.append(_persistable(tracer, name, source))
                arrays[name] = given[-1]._data.type, source.tensor.numpy()
            elif type(source) is Weight:
                given.append(source.tensor)
            elif type(source) is Input:
                given.append(inputs[source.index])
            elif type(source) is InputSize:
                given.append(inputs[source.index]._dims[source.axis])
            else:
                given.append(Sym.of(draft.key if source is Random.KEY else draft.draws))
        args = [x if type(x) is Sym else tracer.value(x) for x in given]
        results = slicing.inline(draft, exported.graph, args, "loaded_model")
        result_of = lambda item: results[item.index] if type(item) is Slot else item
        for write in exported.writes:
            if write.happened is not False and type(exported.sources[write.param]) is Weight:
                tracer.write(
                    given[write.param],
                    movement.detach(draft.handle(result_of(write.value))),
                    "a loaded model",
                )
        if exported.draws != 0:
            draft.assign(
                draft.draws,
                draft.emit(
                    ins.SCALAR, [draft.draws, draft.number(result_of(exported.draws))], INT, function="add"
                ),
            )
    scope.load(arrays)
    return feeds, [draft.handle(result_of(leaf)) for leaf in outputs]


class _Taken:
    def __init__(self, scope: Scope, names: set[str]) -> None:
        self.scope, self.names = scope, names

    def __contains__(self, name: str) -> bool:
        return name in self.names or self.scope.find_var(name) is not None

    def claim(self, name: str) -> str:
        self.names.add(name := unused_name(name, self))
        return name


def _persistable(tracer: StaticTracer, name: str, weight: Weight) -> Value:
    blank = lambda: zeros(weight.tensor._dims, weight.tensor.dtype)
    return (
        tracer.parameter(name, blank, weight.trainable)
        if weight.kind == "parameter"
        else tracer.persistent(name, blank)
    )
