"""`assert_parity`: a function gives under `to_static` the bits that it gives eagerly."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np

import oarlock
from oarlock.eager import Tensor
from oarlock.eager.autograd import engine
from oarlock.eager.core.mode import eagerly
from oarlock.eager.core.trees import CONTAINERS_AND_RECORDS, leaves_with_paths, map_tensors
from oarlock.eager.layers import Layer
from oarlock.jit.errors import CaptureError
from oarlock.jit.options import switches
from oarlock.jit.static_function import captured_afresh

from . import locating
from .mismatch import Mismatch, bit_difference, same_draws, shared_memory
from .outside import PLAIN, Outside

Seen = dict[str, Any]  # arrays and Python values, by what they are


def _as_arrays(values: dict[str, Any]) -> Seen:
    return {title: x.numpy() if isinstance(x, Tensor) else x for title, x in values.items()}


@contextlib.contextmanager
def _hooks_noted() -> Iterator[Seen]:
    """Notes each run of a tensor's hooks, with the gradient that they are given."""
    seen, run_hooks = Seen(), engine.run_hooks

    def noting(hooks: list[Callable[..., Any]], grad: Tensor) -> Tensor:
        names = ", ".join(f"`{getattr(hook, '__name__', type(hook).__name__)}`" for hook in hooks)
        seen[f"the gradient given in run {len(seen)} of a hook, to {names},"] = grad.numpy()
        return run_hooks(hooks, grad)

    with mock.patch.object(engine, "run_hooks", noting):
        yield seen


def _with_gradients(results: dict[str, Any], sources: dict[str, Tensor], order: int) -> dict[str, Any]:
    """The results, and for each order the gradients of a random weighting of the order below."""
    sources = dict({id(x): (title, x) for title, x in sources.items()}.values())  # tied weights count once
    rng, level, seen = np.random.default_rng(0), results, dict(results)
    for n in range(1, order + 1):
        connected = {id(x): x for x in level.values() if isinstance(x, Tensor) and not x.stop_gradient}
        if not connected or not sources:
            break
        outputs = list(connected.values())
        weights = [oarlock.to_tensor(rng.normal(size=x.shape)).astype(x.dtype) for x in outputs]
        found = oarlock.grad(outputs, list(sources.values()), weights, True, n < order, allow_unused=True)
        level = {f"the gradient of order {n} of {title}": grad for title, grad in zip(sources, found)}
        seen |= level
    seen |= {
        f"{title}.stop_gradient": x.stop_gradient for title, x in results.items() if isinstance(x, Tensor)
    }
    return seen


def _difference(actual: Seen, expected: Seen) -> str | None:
    for title in expected | actual:
        pair: Any = [seen.get(title, "nothing") for seen in (actual, expected)]
        if all(isinstance(item, np.ndarray | np.generic | float | complex) for item in pair):
            found = bit_difference(*map(np.asarray, pair))
        elif pair[0] is not pair[1] and all(type(item).__eq__ is object.__eq__ for item in pair):
            kind = type(pair[1]).__name__
            raise TypeError(
                f"assert_parity cannot compare {title}, a {kind}: return its tensors, or a dataclass"
            )
        else:
            is_same = type(pair[0]) is type(pair[1]) and pair[0] == pair[1]
            found = None if is_same else ("in kind or value", repr(pair[0]), repr(pair[1]))
        if found is not None:
            return "{} differs {}: captured {}, eager {}".format(title, *found)
    return None


