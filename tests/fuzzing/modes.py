"""Runs a program in each mode, and compares what it gives with what eager mode gives."""

import contextlib
import tempfile
import warnings
from collections import Counter
from unittest import mock

import numpy as np
from fused import graphs_at_once

import oarlock as paddle
from bits import assert_same_bits
from oarlock import static
from oarlock.eager.core import dispatch, views
from oarlock.jit import CaptureError
from oarlock.jit.calling import sharing
from oarlock.pir_utils import IrGuard
from oarlock.testing.mismatch import shared_memory

from .thresholds import thresholds
from .translating import Inexpressible, for_static, with_every_variable_returned


class Difference(AssertionError):
    """`kind` stays the same while a program is shrunk."""

    def __init__(self, kind, details):
        super().__init__(f"{kind}: {details}")
        self.kind = kind


def _weighted(values, leaves, grad, create_graph):
    """Each gradient is weighted by what it is the gradient of, so that even a linear program has higher orders."""
    outputs = [y for y in values if y is not None and not y.stop_gradient]
    weights = [y + 0.5 for y in outputs]
    return grad(outputs, leaves, weights, create_graph=create_graph, allow_unused=True) if outputs else []


def _summed(values, leaves, grad, create_graph):
    """The same through one number, which a graph can do even if the values on the tape depend on the path."""
    total = paddle.zeros([], "float64")
    total.stop_gradient = False
    for y in values:
        if y is not None and y.dtype.differentiable:
            total = total + (y * (y + 0.5)).sum().real().astype("float64")
    return grad([total], leaves, None, create_graph=create_graph, allow_unused=True)


def _with_gradients(function, program, grad=paddle.grad):
    """A function that gives a list of tensors for each order."""
    order, differentiate = program.order, _summed if program.summed else _weighted
    function = program.caller(function)

    def run(*arguments):
        leaves = [x for x in arguments if not x.stop_gradient]
        found = [function(*arguments) + [x * x for x in leaves if program.reused]]
        for level in range(order if leaves else 0):
            found.append(differentiate(found[-1], leaves, grad, level + 1 < order))
        return found

    return run


def _specs(program):
    return [
        static.InputSpec(x.declared_shape(program.resized), x.dtype, name, stop_gradient=not x.needs_grad)
        for name, x in program.inputs.items()
    ]


def _to_static(function, program):
    sharing.forget()  # or the sizes of earlier programs would open this one's
    return paddle.jit.to_static(function, _specs(program) if program.resized else None, full_graph=True)


def _captured(program):
    return _with_gradients(_to_static(program.function(), program), program)


def _inside(program):
    return _to_static(_with_gradients(program.function(), program), program)


def _saved(program):
    with tempfile.TemporaryDirectory() as folder:
        paddle.jit.save(paddle.jit.to_static(program.function()), f"{folder}/model", _specs(program))
        return _with_gradients(paddle.jit.load(f"{folder}/model"), program)


def _static(program):
    with IrGuard(), static.program_guard(main := static.Program()):
        fed = [static.data(spec.name, spec.shape, spec.dtype) for spec in _specs(program)]
        for x, given in zip(fed, program.inputs.values()):
            x.stop_gradient = not given.needs_grad
        gradients = lambda outputs, leaves, weights, **_: static.gradients(outputs, leaves, weights)
        levels = _with_gradients(program.function(), program, gradients)(*fed)
    executor = static.Executor()

    def run(*arguments):
        feed = {name: x.numpy() for name, x in zip(program.inputs, arguments)}
        fetched = iter(executor.run(main, feed, [y for level in levels for y in level if y is not None]))
        return [[None if y is None else next(fetched) for y in level] for level in levels]

    return run


def _fused(program):
    return graphs_at_once()(_with_gradients(program.function(), program))


MODES = {"captured": _captured, "inside": _inside, "static": _static, "saved": _saved, "fused": _fused}


def _outcome(run, program, call):
    """What a call gives and leaves in its arguments, and which of those tensors share memory; or its error."""
    arguments = program.arguments(call)
    paddle.seed(call)
    try:
        levels = run(*arguments)
    except Exception as error:
        return error
    as_array = lambda y: y.numpy() if isinstance(y, paddle.Tensor) else y
    named = {f"result {n}.{at}": y for n, level in enumerate(levels) for at, y in enumerate(level)}
    return {
        "shared": sorted(shared_memory(named | dict(zip(program.inputs, arguments))).items()),
        "orders": [list(map(as_array, level)) for level in levels],
        "arguments": list(map(as_array, arguments)),
    }


def _kind(outcome):
    if not isinstance(outcome, Exception):
        return "a result"
    return next(kind for kind in type(outcome).__mro__ if kind.__module__ == "builtins").__name__


def _as_static_gives(expected, actual):
    """A feed is never written. A gradient that is absent only on the path taken is zeros, and goes on as such."""
    levels = []
    for ours, theirs in zip(expected["orders"], actual["orders"]):
        ours = ours or [None] * len(theirs)
        filled = [np.zeros_like(b) if a is None and b is not None else a for a, b in zip(ours, theirs)]
        levels.append(filled + ours[len(filled) :])
        if any(a is not b for a, b in zip(ours, filled)):
            break
    return levels, actual["orders"][: len(levels)]


