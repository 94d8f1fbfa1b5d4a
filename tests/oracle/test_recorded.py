"""Every case gives on oarlock, eagerly, what it gave on Paddle."""

import os

import numpy as np
import pytest

from . import declaring, observing, storing

AREAS = os.environ.get("ORACLE_AREAS", "").split() or declaring.areas()
CASES = [
    pytest.param(area, case, id=f"{area}.{name}")
    for area in AREAS
    for name, case in declaring.load(area).items()
]

# rtol and atol; every other kind has to be equal.
TOLERANCES = {
    "bfloat16": (2e-2, 2e-2),
    "float16": (3e-3, 3e-3),
    "float32": (2e-5, 2e-6),
    "complex64": (2e-5, 2e-6),
    "float64": (1e-10, 1e-12),
    "complex128": (1e-10, 1e-12),
    "Python float": (1e-6, 1e-12),
    "Python complex": (1e-6, 1e-12),
}


def _is_nothing(values):
    return values is None or not values.any()


@pytest.mark.parametrize(("area", "case"), CASES)
def test_matches_paddle(area, case):
    expected = storing.read(area).get(case.name)
    assert expected is not None, f"not recorded: run tests/oracle/record.py {area} with Paddle"
    if case.raises is not None:
        with pytest.raises(case.raises, match=case.match):
            observing.observe(case)
        return
    seen = observing.observe(case)
    assert sorted(seen) == sorted(expected)
    for path, (kind, wanted) in expected.items():
        found_kind, found = seen[path]
        if (
            path.startswith("grad ")
            and "None" in (kind, found_kind)
            and _is_nothing(found)
            and _is_nothing(wanted)
        ):
            continue  # which vanishing gradients Paddle leaves out depends on its kernels
        assert found_kind == kind, path
        if wanted is not None:
            assert found.shape == wanted.shape, path
            rtol, atol = TOLERANCES.get(kind.removeprefix("numpy."), (None, None))
            if rtol is None:
                np.testing.assert_array_equal(found, wanted, path)
            else:
                rtol, atol = (
                    rtol if case.rtol is None else case.rtol,
                    atol if case.atol is None else case.atol,
                )
                np.testing.assert_allclose(found, wanted, rtol, atol, err_msg=path)


@pytest.mark.parametrize("area", AREAS)
def test_record_holds_no_dropped_case(area):
    assert set(storing.read(area)) <= set(declaring.load(area))
