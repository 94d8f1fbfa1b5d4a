"""What the user has said about how particular functions are to be treated."""

from __future__ import annotations

import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

_as_is: weakref.WeakSet[Any] = weakref.WeakSet()
_ignored_modules: set[str] = set()


class Inlined:
    """A callable that, inside a capture, is just its `dygraph_function`."""

    dygraph_function: Callable[..., Any]


class Precaptured:
    """A callable that is a graph already. A capture calls `append_to_capture` in its place, and converts neither."""

    def append_to_capture(self, *args: Any, **kwargs: Any) -> object:
        raise NotImplementedError


def not_to_static(func: Any = None) -> Any:
    """Marks a function to run in Python on every call, between the graphs of the code around it.

    That is allowed under `full_graph=True` too. `jit.save` and `onnx.export` trace the function instead, and so freeze
    whatever it reads from outside, such as a clock or Python's `random`.

    Example:
        >>> import oarlock as paddle
        >>> @paddle.jit.not_to_static
        ... def peak(x):
        ...     return float(x.numpy().max())
        >>> @paddle.jit.to_static(full_graph=True)
        ... def normalise(x):
        ...     scale = peak(x)
        ...     return x / scale
        >>> normalise(paddle.to_tensor([1.0, 4.0])).tolist(), normalise.stats.graph_breaks
        ([0.25, 1.0], 1)
    """
    if func is None:
        return not_to_static
    _as_is.add(getattr(func, "__func__", func))
    return func


def ignore_module(modules: Iterable[types.ModuleType]) -> None:
    """Treats every function of these modules, and of their submodules, as marked `not_to_static`.

    Example:
        >>> import statistics
        >>> import oarlock as paddle
        >>> paddle.jit.ignore_module([statistics])
        >>> @paddle.jit.to_static(full_graph=True)
        ... def centre(x):
        ...     middle = statistics.median(x.tolist())
        ...     return x - middle
        >>> centre(paddle.to_tensor([1.0, 2.0, 6.0])).tolist(), centre.stats.graph_breaks
        ([-1.0, 0.0, 4.0], 1)
    """
    modules = list(modules)
    for module in modules:
        if not isinstance(module, types.ModuleType):
            raise TypeError(f"ignore_module takes a list of modules, but it holds {module!r}")
    _ignored_modules.update(f"{module.__name__}." for module in modules)


def is_marked_as_is(function: types.FunctionType) -> bool:
    return function in _as_is or f"{function.__module__}.".startswith(tuple(_ignored_modules))
