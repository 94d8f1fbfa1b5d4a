"""A closed function as the contents of Paddle's two files: its inputs, weights and results."""

from __future__ import annotations

import json

from oarlock.eager.core.op_tracing import OpTracer, modes
from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.types import TensorType

from ....errors import ExportError
from ....function.closed import ClosedFunction, Input, InputSize, Random, Weight
from ...flattening import with_flat_tensors
from ...lowering.preparing import prepared, require_no_state
from ...lowering.target import Unsupported, apart_from
from ..parameters import parameter_bytes
from ..program import NEWEST_VERSION
from . import arithmetic, images, movement  # noqa: F401  # each registers its conversions
from .control import last_uses
from .records import IntArray, Place, Serializer, Variable, declared_shape
from .writer import Writer


def _bind_params(g: Writer, function: ClosedFunction, weights: dict[Weight, str]) -> None:
    params, inputs = dict(zip(function.sources, function.graph.params)), []
    for at, spec in enumerate(function.inputs):
        kind = params[Input(at)].tensor_type
        shape = IntArray(declared_shape(kind))
        inputs.append(g.op("data", kind, name=str(spec.name), shape=shape, dtype=kind.dtype, place=Place()))
    for source, value in params.items():
        if type(source) is Input:
            g.bind([value], [inputs[source.index]])
        elif type(source) is InputSize:
            g.bind([value], [g.size_of(inputs[source.index], source.axis)])
        elif type(source) is Weight:
            g.names[value] = weights[source]
        elif source is Random.KEY:  # Paddle's generator gives each run a key of its own
            options = {"low": 0, "high": 2**31 - 1, "dtype": int64, "place": Place()}
            g.bind([value], [g.op("randint", TensorType((), int64), g.vector([]), **options)])
        else:
            g.bind([value], [0])


def pair_bytes(function: ClosedFunction) -> tuple[bytes, bytes]:
    """The `.json` and the `.pdiparams`. What Paddle cannot express is an `ExportError`.

    The program is marked as not trainable, since it no longer shows where gradients stop.
    """
    require_no_state(function, "an exported program")
    function, results = with_flat_tensors(prepared(function))
    if not results:
        raise ExportError("the function returns no tensor")
    taken = {str(spec.name) for spec in function.inputs}
    names = [apart_from(f"fetch_name_{at}", taken) for at in range(len(results))]
    weights = {weight: apart_from(weight.name, taken) for weight in function.weights}
    g = Writer(taken)
    for weight, name in weights.items():
        g.store(name, weight.tensor._array("save"))
    g.last_uses.update(last_uses(function.graph))
    try:
        with g.activated(), modes(OpTracer(g), False):
            _bind_params(g, function, weights)
            g.write_region(function.graph)
            copies: dict[str, Value] = {}  # Paddle would merge two copies of one value, and lose a result
            for at, (name, value) in enumerate(zip(names, results)):
                copy = copies[g.name(value)] = g.copy(copies.get(g.name(value), value))
                g.node("fetch", [value.type], copy, name=name, col=at)
    except Unsupported as error:
        raise ExportError(str(error)) from None
    body, serializer = g.finish(), Serializer()
    stored = {name: array for name, array in g.stored.items() if name in body.uses}
    trainable = {name for weight, name in weights.items() if weight.trainable}
    parameters = [serializer.parameter(Variable(name, g.kinds[name]), name in trainable) for name in stored]
    data = {
        "base_code": {"magic": "pir", "trainable": False, "version": NEWEST_VERSION},
        "program": {"regions": [serializer.region(body.node, parameters)]},
    }
    return json.dumps(data, allow_nan=False, separators=(",", ":")).encode(), parameter_bytes(stored)
