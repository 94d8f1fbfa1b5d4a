"""What stands in for eager mode while a graph is being built.

A tracer keeps its own record of every tensor, real ones too, so that building a graph changes none of them.
Each method does symbolically what the eager function that calls it would do. Each class adds one job to the last:

    Tracer          ops; enough for gradient rules and composites
    MemoryTracer    views, writes in place and `stop_gradient`
    AutogradTracer  backward passes, `.grad`, hooks and `PyLayer`; enough for any user's code
    ProgramTracer   what only a static program has
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from oarlock.runtime.ir.symbolic import Bool, Int, Number, Shape, Size, Sym
from oarlock.runtime.ops.op import Op

from .arrays import Array
from .gaps import Gaps
from .tape import BackwardRequest, Cleared, Hook

if TYPE_CHECKING:
    from ..tensor import Tensor

Output = TypeVar("Output")
State = TypeVar("State")


class Tracer(ABC):
    @abstractmethod
    def apply_all(self, op: Op, operands: Sequence[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor]: ...

    def apply(self, op: Op, operands: Sequence[Tensor], attrs: dict[str, Any]) -> Tensor:
        (result,) = self.apply_all(op, operands, attrs)
        return result

    @abstractmethod
    def dims(self, x: Tensor) -> Shape: ...

    def refuse(self, what: str) -> NoReturn:
        """Raises this mode's error for something that a graph cannot do."""
        raise RuntimeError(what)

    def array(self, x: Tensor, what: str) -> Array:
        """The memory of `x`, which `what` wants to read."""
        self.refuse(f"{what} needs the tensor's values")

    def number(self, x: Tensor) -> Number:
        """The single element of `x`."""
        self.refuse(f"{type(self).__name__} takes no number out of a tensor")

    def is_squeezed(self, size: Size, is_named: bool) -> Bool:
        """Whether `squeeze` drops an axis of this size, which the caller may have named."""
        return size == 1

    def next_draw(self) -> tuple[Int, Int]:
        """The random generator's key, and the number of a new draw."""
        self.refuse(f"{type(self).__name__} draws no random numbers")

    @property
    def memory(self) -> MemoryTracer:
        self.refuse(f"{type(self).__name__} does not follow views and writes")

    @property
    def autograd(self) -> AutogradTracer:
        self.refuse(f"{type(self).__name__} does not follow backward passes")


class MemoryTracer(Tracer):
    @property
    def memory(self) -> MemoryTracer:
        return self

    @abstractmethod
    def view(self, x: Tensor, op: Op, attrs: dict[str, Any]) -> Tensor: ...

    @abstractmethod
    def gaps(self, x: Tensor) -> Gaps:
        """Where `x` may skip or reorder elements of its memory."""

    @abstractmethod
    def is_contiguous(self, x: Tensor, else_copied: bool) -> bool:
        """For the user's code. With `else_copied`, the answer only decides whether `x` is copied."""

    @abstractmethod
    def copied_for_gaps(self, copy: Tensor, x: Tensor, is_reshape: bool) -> None:
        """Notes that `x` has been copied, and not viewed, because of what `gaps` said."""

    @abstractmethod
    def snapshot(self, x: Tensor) -> Tensor:
        """The values of `x` at its place on the tape, which a later write to `x` leaves alone."""

    @abstractmethod
    def write(self, target: Tensor, new: Tensor, name: str) -> None: ...

    @abstractmethod
    def become(self, target: Tensor, view_of: Callable[[Tensor], Tensor]) -> None: ...

    @abstractmethod
    def needs_grad(self, x: Tensor) -> Bool: ...

    @abstractmethod
    def set_needs_grad(self, x: Tensor, wanted: bool) -> None: ...

    @abstractmethod
    def is_leaf(self, x: Tensor) -> Bool: ...


class AutogradTracer(MemoryTracer):
    @property
    def autograd(self) -> AutogradTracer:
        return self

    @abstractmethod
    def grad(self, request: BackwardRequest) -> list[Tensor | None]: ...

    @abstractmethod
    def backward(self, request: BackwardRequest) -> None: ...

    @abstractmethod
    def get_grad(self, x: Tensor) -> Tensor | None: ...

    @abstractmethod
    def set_grad(self, x: Tensor, grad: Tensor | Cleared | None) -> None: ...

    @abstractmethod
    def retain_grads(self, x: Tensor) -> None: ...

    @abstractmethod
    def register_hook(self, x: Tensor, hook: Hook) -> Any:
        """Gives what stands for the hook's handle until the graph runs."""

    @abstractmethod
    def custom_function(self, layer: type, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        """`layer.apply(*args, **kwargs)` for a `PyLayer`."""


class ProgramTracer(AutogradTracer):
    """The tracer of static mode. Unlike a capture, it makes parameters, and it stays on between statements."""

    builder: Any  # the main program
    startup: Any

    @abstractmethod
    def persistent(self, name: str, make: Callable[[], Tensor], kind: type[Tensor] | None = None) -> Tensor:
        """A variable of the scope, of the class `kind`, which the startup program sets to `make()`."""

    @abstractmethod
    def parameter(self, name: str, make: Callable[[], Tensor], trainable: bool) -> Any:
        """A persistent `Parameter`."""

    @abstractmethod
    def initializing(self, x: Tensor) -> AbstractContextManager[object]:
        """If `x` is persistent, sends ops to its startup program."""

    @abstractmethod
    def varying(self, ask: Callable[[], float]) -> Sym:
        """A symbolic number that is asked for anew at each run."""

    @abstractmethod
    def scan(
        self, count: Int, turn: Callable[[Int, State], tuple[Output, State]], state: State
    ) -> tuple[Output, State]:
        """A loop of `output, state = turn(position, state)`. Gives the outputs stacked, and the last state."""

    @abstractmethod
    def in_both_phases(self, compute: Callable[[bool], Tensor]) -> Tensor:
        """`compute(True)`, for training. A clone for inference has `compute(False)` in its place."""
