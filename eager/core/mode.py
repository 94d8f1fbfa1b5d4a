"""The switches that decide what an op does. A captured function is guarded on all of them."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from oarlock.runtime.devices import Place
from oarlock.runtime.dtypes import DType, float32
from oarlock.runtime.ir.symbolic import active

from .precision import Policy
from .tracer import ProgramTracer, Tracer

if TYPE_CHECKING:
    from ..tensor import Tensor
    from .tape import Packed

Function = TypeVar("Function", bound=Callable[..., object])


class NeedsEagerRun(Exception):
    """A running graph has met something that only eager mode does right. The call is then repeated eagerly."""


def outlined(function: Function) -> Function:
    """Marks a function of the library that only applies ops to its arguments, and gives a tuple of tensors.

    A capture that calls it many times may trace it once, and make each call one node.
    """
    function.is_outlined = True  # type: ignore[attr-defined]
    return function


def has_effects(function: Function) -> Function:
    """Marks a tensor function that does more than give a result: it draws random numbers, changes a tensor or the
    tape, or hands out a tensor's memory.

    A graph has to know of such effects, so capture never puts off a call of it until the graph runs.
    """
    function.has_effects = True  # type: ignore[attr-defined]
    return function


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        self.autocast: Policy | None = None
        self.packer: Callable[[Tensor], Packed] | None = None  # set inside `saved_tensors_hooks`
        self.tracer: Tracer | None = None
        self.in_composite = False  # one that is about to get a graph: see `fusing.py`
        self.must_be_pure = False  # set while a graph calls a Python function that it assumes has no effects
        # Calls a function with NumPy's floating-point warnings off, at a tenth of the cost of `np.errstate`.
        context = contextvars.Context()
        context.run(np.seterr, all="ignore")
        self.quietly = context.run


class _Settings:
    def __init__(self) -> None:
        self.default_dtype: DType = float32
        self.device: Place | None = None  # where new tensors go; None until a GPU is asked for
        self.stands_in_for_paddle = False  # then a saved model also gets the files that Paddle reads


state = _ThreadState()
settings = _Settings()


def static_tracer() -> ProgramTracer | None:
    """The tracer, if this thread is in static mode."""
    tracer = state.tracer
    return tracer if tracer is not None and isinstance(tracer, ProgramTracer) else None


def in_training(compute: Callable[[bool], Tensor]) -> Tensor:
    """`compute(True)`. A static program also keeps `compute(False)`, for its clones for inference."""
    program = static_tracer()
    return compute(True) if program is None else program.in_both_phases(compute)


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
