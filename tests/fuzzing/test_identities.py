"""A seeded slice of the random programs that alias and change objects."""

import pytest

from fuzzing import identities


@pytest.mark.parametrize("seed", range(15))
def test_a_program_leaves_the_objects_that_it_leaves_eagerly(seed):
    identities.check(seed)
