"""A slice of a static program as a saved model, and a saved model as a static program."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.mode import eagerly
from oarlock.eager.functions.creation import zeros
from oarlock.eager.layers import Parameter
from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.types import TensorType

from ..errors import ExportError
from ..function.closed import ClosedFunction, Weight, WeightKind, unused_name
from ..function.inlining import inline
from ..function.structure import Slot, leaves
from ..static import slicing
from ..static.builder import ProgramBuilder
from ..static.inlining import IntoProgram
from ..static.keys import Variable
from ..static.scope import Scope, as_array
from ..static.tracer import StaticTracer, building
from ..static.values import Value
from .model_files import Modes
from .model_paths import load_forward, write_model


def save_slice(
    prefix: str, builder: ProgramBuilder, feeds: Sequence[Value], fetches: Sequence[Value], scope: Scope
) -> None:
    fed = [builder.keys.variables.get(builder.key_of(x)) for x in feeds]
    inputs = [variable for variable in dict.fromkeys(fed) if variable is not None]
    if len(inputs) < len(fed):
        raise ValueError(
            "save_inference_model: each of feed_vars must come from static.data, and be there once"
        )
    with eagerly():
        function = _as_model(builder, inputs, [builder.value_of(x) for x in fetches], scope)
        write_model(prefix, {"forward": Modes(function, function)})


def _as_model(
    builder: ProgramBuilder, inputs: list[Variable], results: list[ir.Value], scope: Scope
) -> ClosedFunction:
    fed = [variable.name for variable in inputs]
    part = slicing.cut(builder, results, fed)
    if builder.numbers.key in part.numbers:
        part = slicing.cut(builder, results, fed, draws=True)
    weights = {v: _weight(builder, v, scope) for v in part.variables if v not in inputs}
    function = part.as_model(inputs, weights)
    for node in function.graph.walk():
        if node.op is ins.HOST_CALL:
            raise ExportError("py_func, Print or a PyLayer needs Python while the graph runs", node.location)
    return function if len(results) > 1 else dataclasses.replace(function, outputs=Slot(0))


def _weight(builder: ProgramBuilder, variable: Variable, scope: Scope) -> Weight:
    name, value = variable.name, variable.value
    if not variable.persistable or any(value.sizes()):
        raise ValueError(f"save_inference_model: the fetches need {name!r}, which feed_vars lacks")
    array = as_array(scope.held(name).array, value.tensor_type, f"{name!r} in the scope")
    kind: WeightKind = "parameter" if isinstance(variable.handle, Parameter) else "buffer"
    return Weight(name, wrap(array), kind, value in builder.flags.tracked)


def load_into(
    prefix: str, parameters: str | None, builder: ProgramBuilder, startup: ProgramBuilder, scope: Scope
) -> tuple[list[str], list[Value]]:
    """Appends the model's `forward`, for evaluation, to an empty program. Gives its feeds' names and its results."""
    with eagerly():
        modes = load_forward(prefix, parameters).functions.get("forward")
    if modes is None or not _gives_only_tensors(modes.eval):
        raise ValueError(f"{prefix} has no `forward` that gives only tensors; use jit.load")
    function, arrays = modes.eval, {}
    feeds = [str(spec.name) for spec in function.inputs]
    with building(builder, startup) as tracer:
        variables = [Variable.of(name, spec.shape, spec.dtype) for name, spec in zip(feeds, function.inputs)]
        inputs = [builder.handle(builder.declare(variable)) for variable in variables]
        taken, weights = _Taken(scope, set(feeds)), list[Tensor]()
        for weight in function.weights:
            if weight.kind == "constant":
                weights.append(weight.tensor)
            else:
                name = taken.claim(weight.name)
                weights.append(_persistable(tracer, name, weight))
                arrays[name] = value_in(weights[-1]).tensor_type, weight.tensor.numpy()
        outputs = inline(function, IntoProgram(tracer, "loaded_model"), inputs, weights)
    scope.load(arrays)
    return feeds, [leaf for leaf in leaves(outputs) if isinstance(leaf, Value)]


def _gives_only_tensors(function: ClosedFunction) -> bool:
    return all(
        leaf is None or (type(leaf) is Slot and type(function.graph.results[leaf.index].type) is TensorType)
        for leaf in leaves(function.outputs)
    )


class _Taken:
    def __init__(self, scope: Scope, names: set[str]) -> None:
        self.scope, self.names = scope, names

    def __contains__(self, name: object) -> bool:
        return name in self.names or self.scope.find_var(str(name)) is not None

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
