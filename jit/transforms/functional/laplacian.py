"""The forward Laplacian (Li and others, arXiv 2307.08214): each value travels with its gradient and its Laplacian.

For `y = op(x)`, the gradient of `y` is the op's tangent along each direction. The Laplacian is the tangent of the
Laplacian of `x`, plus the op's second derivative along each direction, summed. So it needs no rule of its own, and a
linear op, which has no second derivative, takes one more row than there are directions.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ops import reductions

from ..cloning import closed
from ..reverse import added
from . import emitting
from .forward import Forward, Tangents, tangents_of
from .jacobian import unit_vectors
from .mapping import append_map


def laplacian(function: Region, moving: Sequence[int], observed: Sequence[int]) -> Region:
    """After its results, it gives the Laplacian of each `observed` one in all elements of the `moving` params."""
    inputs, outputs = [function.params[at] for at in moving], [function.results[at] for at in observed]
    with emitting.new_function(function) as builder:
        forward = _Laplacian(builder, function.nodes, inputs, outputs)
        builder.region.params = forward.fresh(function.params)
        kinds = [value.tensor_type for value in forward.values(inputs)]
        *starts, count = itertools.accumulate((kind.size for kind in kinds), initial=0)
        forward.leads = [(count,), ()]
        for value, kind, start in zip(inputs, kinds, starts):
            forward.jets[value] = [unit_vectors(builder, kind, count, start), emitting.filled(builder, kind)]
        forward.nodes(function.nodes)
        builder.region.results = [*forward.values(function.results), *(forward.jet(v)[1] for v in outputs)]
        return builder.region


class _Laplacian(Forward):
    def push(self, node: Node, jets: Mapping[int, list[Value]]) -> dict[int, list[Value]]:
        builder = self.builder
        with builder.inside(Region()) as one_direction:
            along = {at: Value(node.inputs[at].type) for at in jets}
            slopes = tangents_of(builder, node, along)
            bends = _second_derivatives(builder, node, along, slopes)
            one_direction.results = [*slopes.values(), *bends.values()]
        body, outer = closed(one_direction, list(along.values()))
        args = [*(jet[0] for jet in jets.values()), *map(emitting.as_argument, outer[len(jets) :])]
        found = append_map(builder, body, self.leads[0][0], args, [at < len(jets) for at in range(len(args))])
        totals = dict(tangents_of(builder, node, {at: jet[1] for at, jet in jets.items()}))
        for at, bend in zip(bends, found[len(slopes) :]):
            totals[at] = added(totals[at], value_in(reductions.sum(wrap(bend), axes=(0, 1), keep=False)))
        return {at: [gradient, totals[at]] for at, gradient in zip(slopes, found)}


def _second_derivatives(builder: Builder, node: Node, along: Tangents, slopes: Tangents) -> Tangents:
    """The open region's nodes make `slopes` from the node's operands and results, which now move too."""
    nodes, moving = list(builder.region.nodes), {}
    for at, tangent in along.items():
        moving[node.inputs[at]] = [tangent]
    moving.update((node.results[at], [slope]) for at, slope in slopes.items())
    forward = Forward(builder, nodes, list(moving), list(slopes.values()))
    forward.jets.update(moving)
    forward.nodes(nodes)
    return {at: forward.jets[slope][0] for at, slope in slopes.items() if slope in forward.jets}
