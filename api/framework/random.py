"""Seeds."""

import operator

from oarlock.eager.core.generator import generator
from oarlock.eager.functions.creation import get_rng_state, seed, set_rng_state

__all__ = ["get_rng_state", "seed", "set_rng_state"]


def _manual_program_seed(seed: int) -> None:
    """Until it is set back to 0, every initialiser starts afresh from `seed`, so equal models start equal."""
    generator.program_seed = operator.index(seed)
