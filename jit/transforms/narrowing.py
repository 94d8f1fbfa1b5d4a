"""Leaves out the lines of a Fourier transform that a slice of its result drops, as a low-pass filter does.

That is exact, because the bits of a line do not depend on the others.
"""

from __future__ import annotations

from collections import Counter

from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region
from oarlock.runtime.ops import fourier, movement
from oarlock.runtime.ops.movement import Span

from .cloning import Cloner


def _sliced_transforms(graph: Region) -> dict[Node, Node]:
    """Each transform whose one use is a window of the same rank in its own region, by that window."""
    nodes = list(graph.walk())
    if not any(node.op is fourier.fft for node in nodes):
        return {}
    regions = [graph, *(region for node in nodes for region in node.regions)]
    uses = Counter(value for region in regions for value in region.results)
    uses.update(value for node in nodes for value in node.inputs)
    found = {}
    for region in regions:
        transforms = {node.result: node for node in region.nodes if node.op is fourier.fft}
        for node in region.nodes:
            if node.op is not movement.window or any(
                type(entry) is not Span for entry in node.attrs["window"]
            ):
                continue
            if (source := node.inputs[0]) in transforms and uses[source] == 1:
                found[node] = transforms[source]
    return found


class _Narrower(Cloner):
    def __init__(self, transforms: dict[Node, Node]) -> None:
        super().__init__(Builder())
        self.transforms, self.put_off = transforms, set(transforms.values())

    def node(self, node: Node) -> None:
        if node in self.transforms:
            self._slice_first(self.transforms[node], node)
        elif node not in self.put_off:
            super().node(node)

    def _slice_first(self, transform: Node, node: Node) -> None:
        (x,), axis, apply = self.values(transform.inputs), transform.attrs["axis"], self.builder.apply
        wanted = self.attrs(node)["window"]
        before = (*wanted[:axis], Span(0, x.tensor_type.shape[axis]), *wanted[axis + 1 :])
        lines = apply(fourier.fft, [apply(movement.window, [x], {"window": before})], transform.attrs)
        shape = lines.tensor_type.shape
        after = (*movement.whole(shape[:axis]), wanted[axis], *movement.whole(shape[axis + 1 :]))
        self.value_map[node.result] = apply(movement.window, [lines], {"window": after})


def narrow_transforms(graph: Region) -> Region:
    transforms = _sliced_transforms(graph)
    return _Narrower(transforms).graph(graph) if transforms else graph
