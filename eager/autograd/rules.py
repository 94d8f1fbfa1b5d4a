"""Runs the gradient rule of an elementwise op as one loop, where it is written with several ops. No bit changes.

The loop takes its sizes at run time, as the ops' own kernels do, so there is one for each rule and its dtypes.
"""

from __future__ import annotations

import functools

import numpy as np

from oarlock.runtime.cpu.direct import Runner, runner_of
from oarlock.runtime.dtypes import FROM_NUMPY
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops.elementwise import broadcast
from oarlock.runtime.ops.op import Op, PrivateOp, op_of
from oarlock.runtime.ops.sources import full
from oarlock.runtime.plan.loops import Fused
from oarlock.runtime.plan.plan import Plan
from oarlock.runtime.plan.views import View

from ..core.arrays import value_in
from ..core.dispatch import wrap
from ..core.op_tracing import OpTracer, modes


@functools.cache
def fused_rule(op: Op, index: int, /, *types: np.dtype, **attrs: object) -> Runner | None:
    """It takes the gradient and what the rule reads, which have these `types`. None if the rule has to run op by op."""
    rule, builder, dtypes = op.rule(index), Builder(), [FROM_NUMPY[kind] for kind in types]
    assert rule is not None
    reads_types = any(name.endswith(("_shape", "_dtype")) for name in rule.names)
    if reads_types or any(kind.is_complex for kind in dtypes):
        return None
    body = builder.region
    body.params = [Value(TensorType((2,), dtype)) for dtype in dtypes]
    kept = dict(zip(rule.reads, map(wrap, body.params[1:])))
    with builder.activated(), modes(OpTracer(builder), False):
        body.results = [value_in(rule.call(wrap(body.params[0]), index, kept, None, None, attrs))]
    work = [node for node in body.nodes if node.op is not full]
    if len(work) < 2 or not all(map(_fuses, work)):
        return None
    name, dtype = f"the gradient of {op.name}", body.results[0].tensor_type.dtype
    infer = lambda *types: TensorType(broadcast(name, *types), dtype)
    return runner_of(PrivateOp(name, infer=infer, plan=functools.partial(_plan, body), samples=[]))


def _fuses(node: Node) -> bool:
    op = op_of(node)
    return op.emit is not None and (op.fault is None or op.faults_on_integers)


def _plan(body: Region, plan: Plan, out: View, *views: View) -> None:
    loop = Fused(out.shape)
    registers = {param: loop.load(view) for param, view in zip(body.params, views)}
    for node in body.nodes:
        dtype = node.result.tensor_type.dtype
        if node.op is full:
            registers[node.result] = loop.constant(node.attrs["value"], dtype)
        else:
            operands = [registers[value] for value in node.inputs]
            registers[node.result] = loop.apply(op_of(node).in_loop(node.attrs), operands, dtype)
    loop.stores.append((registers[body.results[0]], out))
    plan.loop(loop)
