"""The random generator: a key and a count of draws. Element `i` of draw `n` is a hash of the key, `n` and `i`."""

from __future__ import annotations

import contextlib
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir.symbolic import Int, Shape
from oarlock.runtime.ops.sources import iota, random_bits

from .dispatch import apply, scalar
from .mode import NeedsEagerRun, is_capturing, state

if TYPE_CHECKING:
    from ..tensor import Tensor

T = TypeVar("T")


class Generator:
    def __init__(self) -> None:
        self.key, self.draws = secrets.randbits(63), 0
        self.program_seed = 0  # unless it is 0, each initialiser draws with this seed
        self._lock = threading.RLock()  # a signal handler may draw too

    def set_state(self, key: int, draws: int = 0) -> None:
        if state.tracer is not None and is_capturing():
            state.tracer.refuse("seeding the random generator inside a graph is not supported")
        self.key, self.draws = (key + 2**63) % 2**64 - 2**63, draws

    def get_state(self) -> tuple[int, int]:
        if state.tracer is not None and is_capturing():
            state.tracer.refuse("reading the random generator's state inside a graph is not supported")
        return self.key, self.draws

    def initial_seed(self) -> int:
        """The latest seed, as an unsigned number."""
        return self.get_state()[0] % 2**64

    def next_draw(self) -> tuple[Int, Int]:
        if state.tracer is not None:
            return state.tracer.next_draw()
        if state.must_be_pure:
            raise NeedsEagerRun
        return self.reserve(1)

    def reserve(self, count: int) -> tuple[int, int]:
        """The key, and the first of `count` draws that no other thread gets."""
        with self._lock:
            self.draws += count
            return self.key, self.draws - count

    def claim(self, key: int, draws: int, count: int) -> bool:
        """Moves on by `count` from this state. False if another thread has drawn since."""
        with self._lock:
            if self.key != key or self.draws != draws:
                return count == 0
            self.draws += count
            return True

    def run_drawing(self, run: Callable[[int, int], tuple[T, int]], count: int | None) -> T:
        """`run(key, first)` gives a result and how many draws it has used, which `count` may tell beforehand.

        If it does not, other threads wait to draw until the run is over.
        """
        if count is None:
            with self._lock:
                result, used = run(self.key, self.draws)
                self.draws += used
            return result
        key, first = self.reserve(count)
        try:
            return run(key, first)[0]
        except Exception:
            self.claim(key, first + count, -count)
            raise

    @contextlib.contextmanager
    def drawing_from(self, key: int) -> Iterator[None]:
        """The block draws from the start of another key's numbers. Meanwhile other threads wait to draw."""
        with self._lock:
            outer = self.key, self.draws
            self.key, self.draws = key, 0
            try:
                yield
            finally:
                self.key, self.draws = outer

    def _unlock_in_child(self) -> None:
        self._lock = threading.RLock()


generator = Generator()
os.register_at_fork(after_in_child=generator._unlock_in_child)


def draw_bits(shape: Shape, seed: int = 0) -> Tensor:
    """Random int64s with all bits uniform. A non-zero `seed` fixes them and leaves the generator alone."""
    key, draw = (seed, 0) if seed else generator.next_draw()
    stream = random_bits(scalar(key, int64), scalar(draw, int64))
    return random_bits(stream, apply(iota, shape=shape))