_OVERWRITTEN = "needs for its gradient was overwritten"
_PATH_DEPENDENT_OUTPUTS = "what `grad` is given depends on the path"
# What a graph is known to refuse, by a part of its message.
_REFUSALS = {
    "has no tensor arrays": "a static program has no tensor arrays",
    "`grad` needs a value that is known only": _PATH_DEPENDENT_OUTPUTS,
    "which others share its memory is known only": "a write whose aliases only a run can tell",
    "also in a list whose length depends": "a write to a tensor in a list whose length only a run can tell",
    "unused since its base was written": "a stale view whose next use only a run can tell",
    "is returned among items of different": "a view in a list of unlike items",
    "from outside this b": "the shape of an outside tensor is changed in place",
    "give static.data fixed sizes": "an open size decides the rank",
    "0 keeps a size even if": "a 0 in the new shape of an empty tensor with open sizes",
    "is left open by input_spec": "an open size decides the rank",
    "give static.data a fixed size": "an open size decides the number of results",
    "needs Python while the graph runs": "a file holds no list of as many tensors as the data decide",
    "a complex number cannot be taken out": "a complex tensor stands for a number",
    "holds items of different kinds": "a list of unlike items, whose length only a run can tell",
    "is not contiguous, but the model was saved": "a file holds for a contiguous argument only",
    "in place, which is a view, and the order": "a file holds for an argument that it writes only if that is no view",
}


def _says(outcome, words):
    return isinstance(outcome, Exception) and words in str(outcome)


def _compare(mode, actual, expected):
    if _kind(actual) != _kind(expected) or isinstance(actual, CaptureError):
        for words, reason in _REFUSALS.items():
            if _says(actual, words):
                raise Inexpressible(reason)
        error = actual if isinstance(actual, Exception) else expected
        kind = f"{mode} gives {_kind(actual)}, not {_kind(expected)}"
        raise Difference(kind, f"{type(error).__name__}: {error}") from error
    if not isinstance(expected, Exception):
        if mode == "static":
            expected, actual = _as_static_gives(expected, actual)
        elif actual["shared"] != expected["shared"]:
            raise Difference(f"{mode} shares other memory", f"{actual['shared']}, not {expected['shared']}")
        try:
            assert_same_bits(actual, expected)
        except AssertionError as error:
            raise Difference(f"{mode} gives other values", error) from None


def _tape_of_copies():
    """Makes the tape keep copies, as a program or a file in effect does, so that no write can spoil a gradient."""
    record = dispatch._record

    def record_copies(node, *args):
        is_recorded = record(node, *args)
        if node.kept:
            node.kept[:] = [None if x is None else views._snapshot(x) for x in node.kept]
        return is_recorded

    return mock.patch.object(dispatch, "_record", record_copies)


def _check_mode(program, mode, counts):
    eager = _with_gradients(program.function(), program)
    expected = [_outcome(eager, program, call) for call in (0, 1)]
    if mode == "static" and any(_says(outcome, "outputs holds duplicate") for outcome in expected):
        raise Inexpressible(_PATH_DEPENDENT_OUTPUTS)
    try:
        run = MODES[mode](program)
    except Exception as error:  # building meets every path, so the error of either call will do
        if program.resized and all(_kind(x) not in ("a result", _kind(error)) for x in expected):
            raise Inexpressible("building meets a later error before a run can check an open size") from None
        with contextlib.suppress(Difference):
            return _compare(mode, error, expected[1])
        return _compare(mode, error, expected[0])
    for call, outcome in enumerate(expected):
        actual = _outcome(run, program, call)
        if (
            mode == "static"
            and _kind(actual) == "a result" != _kind(outcome)
            and not _says(outcome, _OVERWRITTEN)
        ):
            whole = with_every_variable_returned(program)
            actual = _outcome(_static(whole), whole, call)
        if mode == "static" and call and _kind(actual) == "ValueError" != _kind(outcome):
            if program.resized and isinstance(outcome, IndexError):
                raise Inexpressible("the fed shapes are checked before an earlier index is")
            if any(_kind(_outcome(eager, program, other)) == "ValueError" for other in range(2, 12)):
                raise Inexpressible("the fed shapes do not fit a branch that is not taken")
        may_keep = mode in ("static", "saved") or _says(outcome, "in place by set_value")  # on a view
        if may_keep and _says(outcome, _OVERWRITTEN) and not _says(actual, _OVERWRITTEN):
            with _tape_of_copies():
                outcome = _outcome(eager, program, call)
            counts[f"{mode} calls whose gradient eager mode gives only if the tape keeps copies"] += 1
        if program.beforehand and _says(actual, "shares its memory with"):
            raise Inexpressible("a write to one of two arguments that share memory")
        _compare(mode, actual, outcome)
        if isinstance(outcome, Exception):
            counts[f"calls that raise {_kind(outcome)}"] += 1
            if _says(outcome, "outputs holds duplicate") and not program.summed and not call:
                _check_mode(program._replace(summed=True), mode, counts)
        else:
            order = sum(any(y is not None for y in level) for level in outcome["orders"][1:])
            counts[f"calls compared to order {order}"] += 1


def check(program):
    """Raises `Difference`, or counts what was compared and what was skipped."""
    counts = Counter()
    for mode in program.modes:
        try:
            with warnings.catch_warnings(action="ignore"), thresholds(program.low_thresholds):
                _check_mode(for_static(program) if mode == "static" else program, mode, counts)
            counts[f"{mode} ran, with {'open' if program.resized else 'fixed'} sizes"] += 1
        except Inexpressible as reason:
            if str(reason) == _PATH_DEPENDENT_OUTPUTS and not program.summed:
                counts += check(program._replace(modes=(mode,), summed=True))
            else:
                counts[f"{mode} skipped: {reason}"] += 1
    return counts
