"""Seeds."""

import operator
from collections.abc import Sequence

from oarlock.device import is_compiled_with_cuda
from oarlock.eager.core.generator import generator
from oarlock.eager.functions.creation import get_rng_state, seed, set_rng_state
from oarlock.eager.functions.creation.defaults import GeneratorState

__all__ = ["get_cuda_rng_state", "get_rng_state", "seed", "set_cuda_rng_state", "set_rng_state"]


def get_cuda_rng_state() -> list[GeneratorState]:
    """`get_rng_state()` if there is a GPU, which has no generator of its own; else an empty list."""
    return get_rng_state() if is_compiled_with_cuda() else []


def set_cuda_rng_state(state_list: Sequence[GeneratorState]) -> None:
    """Goes back to a state from `get_cuda_rng_state`. Without a GPU there is nothing to set."""
    if state_list and is_compiled_with_cuda():
        set_rng_state(state_list)


def _manual_program_seed(seed: int) -> None:
    """Until it is set back to 0, every initialiser starts afresh from `seed`, so equal models start equal."""
    generator.program_seed = operator.index(seed)
