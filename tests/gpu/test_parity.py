"""The cases recorded from Paddle, on a GPU: against the record, and captured against eager."""

import pytest

import oarlock
from oracle import test_captured_oracle as captured
from oracle import test_recorded as recorded

pytestmark = pytest.mark.gpu
NAME_THE_CPU = ("creation.device", "creation.to", "creation.keyword_aliases")


def on_any_device(rows):
    return [row for row in rows if row.id not in NAME_THE_CPU]


@pytest.fixture(autouse=True)
def _on_the_gpu(gpu):
    oarlock.set_device(gpu)


@pytest.mark.parametrize(("area", "case"), on_any_device(recorded.CASES))
def test_matches_paddle(area, case):
    recorded.test_matches_paddle(area, case)


@pytest.mark.parametrize(("area", "case"), on_any_device(captured.CAPTURABLE))
def test_captured_matches_eager(area, case):
    captured.test_captured_matches_eager(area, case)
