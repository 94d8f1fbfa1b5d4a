"""The limited-memory BFGS method. It treats all parameters as one flat vector."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import enable_grad, no_grad
from oarlock.eager.core.trees import map_leaves
from oarlock.eager.core.views import write
from oarlock.eager.functions.creation import to_tensor, zeros_like
from oarlock.eager.functions.refusing import refuse_in_graph
from oarlock.eager.functions.structure import stack
from oarlock.jit.marks import not_to_static
from oarlock.jit.options import InputSpec
from oarlock.jit.static_function import to_static
from oarlock.runtime.dtypes import DType
from oarlock.runtime.ops.movement import concat

from .line_search import Trial, strong_wolfe
from .optimizer import Optimizer, Parameters, Rate

__all__ = ["LBFGS"]

Rows = list[Tensor] | Tensor
_HISTORY = ("old_yk", "old_sk", "ro")
# A long history of small vectors is stacked for one native call. For large ones the copies cost more than that saves.
_LEAST_COMPILED_HISTORY, _MOST_COMPILED_SIZE = 16, 4096


def _flat(tensors: list[Tensor]) -> Tensor:
    return concat(*[tensor.reshape([-1]) for tensor in tensors], axis=0)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum()


def _two_loops(grad: Tensor, changes: Rows, moves: Rows, inverses: Rows, scale: Tensor | float) -> Tensor:
    """Minus the estimated inverse Hessian times `grad`."""
    direction, weights = -grad, []
    for at in range(len(changes) - 1, -1, -1):
        weight = _dot(moves[at], direction) * inverses[at]
        direction = direction - changes[at] * weight
        weights.append(weight)
    direction = direction * scale
    for at in range(len(changes)):
        direction = direction + moves[at] * (weights.pop() - _dot(changes[at], direction) * inverses[at])
    return direction


@functools.cache
def _compiled_two_loops(dtype: DType) -> Callable[..., Tensor]:
    return to_static(_two_loops, [InputSpec([None] * rank, dtype) for rank in (1, 2, 2, 1)], full_graph=True)


def _largest(x: Tensor) -> float:
    return float(x.abs().max())


def _fresh_state() -> dict[str, Any]:
    return {"func_evals": 0, "n_iter": 0, "old_yk": [], "old_sk": [], "ro": []}


def _restored(entry: Any) -> Any:
    return to_tensor(entry) if hasattr(entry, "shape") else entry


class LBFGS(Optimizer):
    """A quasi-Newton method for losses without noise. `line_search_fn` is None or "strong_wolfe"."""

    _trained: list[Tensor] | None = None  # the parameters that the history is about

    def __init__(
        self,
        learning_rate: Rate = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-07,
        tolerance_change: float = 1e-09,
        history_size: int = 100,
        line_search_fn: str | None = None,
        parameters: Parameters = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        if weight_decay or grad_clip is not None:
            raise NotImplementedError("LBFGS needs the loss's true gradient: drop weight_decay and grad_clip")
        if line_search_fn not in (None, "strong_wolfe"):
            raise ValueError(f"LBFGS: line_search_fn must be None or 'strong_wolfe', not {line_search_fn!r}")
        if history_size < 1:
            raise ValueError(f"LBFGS: history_size must be positive, not {history_size}")
        rate = float(learning_rate) if isinstance(learning_rate, int) else learning_rate
        super().__init__(rate, parameters, name=name)
        self.max_iter, self.max_eval = max_iter, max_iter * 5 // 4 if max_eval is None else max_eval
        self.tolerance_grad, self.tolerance_change = tolerance_grad, tolerance_change
        self.history_size, self.line_search_fn = history_size, line_search_fn
        self.state = _fresh_state()

    @property
    def learning_rate(self) -> float:
        """The current rate. As in Paddle, an assignment holds from the next step on."""
        return self.get_lr()

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.set_lr(rate)

    @functools.cached_property
    def _tables(self) -> dict[str, tuple[Sequence[Tensor], Tensor | None]]:
        """For each list of the history, the rows that were last stacked, and their stack."""
        return {}

    def _check_options(self, group: dict[str, Any]) -> None:
        if set(group) - {"params"}:
            raise NotImplementedError("LBFGS: a parameter group cannot have options of its own")

    @not_to_static
    def step(self, closure: Callable[[], Tensor]) -> Tensor:
        """Runs up to `max_iter` iterations, and gives the loss from before them.

        `closure` clears the gradients, computes the loss, calls `backward` on it and returns it. The history starts
        afresh when parameters have been added, removed or frozen.
        """
        refuse_in_graph(
            "`LBFGS.step` keeps a history whose length depends on the data, which only Python can do"
        )
        parameters = [slot.parameter for slot in self._slots() if not slot.parameter.stop_gradient]
        if self._trained is not None and list(map(id, self._trained)) != list(map(id, parameters)):
            self.state = _fresh_state()
        self._trained = parameters
        budget = self.state["func_evals"] + self.max_eval
        with no_grad():
            first, grad = self._evaluate(closure, parameters)
            loss = float(first)
            for iteration in range(self.max_iter):
                if _largest(grad) <= self.tolerance_grad:
                    break
                direction, length = self._direction(grad), self.get_lr()
                if self.state["n_iter"] == 0:
                    length *= min(1.0, 1 / float(grad.abs().sum()))
                self.state["n_iter"] += 1
                self.state.update(d=direction, alpha=length, prev_flat_grad=grad, prev_loss=loss)
                start = Trial(0.0, loss, grad, float(_dot(grad, direction)))
                if start.slope > -self.tolerance_change:
                    break
                if self.line_search_fn is None and iteration + 1 == self.max_iter:
                    self._move(parameters, _flat(parameters) + direction * length)  # no loss is needed there
                    break
                length, loss, grad, _ = self._search(closure, parameters, start, direction, length)
                self.state["alpha"] = length
                settled = _largest(direction * length) <= self.tolerance_change
                if (
                    settled
                    or abs(loss - start.loss) < self.tolerance_change
                    or self.state["func_evals"] >= budget
                ):
                    break
        return first

    def _evaluate(self, closure: Callable[[], Tensor], parameters: list[Tensor]) -> tuple[Tensor, Tensor]:
        with enable_grad():
            loss = closure()
        if not hasattr(loss, "__float__"):
            raise TypeError(f"LBFGS.step: the closure must return the loss, not a {type(loss).__name__}")
        self.state["func_evals"] += 1
        return loss, _flat([zeros_like(p) if p.grad is None else p.grad for p in parameters])

    def _move(self, parameters: list[Tensor], point: Tensor) -> None:
        start = 0
        for parameter in parameters:
            end = start + parameter.size
            write(parameter, point[start:end].reshape(parameter.shape), "optimizer.step")
            start = end

    def _search(
        self, closure: Any, parameters: list[Tensor], start: Trial, direction: Tensor, length: float
    ) -> Trial:
        """Moves the parameters along `direction`, and tells what is there."""
        origin = _flat(parameters)

        def probe(length: float) -> Trial:
            self._move(parameters, origin + direction * length)
            loss, grad = self._evaluate(closure, parameters)
            return Trial(length, float(loss), grad, float(_dot(grad, direction)))

        if self.line_search_fn is None:
            return probe(length)
        found = strong_wolfe(probe, start, length, _largest(direction))
        self._move(parameters, origin + direction * found.length)
        return found

    def _direction(self, grad: Tensor) -> Tensor:
        """Learns from the last step, then applies the estimated inverse Hessian by the two-loop recursion."""
        state = self.state
        if state["n_iter"] > 0:
            change, move = grad - state["prev_flat_grad"], state["d"] * state["alpha"]
            curvature = _dot(change, move)
            if curvature > 1e-10:
                for key, entry in zip(_HISTORY, (change, move, 1 / curvature)):
                    state[key] = [*state[key], entry][-self.history_size :]
                state["H_diag"] = curvature / _dot(change, change)
        (changes, moves, inverses), scale = (state[key] for key in _HISTORY), state.get("H_diag", 1.0)
        if len(inverses) < _LEAST_COMPILED_HISTORY or grad.size > _MOST_COMPILED_SIZE:
            return _two_loops(grad, changes, moves, inverses, scale)
        return _compiled_two_loops(grad.dtype)(grad, *map(self._stacked, _HISTORY), scale)

    def _stacked(self, key: str) -> Tensor:
        """A list of the history as one tensor. Usually only its last row is new since the last call."""
        rows = self.state[key]
        known, table = self._tables.get(key, ((), None))
        kept = len(rows) - 1
        if table is not None and len(known) >= kept and all(map(operator.is_, known[-kept:], rows)):
            table = concat(table[-kept:], rows[-1].unsqueeze(0), axis=0)
        else:
            table = stack(rows)
        self._tables[key] = list(rows), table
        return table

    def minimize(self, *args: Any, **kwargs: Any) -> Any:
        """Not available, since the method has to evaluate the loss again and again."""
        raise NotImplementedError("LBFGS has no minimize(): use step(closure)")

    def state_dict(self) -> dict[str, Any]:
        """The history and the counters under the key "state", and the scheduler's state."""
        return {"state": dict(self.state), **super().state_dict()}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores what `state_dict` gave."""
        if "state" not in state_dict:
            raise AssertionError("Nothing was loaded into the optimizer: 'state' is not in the provided dict")
        super().set_state_dict({key: entry for key, entry in state_dict.items() if key != "state"})
        self.state, self._trained = _fresh_state(), None
        self.state.update(map_leaves(_restored, state_dict["state"]))

    load_state_dict = set_state_dict
