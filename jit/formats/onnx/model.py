"""A closed function as an ONNX model: its inputs, weights and outputs, and the choice of opset."""

from __future__ import annotations

import onnx
from onnx import helper

from oarlock.eager.core.op_tracing import OpTracer, modes
from oarlock.runtime.dtypes import float64, int64
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Size, Sym
from oarlock.runtime.ir.types import TensorType

from ...errors import ExportError
from ...function.closed import ClosedFunction, Input, InputSize, Random, Weight
from ...function.structure import Slot, leaves
from ..flattening import settled
from ..lowering.preparing import prepared, require_no_state
from ..lowering.table import as_dtype
from ..lowering.target import Unsupported, apart_from
from . import accumulators, control, elementary, elementwise, images, movement, reductions  # noqa: F401  # each registers its conversions
from .complex_numbers import as_pairs
from .writer import NO_COMPLEX_NUMBERS, NeedsOpset, Writer, described, element_type

OPSETS = range(14, 24)
MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less some room for the nodes


def to_model(function: ClosedFunction, least_opset: int) -> onnx.ModelProto:
    """It has the first opset from `least_opset` on that has all the ops that it needs."""
    require_no_state(function, "an ONNX model")
    function, opset = prepared(function), max(least_opset, OPSETS[0])
    outputs = _outputs(settled(function.outputs, function.graph, "ONNX"))
    while True:
        try:
            return _written(function, outputs, opset)
        except NeedsOpset as needed:
            opset = needed.version
        except Unsupported as error:
            raise ExportError(str(error)) from None


def _outputs(tree: object) -> dict[str, Slot | float]:
    """Each `Slot` or number among the results, by its name. The string keys of a dict are names."""
    if not (isinstance(tree, dict) and all(type(key) is str and key for key in tree)):
        tree = {"output": tree}
    found: dict[str, Slot | float] = {}
    for stem, part in tree.items():
        items = [leaf for leaf in leaves(part) if leaf is not None]
        for at, leaf in enumerate(items):
            name = stem if len(items) == 1 else f"{stem}_{at}"
            if not isinstance(leaf, Slot | int | float):
                raise ExportError(f"the function returns the string {leaf!r}, and only numbers go into ONNX")
            if name in found:
                raise ExportError(f"two of the function's results would be named {name!r}")
            found[name] = leaf
    if not found:
        raise ExportError("the function returns no tensor")
    return found


def _bind_params(g: Writer, function: ClosedFunction, weights: dict[Weight, str]) -> None:
    for value, source in zip(function.graph.params, function.sources):
        if type(source) is Input:
            g.names[value] = str(function.inputs[source.index].name)
        elif type(source) is Weight:
            g.names[value] = weights[source]
        elif type(source) is InputSize:
            given = g.named(str(function.inputs[source.index].name), _param_of(function, source.index).type)
            g.bind([value], [g.size_of(given, source.axis)])
        elif source is Random.KEY:  # the runtime's generator gives each run a key of its own
            drawn = g.op("RandomUniform", TensorType((), float64), shape=[1], dtype=element_type(float64))
            g.bind([value], [as_dtype(g.op("Squeeze", drawn, drawn) * 2.0**53, int64)])
        else:
            g.bind([value], [0])


def _param_of(function: ClosedFunction, index: int) -> Value:
    return function.graph.params[function.sources.index(Input(index))]


def _written(function: ClosedFunction, outputs: dict[str, Slot | float], opset: int) -> onnx.ModelProto:
    graph = function.graph
    sources = dict(zip(graph.params, function.sources))
    taken = {str(spec.name) for spec in function.inputs}
    names = [apart_from(name, taken) for name in outputs]
    weights = {weight: apart_from(weight.name, taken) for weight in function.weights}

    def dimension(size: Size) -> int | str | None:
        if type(size) is not Sym:
            return size
        source = sources.get(size.atom)  # type: ignore[arg-type]
        return f"{function.inputs[source.index].name}_{source.axis}" if type(source) is InputSize else None

    g = Writer(opset, taken)
    g.arrays.update((name, as_pairs(weight.tensor._array("export"))) for weight, name in weights.items())
    with g.activated(), modes(OpTracer(g), False):
        _bind_params(g, function, weights)
        accumulators.begin(g, graph)
        g.write_region(graph)
        results: list[Value] = [
            graph.results[leaf.index] if isinstance(leaf, Slot) else g.number(leaf)
            for leaf in outputs.values()
        ]
    for value in results:
        if type(value.type) is TensorType and value.type.dtype.is_complex:
            raise ExportError(NO_COMPLEX_NUMBERS, getattr(value.producer, "location", None))
    given = sorted((source.index, value) for value, source in sources.items() if type(source) is Input)
    inputs = [described(g.names[value], value.type, dimension) for _, value in given]
    whole = g.finish(
        "model", inputs, results, [described(n, v.type, dimension) for n, v in zip(names, results)]
    )
    size = sum(array.nbytes for name, array in g.arrays.items() if name in whole.uses)
    if size > MOST_BYTES:
        raise ExportError(f"its weights take {size:,} bytes, and an ONNX file holds at most {MOST_BYTES:,}")
    versions = [helper.make_opsetid("", opset)]
    model = helper.make_model(
        whole.proto,
        opset_imports=versions,
        ir_version=helper.find_min_ir_version_for(versions),
        producer_name="oarlock",
    )
    model.graph.initializer.extend(g.initializers(whole))
    return model