class _Trial:
    """Calls of one function that all start from the same inputs, random state and outside state."""

    def __init__(self, fn: Any, inputs: Sequence[Any], order: int) -> None:
        owner = getattr(fn, "__self__", fn)
        self.state = owner.to_static_state_dict() if isinstance(owner, Layer) else {}
        self.inputs = [oarlock.to_tensor(x) if isinstance(x, np.ndarray) else x for x in inputs]
        self.order, self.rewind = order, same_draws()
        self.outside = Outside(fn, self.inputs)
        self.error: Exception | None = None  # of the latest call, or of its gradients

    def restore(self) -> None:
        self.rewind()
        self.outside.restore()

    def observe(self, function: Callable[..., Any], is_captured: bool = True) -> Seen:
        self.restore()
        leaves: dict[int, Tensor] = {}
        given: dict[int, Tensor] = {}

        def fresh(x: Tensor) -> Tensor:
            if id(x) not in leaves:
                leaves[id(x)] = oarlock.to_tensor(
                    x, stop_gradient=not (self.order and x.dtype.differentiable)
                )
                given[id(x)] = leaves[id(x)].clone()  # which may be written in place
            return given[id(x)]

        arguments = map_tensors(fresh, self.inputs, CONTAINERS_AND_RECORDS)
        inputs = {f"input {at}": leaf for at, leaf in enumerate(leaves.values())}
        seen, self.error = {}, None
        with _hooks_noted() as hook_runs:
            try:
                with mock.patch.object(switches, "enabled", is_captured):
                    results = dict(leaves_with_paths(function(*arguments), "the output"))
                sources = {title: x for title, x in (inputs | self.state).items() if not x.stop_gradient}
                seen = _with_gradients(results, sources, self.order)
            except CaptureError:
                raise
            except Exception as error:
                self.error = error
        after: dict[str, Any] = dict(zip(inputs, given.values())) | self.state | self.outside.tensors
        after |= {f"{title}.grad": x.grad for title, x in (after | inputs).items()}
        after |= {title: x for title, x in leaves_with_paths(arguments, "inputs") if isinstance(x, PLAIN)}
        seen |= {f"{title} after the call": x for title, x in (after | self.outside.changes()).items()}
        kind = self.error and type(self.error).__name__
        return {"the error": kind} | _as_arrays(seen) | hook_runs | shared_memory(seen)

    def graph_differs(self, runs: Sequence[Callable[..., list[Any]]], args: Sequence[Any]) -> list[bool]:
        """For each result of a graph, whether two ways to run it disagree on it or on its gradients."""
        sources = {str(at): x for at, x in enumerate(args) if isinstance(x, Tensor) and not x.stop_gradient}
        results = [run(args) for run in runs]
        observed = lambda x: _as_arrays(_with_gradients({"": x}, sources, self.order))
        return [_difference(observed(a), observed(b)) is not None for a, b in zip(*results)]


@eagerly()
def assert_parity(fn: Callable[..., Any], *inputs: Any, order: int = 1) -> None:
    """Checks that `fn(*inputs)` does the same under `to_static` as in eager mode, bit for bit.

    It compares the results, the gradients, which tensors share memory, the hooks that run, outside state and errors.
    `fn` is called more than once. An error that both modes give is raised as it is.

    Args:
        fn: A function, a Layer or a Layer's method. A Layer's parameters get gradients too.
        *inputs: Its arguments. Arrays become tensors, and every floating-point tensor gets gradients.
        order: The highest order of gradient to compare, or 0 for none.

    Raises:
        Mismatch: If they differ. The message names the first op that does, and its line.
        CaptureError: If `fn` cannot be captured as one graph.

    Example:
        >>> import oarlock as paddle
        >>> def wave(x):
        ...     return x.sin() if x.sum() > 0 else x
        >>> paddle.testing.assert_parity(wave, paddle.to_tensor([0.3, 0.8]), order=2)
    """
    if not isinstance(order, int) or order < 0:
        raise ValueError(f"assert_parity: order must be an integer from 0, not {order!r}")
    trial = _Trial(fn, inputs, order)

    def call(*args: Any) -> Any:
        return fn(*args)

    try:
        expected = trial.observe(call, is_captured=False)
        problem = _difference(trial.observe(captured_afresh(call)), expected)
        if problem is None and trial.error is not None:
            raise trial.error
        if problem is None:
            return
        reference = captured_afresh(call, "reference")
        with locating.OpLog() as eager:
            trial.observe(call, is_captured=False)
        with locating.OpLog() as captured:
            is_native_fault = _difference(trial.observe(reference), expected) is None
        trial.restore()
        if is_native_fault:
            culprit = locating.first_miscompiled(captured, trial.graph_differs)
        else:
            culprit = locating.first_unmatched(eager, captured)
    finally:
        trial.restore()
    raise Mismatch(f"Captured and eager mismatch: {problem}.\n{culprit}")
