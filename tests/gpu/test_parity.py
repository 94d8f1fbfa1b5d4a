"""The cases recorded from Paddle, on a GPU: against the record, and captured against eager."""

import pytest

import oarlock
from oracle import test_captured_oracle as captured
from oracle import test_recorded as recorded

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _on_the_gpu(gpu):
    oarlock.set_device(gpu)


@pytest.mark.parametrize(("area", "case"), recorded.CASES)
def test_matches_paddle(area, case):
    recorded.test_matches_paddle(area, case)


@pytest.mark.parametrize(("area", "case"), captured.CAPTURABLE)
def test_captured_matches_eager(area, case):
    captured.test_captured_matches_eager(area, case)
