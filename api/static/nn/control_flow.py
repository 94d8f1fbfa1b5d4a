"""Control flow as functions. In dynamic mode, and so under `to_static`, each is the Python statement."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from oarlock.eager import Tensor
from oarlock.eager.core.mode import static_tracer
from oarlock.jit.static import control, host_calls
from oarlock.jit.static.values import at_user_line

from ..defaults import current_tracer

__all__ = ["Assert", "case", "cond", "switch_case", "while_loop"]

Branch = Callable[[], object]
Function = TypeVar("Function")

_FALSE = "The condition of an Assert is false"


def _checked(name: str, function: Function) -> Function:
    if not callable(function):
        raise TypeError(f"{name} must be callable, not a {type(function).__name__}")
    return function


def _nothing() -> None:
    return None


def cond(
    pred: Tensor,
    true_fn: Branch | None = None,
    false_fn: Branch | None = None,
    name: str | None = None,
    return_names: Sequence[str] | None = None,
) -> Any:
    """`true_fn()` if the one element of `pred` is true, else `false_fn()`.

    The two give the same structure, with tensors of the same dtype and rank. Only the branch that is taken runs,
    and only its writes happen. `name` and `return_names` are labels.
    """
    first = _nothing if true_fn is None else _checked("cond: true_fn", true_fn)
    second = _nothing if false_fn is None else _checked("cond: false_fn", false_fn)
    if static_tracer() is not None:
        return control.cond(current_tracer("cond"), pred, first, second)
    return first() if pred else second()


def while_loop(
    cond: Callable[..., Tensor],
    body: Callable[..., object],
    loop_vars: Sequence[object],
    is_test: bool = False,
    name: str | None = None,
) -> list[Any]:
    """Repeats `loop_vars = body(*loop_vars)` while `cond(*loop_vars)`, and gives their last values.

    A loop keeps what a gradient needs only if one is taken, so `is_test` makes no difference.
    """
    _checked("while_loop: cond", cond)
    _checked("while_loop: body", body)
    if not isinstance(loop_vars, list | tuple):
        raise TypeError(f"while_loop: loop_vars must be a list or a tuple, not a {type(loop_vars).__name__}")
    if not loop_vars:
        raise ValueError("while_loop: loop_vars cannot be empty")
    values = list(loop_vars)

    def turn(*given: object) -> list[object]:
        returned = body(*given)
        following = list(returned) if isinstance(returned, list | tuple) else [returned]
        if len(following) != len(given):
            raise ValueError(f"while_loop: body gives {len(following)} values for {len(given)} loop_vars")
        return following

    if static_tracer() is not None:
        return control.while_loop(current_tracer("while_loop"), cond, turn, values)
    while cond(*values):
        values = turn(*values)
    return values


def case(
    pred_fn_pairs: Sequence[tuple[Tensor, Branch]], default: Branch | None = None, name: str | None = None
) -> Any:
    """The function of the first true predicate. If there is none, `default`, or else the last function."""
    if not isinstance(pred_fn_pairs, list | tuple) or not pred_fn_pairs:
        raise TypeError("case: pred_fn_pairs must be a list of (pred, function) pairs")
    for pair in pred_fn_pairs:
        if not isinstance(pair, tuple) or len(pair) != 2 or not isinstance(pair[0], Tensor):
            raise TypeError(f"case: {pair!r} is not a tuple of a tensor and a function")
        _checked("case: each function", pair[1])
    pairs = list(pred_fn_pairs)
    otherwise = pairs.pop()[1] if default is None else _checked("case: default", default)
    for pred, function in reversed(pairs):
        otherwise = functools.partial(cond, pred, function, otherwise)
    return otherwise()


def switch_case(
    branch_index: Tensor,
    branch_fns: Mapping[int, Branch] | Sequence[Branch | tuple[int, Branch]],
    default: Branch | None = None,
    name: str | None = None,
) -> Any:
    """The function with this index. If there is none, `default`, or else the one with the greatest index."""
    if not isinstance(branch_index, Tensor) or not branch_index.dtype.is_integer:
        raise TypeError(f"switch_case: branch_index must be a tensor of one integer, not {branch_index!r}")
    if not isinstance(branch_fns, dict | list | tuple) or not branch_fns:
        raise TypeError(
            "switch_case: branch_fns must be a dict, or a list of functions or (index, function) pairs"
        )
    entries: list[Any] = list(branch_fns.items()) if isinstance(branch_fns, dict) else list(branch_fns)
    if all(callable(entry) for entry in entries):
        entries = list(enumerate(entries))
    for entry in entries:
        if not isinstance(entry, tuple) or len(entry) != 2 or not isinstance(entry[0], int):
            raise TypeError(f"switch_case: {entry!r} is not a tuple of an index and a function")
    functions = dict(entries)
    if len(functions) < len(entries):
        raise ValueError("switch_case: an index appears more than once in branch_fns")
    return case([(branch_index == index, functions[index]) for index in sorted(functions)], default)


def _failure(message: str, data: Sequence[Tensor], summarize: int) -> str:
    parts = [x.flatten().tolist()[: None if summarize < 0 else summarize] for x in data]
    return "\n".join([message, *(f"  data[{at}]: {part}" for at, part in enumerate(parts))])


def Assert(
    cond: Tensor, data: Sequence[Tensor] | None = None, summarize: int = 20, name: str | None = None
) -> None:
    """Makes a run raise ValueError if `cond` is false, showing up to `summarize` elements of each of `data`."""
    if static_tracer() is None:
        if not cond:
            raise ValueError(_failure(_FALSE, data or (), summarize))
        return
    tracer, message = current_tracer("Assert"), at_user_line(_FALSE)

    def fail(*shown: Tensor) -> list[Tensor]:
        raise ValueError(_failure(message, shown, summarize))

    def failing() -> None:
        host_calls.call(tracer, "assert", fail, list(data or ()), [], effect=True)

    control.cond(tracer, cond, _nothing, failing)
