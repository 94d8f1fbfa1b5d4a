"""Every case gives under `to_static` the bits that it gives eagerly: outputs, writes and gradients."""

import pytest

import oarlock
from bits import assert_same_bits

from . import observing
from .test_recorded import CASES

CAPTURABLE = [row for row in CASES if row.values[1].eager_only is None]


def _captured(call):
    return oarlock.jit.to_static(call, full_graph=True)  # a fallback to eager must not pass for a match


@pytest.mark.parametrize(("area", "case"), CAPTURABLE)
def test_captured_matches_eager(area, case):
    if case.raises is not None:
        with pytest.raises(case.raises, match=case.match):
            observing.observe(case, _captured)
        return
    assert_same_bits(observing.observe(case, _captured), observing.observe(case), case.name)
