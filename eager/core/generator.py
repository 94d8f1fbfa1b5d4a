"""The random generator: a key and a count of draws. Element `i` of draw `n` is a hash of the key, `n` and `i`."""

from __future__ import annotations

import secrets
import threading
from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir.symbolic import Shape
from oarlock.runtime.ops.sources import iota, random_bits

from .dispatch import apply, scalar
from .mode import is_capturing, state

if TYPE_CHECKING:
    from ..tensor import Tensor


class Generator:
    def __init__(self) -> None:
        self.key, self.draws = secrets.randbits(63), 0
        self.program_seed = 0  # unless it is 0, each initialiser draws with this seed
        self._lock = threading.Lock()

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

    def next_draw(self) -> tuple[int, int]:
        if state.tracer is not None:
            return state.tracer.next_draw()
        with self._lock:
            self.draws += 1
            return self.key, self.draws - 1


generator = Generator()


def draw_bits(shape: Shape, seed: int = 0) -> Tensor:
    """Random int64s with all bits uniform. A non-zero `seed` fixes them and leaves the generator alone."""
    key, draw = (seed, 0) if seed else generator.next_draw()
    stream = random_bits(scalar(key, int64), scalar(draw, int64))
    return random_bits(stream, apply(iota, shape=shape))
