"""Tells, from a compiled graph's launches, which nodes each kernel computes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import GradientLocation, Location, Node, Region
from oarlock.runtime.ops.convolution import convolve
from oarlock.runtime.ops.op import Op
from oarlock.runtime.ops.products import matmul
from oarlock.runtime.plan.plan import Launch

_UNKNOWN_SIZE = 64  # stands for a symbolic size in an estimate
_MOST_NAMED = 6


@dataclass(eq=False)
class Kernel:
    """Nodes that are computed together. Besides their own launch, there may be some that copy or pack operands."""

    nodes: Sequence[Node]
    launches: list[Launch] = field(default_factory=list)
    number: int = 0
    band: list[Kernel] = field(default_factory=list)  # those that it takes turns with, tile by tile

    @property
    def label(self) -> str:
        return f"k{self.number}"

    @property
    def routines(self) -> str:
        return ", ".join(dict.fromkeys(map(routine, self.launches)))


def routine(launch: Launch) -> str:
    """The name of the code generator that a launch comes from."""
    return getattr(launch.generator, "__name__", "cublas").strip("_")


def title(nodes: Sequence[Node]) -> str:
    """Such as `matmul+add+tanh`."""
    working = [node for node in nodes if isinstance(node.op, Op) and not node.op.view]
    if nodes and nodes[0].op is ins.CALL:
        return nodes[0].attrs["routine"].__name__
    if not working:
        return f"copy for {nodes[0].op.name}" if nodes else "other copies and fills"
    names = [node.op.name for node in working]
    if len(names) <= _MOST_NAMED:
        return "+".join(names)
    return "+".join([*list(dict.fromkeys(names))[: _MOST_NAMED - 2], "…"]) + f" ({len(names)} ops)"


def lines_of(nodes: Iterable[Node]) -> list[Location]:
    return list(dict.fromkeys(node.location for node in nodes if node.location is not None))


def is_backward(node: Node) -> bool:
    return type(node.location) is GradientLocation


def with_pass(text: str, is_gradient: bool) -> str:
    return f"{text} (gradient)" if is_gradient else text


def _cost(node: Node) -> float:
    """Roughly, the instructions for one element of the result."""
    op = node.op
    if not isinstance(op, Op) or op.view:
        return 0
    if op is matmul:
        terms = node.inputs[0].tensor_type.shape[-1]  # of each of its sums
    elif op is convolve:
        with Builder().activated():
            terms = math.prod(node.inputs[1].tensor_type.shape[1:])
    else:
        return op.cost
    return terms if type(terms) is int else _UNKNOWN_SIZE


def shares(nodes: Sequence[Node]) -> list[float]:
    """An estimate of each node's part in the time of their kernel. They add up to 1."""
    costs = [_cost(node) for node in nodes]
    total = sum(costs)
    return [cost / total if total else 1 / len(nodes) for cost in costs]


def kernels_of(graph: Region, launches: Sequence[Launch], numbers: itertools.count[int]) -> list[Kernel]:
    """In the order of the graph. No node is in two; one that is in none needs no pass over memory."""
    owners: dict[Node, Kernel] = {}
    kernels: dict[Launch, Kernel] = {}
    for launch in sorted(launches, key=lambda launch: -len(launch.origin)):
        if nodes := launch.origin:
            kernel = kernels[launch] = owners.get(nodes[-1]) or Kernel([n for n in nodes if n not in owners])
            owners.update(dict.fromkeys(kernel.nodes, kernel))
    order = {node: at for at, node in enumerate(graph.walk())}
    for launch in launches:
        if launch in kernels:
            kernels[launch].launches.append(launch)
        band = list(dict.fromkeys(kernels[part] for part in launch.parts if part in kernels))
        for kernel in band:
            kernel.band = band
    found = list(dict.fromkeys(kernels.values()))
    for kernel in found:
        kernel.nodes = sorted(kernel.nodes, key=order.__getitem__)
    found.sort(key=lambda kernel: order[kernel.nodes[-1]])
    for kernel, number in zip(found, numbers):
        kernel.number = number
    return found
