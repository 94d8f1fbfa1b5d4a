"""The settings that new tensors depend on: the default dtype and the random generator's state."""

from __future__ import annotations

import operator
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from oarlock.runtime.dtypes import DTypeLike, as_dtype

from ...core.generator import generator
from ...core.mode import is_capturing, settings, state
from .arguments import PlaceLike, as_place


class GeneratorState(NamedTuple):
    """All that the coming random numbers depend on."""

    key: int
    draws: int

    def current_seed(self) -> int:
        return self.key


def get_default_dtype() -> str:
    """The name of the dtype that Python floats and new parameters take."""
    return settings.default_dtype.label


def set_default_dtype(d: DTypeLike) -> None:
    """Chooses the floating-point dtype that Python floats and new parameters take."""
    dtype = as_dtype(d)
    if not dtype.is_floating_point:
        raise TypeError(f"set_default_dtype takes float16, bfloat16, float32 or float64, not {dtype.label}")
    if state.tracer is not None and is_capturing():
        state.tracer.refuse("changing the default dtype inside a graph is not supported")
    settings.default_dtype = dtype


class Generator:
    """The random generator. There is one for all devices, and as in Paddle each `Generator()` stands for it."""

    def __init__(self, device: PlaceLike = None) -> None:
        as_place(device)

    def manual_seed(self, seed: int) -> Generator:
        """Restarts the generator from `seed`, and gives it."""
        generator.set_state(operator.index(seed))
        return self

    def seed(self) -> int:
        """Restarts the generator from a seed that the system picks, and gives that."""
        return self.manual_seed(secrets.randbits(63)).initial_seed()

    def initial_seed(self) -> int:
        """The latest seed, as an unsigned number."""
        return generator.initial_seed()

    def get_state(self) -> GeneratorState:
        """The state, for `set_state`."""
        return GeneratorState(*generator.get_state())

    def set_state(self, state: GeneratorState) -> None:
        """Goes back to a state from `get_state`."""
        set_rng_state([state])


def seed(seed: int) -> Generator:
    """Restarts the random generator, so that the numbers that follow repeat from run to run."""
    return Generator("cpu").manual_seed(seed)


manual_seed = seed


def get_rng_state(device: PlaceLike = None) -> list[GeneratorState]:
    """The random generator's state, for `set_rng_state`."""
    as_place(device)
    return [GeneratorState(*generator.get_state())]


def set_rng_state(state_list: Sequence[GeneratorState], device: PlaceLike = None) -> None:
    """Takes the random generator back to a state from `get_rng_state`."""
    as_place(device)
    state = state_list[0] if len(state_list) == 1 else None  # a checkpoint gives it back as a plain tuple
    if not isinstance(state, tuple) or [type(part) for part in state] != [int, int]:
        raise ValueError(f"set_rng_state takes the list that get_rng_state gave, not {state_list!r}")
    generator.set_state(*state)
