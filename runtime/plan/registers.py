"""What an op's formula for one element is written against. Each back end implements both protocols.

The CPU's register is a vector (`cpu.assembly.Lanes`), and the GPU's is one thread's element (`cuda.source.Scalar`).
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Generic, Protocol, Self, TypeVar

from ..dtypes import DType


class Register(Protocol):
    """A value in the code being written. Each operator emits one exactly rounded instruction.

    A Python number takes the dtype of the other operand. Integers wrap around, and `//` and `%` round towards zero.
    """

    @property
    def dtype(self) -> DType: ...

    def __add__(self, other: Self | float, /) -> Self: ...

    def __sub__(self, other: Self | float, /) -> Self: ...

    def __mul__(self, other: Self | float, /) -> Self: ...

    def __truediv__(self, other: Self | float, /) -> Self: ...

    def __floordiv__(self, other: Self | float, /) -> Self: ...

    def __mod__(self, other: Self | float, /) -> Self: ...

    def __and__(self, other: Self | float, /) -> Self: ...

    def __or__(self, other: Self | float, /) -> Self: ...

    def __xor__(self, other: Self | float, /) -> Self: ...

    def __lshift__(self, other: Self | float, /) -> Self: ...

    def __rshift__(self, other: Self | float, /) -> Self: ...

    def __lt__(self, other: Self | float, /) -> Self: ...

    def __le__(self, other: Self | float, /) -> Self: ...

    def __gt__(self, other: Self | float, /) -> Self: ...

    def __ge__(self, other: Self | float, /) -> Self: ...

    def __radd__(self, other: float, /) -> Self: ...

    def __rsub__(self, other: float, /) -> Self: ...

    def __rmul__(self, other: float, /) -> Self: ...

    def __rtruediv__(self, other: float, /) -> Self: ...

    def __neg__(self) -> Self: ...

    def __invert__(self) -> Self: ...

    def equals(self, other: Self | float, /) -> Self: ...

    def differs(self, other: Self | float, /) -> Self:
        """True also where either is NaN."""

    def shift_unsigned(self, count: Self | int, /) -> Self: ...

    def like(self, other: Self | float, /) -> Self:
        """`other`, with a Python number made a constant of this type."""

    def to(self, dtype: DType, /) -> Self:
        """Converts. A float becomes an integer by saturating at int64 (NaN gives 0) and then wrapping."""

    def bits_as(self, dtype: DType, /) -> Self: ...

    def any(self) -> Self:
        """For a bool, whether it holds in any lane."""


R = TypeVar("R", bound=Register)


class Loop(Generic[R]):
    """A counted loop. `values` is what is carried: assign the next values to it, and read the last after."""

    def __init__(self, index: R | int, values: list[R]) -> None:
        self.index, self.values = index, values


class Arithmetic(Protocol[R]):
    """What code that is being written offers besides the operators of its registers, short of control flow."""

    def index(self, number: R | int, /) -> R:
        """An int64."""

    def select(self, test: R, a: R | float, b: R | float, /) -> R: ...

    def fma(self, a: R, b: R | float, c: R | float, /) -> R:
        """`a * b + c`, rounded once."""

    def intrinsic(self, name: str, /, *args: R | float) -> R:
        """An exactly rounded function, by its name in LLVM, such as `sqrt`."""

    def libm(self, name: str, /, *args: R) -> R:
        """The C library's float64 function `name`, rounded to the operands' dtype."""


class Emitter(Arithmetic[R], Protocol[R]):
    """The code being written: the `b` that a formula receives."""

    def fault(self, test: R, /) -> None:
        """Makes the run raise `Fault` if `test` holds."""

    def when(self, test: R, carried: Sequence[R] = (), /) -> AbstractContextManager[Loop[R]]:
        """Runs the block if `test` holds: a loop of at most one turn."""

    def loop(
        self, start: R | int, stop: R | int, step: R | int = 1, carried: Sequence[R] = (), /
    ) -> AbstractContextManager[Loop[R]]: ...


class Formula(Protocol):
    """An op's `emit`: writes the code for one element, and gives the register that holds the result."""

    def __call__(self, b: Emitter[R], /, *operands: R) -> R: ...
