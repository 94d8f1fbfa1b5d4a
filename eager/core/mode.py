"""The switches that decide what an op does. A captured function is guarded on all of them."""

from __future__ import annotations

import abc
import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from oarlock.runtime.devices import Place
from oarlock.runtime.dtypes import DType, float32
from oarlock.runtime.ir.symbolic import Shape, active
from oarlock.runtime.ops.op import Op

AnyTensor = Any
Function = TypeVar("Function", bound=Callable[..., Any])


class Tracer(Protocol):
    """What stands in for eager mode while a graph is being built.

    It keeps its own account of every tensor, real ones too, so that building a graph changes none of them.
    Each method does symbolically what the eager function that calls it would do.
    """

    def apply(self, op: Op, operands: Sequence[AnyTensor], attrs: dict[str, Any]) -> AnyTensor: ...
    def dims(self, x: AnyTensor) -> Shape: ...
    def number(self, x: AnyTensor) -> Any: ...
    def refuse(self, what: str, x: AnyTensor | None = None) -> Any: ...
    def needs_grad(self, x: AnyTensor) -> Any: ...
    def set_needs_grad(self, x: AnyTensor, wanted: bool) -> None: ...
    def is_leaf(self, x: AnyTensor) -> Any: ...
    def view(self, x: AnyTensor, op: Op, attrs: dict[str, Any]) -> AnyTensor: ...
    def is_strided(self, x: AnyTensor) -> bool: ...
    def is_contiguous(self, x: AnyTensor, else_copied: bool) -> bool: ...
    def copied_as_strided(self, copy: AnyTensor, x: AnyTensor) -> None: ...
    def snapshot(self, x: AnyTensor) -> AnyTensor: ...
    def write(self, target: AnyTensor, new: AnyTensor, name: str) -> None: ...
    def become(self, target: AnyTensor, view_of: Callable[[AnyTensor], AnyTensor]) -> None: ...
    def get_grad(self, x: AnyTensor) -> Any: ...
    def set_grad(self, x: AnyTensor, grad: Any) -> None: ...
    def grad(self, request: Any) -> list[Any]: ...
    def backward(self, request: Any) -> None: ...
    def register_hook(self, x: AnyTensor, hook: Callable[..., Any]) -> Any: ...
    def retain_grads(self, x: AnyTensor) -> None: ...
    def custom_function(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
    def next_draw(self) -> tuple[Any, Any]: ...


class ProgramTracer(abc.ABC):
    """The `Tracer` of static mode. Unlike a capture, it makes parameters, and it stays on between statements."""

    draft: Any  # the main program
    startup: Any

    @abc.abstractmethod
    def persistent(self, name: str, make: Callable[[], AnyTensor], kind: Any = None) -> AnyTensor:
        """A variable of the scope, of the class `kind`, which the startup program sets to `make()`."""

    @abc.abstractmethod
    def parameter(self, name: str, make: Callable[[], AnyTensor], trainable: bool) -> AnyTensor:
        """A persistent `Parameter`."""

    @abc.abstractmethod
    def initializing(self, x: AnyTensor) -> contextlib.AbstractContextManager[Any]:
        """If `x` is persistent, sends ops to its startup program."""

    @abc.abstractmethod
    def varying(self, ask: Callable[[], float]) -> Any:
        """A symbolic number that is asked for anew at each run."""

    @abc.abstractmethod
    def scan(self, count: Any, turn: Callable[[Any, Any], tuple[Any, Any]], state: Any) -> tuple[Any, Any]:
        """A loop of `output, state = turn(position, state)`. Gives the outputs stacked, and the last state."""

    @abc.abstractmethod
    def in_both_phases(self, compute: Callable[[bool], AnyTensor]) -> AnyTensor:
        """`compute(True)`, for training. A clone for inference has `compute(False)` in its place."""


class NeedsEagerRun(Exception):
    """A running graph has come to something that only eager mode does right, so its call has to be done again."""


def has_effects(function: Function) -> Function:
    """Marks a tensor function that draws random numbers or updates statistics.

    A graph has to know of such effects, so capture never puts off a call of it until the graph runs.
    """
    function.has_effects = True  # type: ignore[attr-defined]
    return function


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        self.tracer: Tracer | None = None
        self.must_be_pure = False  # a graph is calling a function that it takes to draw and write nothing
        # Calls a function with NumPy's floating-point warnings off, at a tenth of the cost of `np.errstate`.
        context = contextvars.Context()
        context.run(np.seterr, all="ignore")
        self.quietly = context.run


class _Settings:
    def __init__(self) -> None:
        self.default_dtype: DType = float32
        self.device: Place | None = None  # where new tensors go; None until a GPU is asked for


state = _ThreadState()
settings = _Settings()


def static_tracer() -> ProgramTracer | None:
    """The tracer, if this thread is in static mode."""
    tracer = state.tracer
    return tracer if tracer is not None and isinstance(tracer, ProgramTracer) else None


def is_capturing() -> bool:
    return state.tracer is not None and static_tracer() is None


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Leaves static mode for a `with` block. A capture goes on."""
    outer = state.tracer, active.builder
    if not is_capturing():
        state.tracer = active.builder = None
    try:
        yield
    finally:
        state.tracer, active.builder = outer
