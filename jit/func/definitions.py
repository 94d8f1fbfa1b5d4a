"""What each transform means, in Python on the tape. This runs, or is captured, for a function that is not pure.

Each takes a `Flat` function. For one that is pure, `handlers.py` puts a pass over its graph in the definition's place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.autograd.backward import grad
from oarlock.eager.autograd.switches import enable_grad, is_grad_enabled
from oarlock.eager.functions.creation import arange, ones_like, zeros, zeros_like
from oarlock.eager.functions.structure import stack
from oarlock.runtime.roles import Role

from .steps import mark_cotangent, may_call_back, moment, reaches_before

__role__ = Role.CONVERTED

Tensors = tuple[Tensor, ...]
# The tensors of a function's result, those that it gives besides, and how both are nested, which holds no tensor.
Results = tuple[Tensors, Tensors, Any]
Flat = Callable[..., Results]  # of tensors


class Recording:
    """A call on the tape, in variables of its own that have the values of `inputs`."""

    def __init__(self, function: Flat, inputs: Tensors) -> None:
        start = moment()
        self.variables = tuple([_variable(x.clone()) for x in inputs])
        with enable_grad():
            self.outputs, extra, form = function(*[variable.clone() for variable in self.variables])
        # Whether a gradient from outside has anywhere to go.
        self.is_attached = is_grad_enabled() and reaches_before(start, self.outputs + extra)
        self.calls_back = may_call_back()
        # The caller may change its results, and `pull` must not see that.
        self.results = self.given(_clones(self.outputs)), self.given(_clones(extra)), form

    def given(self, tensors: Sequence[Tensor], seeds: Sequence[Tensor] = ()) -> Tensors:
        """Cut from the tape, unless they lead to a tensor from outside that needs a gradient."""
        return tuple([x if self._keeps_graph(seeds) else x.detach() for x in tensors])

    def _keeps_graph(self, seeds: Sequence[Tensor]) -> bool:
        return is_grad_enabled() and (self.is_attached or not all([x.stop_gradient for x in seeds]))

    def pull(self, cotangents: Tensors, retain: bool = True) -> Tensors:
        keeps_graph = self._keeps_graph(cotangents)
        return self.given(_pulled(self.outputs, self.variables, cotangents, keeps_graph, retain), cotangents)

    def push(self, tangents: Tensors) -> Tensors:
        """A gradient is linear in its cotangents. Its own gradient in those is the tangent."""
        with enable_grad():
            cotangents = tuple([_variable(zeros_like(y)) for y in self.outputs])
            for cotangent in cotangents:
                if self.calls_back and not cotangent.stop_gradient:
                    mark_cotangent(cotangent)
            pulled = _pulled(self.outputs, self.variables, cotangents, True)
        return self.given(_pulled(pulled, cotangents, tangents, self._keeps_graph(tangents)), tangents)


def _clones(tensors: Tensors) -> Tensors:
    return tuple([x.clone() for x in tensors])


def _variable(x: Tensor) -> Tensor:
    if x.dtype.differentiable:
        x.stop_gradient = False
    return x


def _pulled(
    outputs: Tensors, inputs: Tensors, cotangents: Tensors, create_graph: bool, retain: bool = True
) -> Tensors:
    """`grad`, with zeros for what no gradient reaches. An output may be given twice."""
    if not outputs:
        return tuple([zeros_like(x) for x in inputs])
    with enable_grad():
        found = grad(_clones(outputs), inputs, cotangents, retain, create_graph, allow_unused=True)
    return tuple([zeros_like(x) if slope is None else slope for x, slope in zip(inputs, found)])


def each_depends_on(outputs: Tensors, variables: Tensors) -> bool:
    found = [grad(y, variables, retain_graph=True, allow_unused=True) for y in outputs]
    return all([any([slope is not None for slope in slopes]) for slopes in found])


def _unit(like: Tensor, position: int) -> Tensor:
    return (arange(like.size) == position).astype(like.dtype).reshape(like.shape)


def _stacked(rows: list[Tensor], shape: list[int], like: Tensor) -> Tensor:
    return stack(rows).reshape(shape) if rows else zeros(shape, like.dtype)


def gradients(function: Flat, inputs: Tensors) -> tuple[Results, Tensors]:
    """The function has one output, of one element."""
    recording = Recording(function, inputs)
    return recording.results, recording.pull((ones_like(recording.outputs[0]),))


def tangents(function: Flat, inputs: Tensors, directions: Tensors) -> tuple[Results, Tensors]:
    recording = Recording(function, inputs)
    return recording.results, recording.push(directions)


def jacobians(function: Flat, inputs: Tensors, chunk: int | None) -> tuple[Results, Tensors]:
    """A block for each output and, within that, each input. One row at a time is within any `chunk`."""
    recording, blocks = Recording(function, inputs), []
    for y in recording.outputs:
        attached = recording.is_attached
        rows = [_pulled((y,), recording.variables, (_unit(y, at),), attached) for at in range(y.size)]
        for place, x in enumerate(inputs):
            blocks.append(_stacked([row[place] for row in rows], [*y.shape, *x.shape], x))
    return recording.results, recording.given(blocks)


def laplacians(function: Flat, inputs: Tensors) -> tuple[Results, Tensors]:
    recording, found = Recording(function, inputs), []
    for y in recording.outputs:
        totals = []
        for element in range(y.size):
            total = zeros([], y.dtype)
            for slope, x in zip(
                _pulled((y,), recording.variables, (_unit(y, element),), True), recording.variables
            ):
                for at in range(x.size):
                    (row,) = _pulled((slope,), (x,), (_unit(x, at),), recording.is_attached)
                    total = total + row.flatten()[at].astype(y.dtype)
            totals.append(total)
        found.append(_stacked(totals, list(y.shape), y))
    return recording.results, recording.given(found)


def examples(function: Flat, batches: Tensors, chunk: int | None) -> Results:
    """The function's outputs for each row of `batches`, stacked. One row at a time is within any `chunk`."""
    if batches[0].shape[0] == 0:
        outputs, _, form = function(*[zeros(x.shape[1:], x.dtype) for x in batches])
        return tuple([zeros([0, *y.shape], y.dtype) for y in outputs]), (), form
    first, _, form = function(*[x[0].clone() for x in batches])
    columns = [[y] for y in first]
    for at in range(1, batches[0].shape[0]):
        outputs, _, other = function(*[x[at].clone() for x in batches])
        if other != form:
            raise ValueError("vmap: the function's results are nested differently for different examples")
        for column, y, model in zip(columns, outputs, first):
            if y.shape != model.shape or y.dtype is not model.dtype:
                raise ValueError(
                    f"vmap: a result must have one shape and dtype for all examples, but has {model.dtype.label}"
                    f"{model.shape} for example 0 and {y.dtype.label}{y.shape} for example {at}"
                )
            column.append(y)
    return tuple([stack(column) for column in columns]), (), form
