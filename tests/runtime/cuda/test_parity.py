"""The cases recorded from Paddle, on a GPU: against the record, and captured against eager."""

import re

import pytest

import oarlock
from oracle import test_captured_oracle as captured
from oracle import test_recorded as recorded

pytestmark = pytest.mark.gpu
NAME_THE_CPU = (
    "creation.device",
    "creation.to",
    "creation.keyword_aliases",
    "selections.layout",
    "selections.precision",
)
ONLY_PILLOW = re.compile(r"transforms\.resize_\w+_(pil|grey)")  # they run no op, and depend on its version


def on_any_device(rows):
    return [row for row in rows if row.id not in NAME_THE_CPU and not ONLY_PILLOW.fullmatch(row.id)]


@pytest.fixture(autouse=True)
def _on_the_gpu(gpu):
    oarlock.set_device(gpu)


@pytest.mark.parametrize(("area", "case"), on_any_device(recorded.CASES))
def test_matches_paddle(area, case):
    recorded.test_matches_paddle(area, case)


@pytest.mark.parametrize(("area", "case"), on_any_device(captured.CAPTURABLE))
def test_captured_matches_eager(area, case):
    captured.test_captured_matches_eager(area, case)
