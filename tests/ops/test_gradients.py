"""Each op's gradient rule, to the third order."""

import pytest
from differences import check_gradient

from oarlock.runtime.ops.samples import mixed

from .cases import op_cases


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("case", op_cases(("float64", "complex128"), differentiable=True), ids=str)
def test_gradient_matches_finite_differences(case, order):
    arrays, inputs = case.arrays(), case.inputs()
    varied = [at for at, array in enumerate(arrays) if array.dtype.kind in "fc" and case.op.rule(at)]
    result = case.call(*inputs)

    def weighted(weight, *values):
        """The weight makes the cotangent vary, so that even the rule of a linear op is differentiated."""
        given = dict(zip(varied, values))
        return case.call(*[given.get(at, x) for at, x in enumerate(inputs)]) * weight

    weight = mixed(*result.shape)(case.rng(), result.dtype.numpy)
    check_gradient(weighted, [weight, *[arrays[at] for at in varied]], order)
