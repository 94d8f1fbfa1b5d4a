"""A seeded slice of the random functions under `oarlock.func`."""

import pytest

from fuzzing import transforms


@pytest.mark.parametrize("seed", range(20, 20 + len(transforms.MORE)))
def test_transforms_agree_with_a_loop_and_the_tape(seed):
    transforms.check(seed)
