"""Training that a release saved goes on as it did there."""

import shutil

import numpy as np
import pytest
from mutations import FILES
from resumed import RUNS


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_goes_on_the_same(name, tmp_path):
    shutil.unpack_archive(FILES / "release.zip", tmp_path)
    actual = RUNS[name](str(tmp_path / name), is_saving=False)
    with np.load(tmp_path / f"{name}.npz") as expected:
        for ours, theirs in zip(actual, expected.values(), strict=True):
            np.testing.assert_allclose(
                ours, theirs, rtol=1e-4, atol=1e-6, strict=True
            )  # last bits may change
