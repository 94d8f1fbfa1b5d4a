"""What each op computes, and that the layout of its operands changes nothing."""

import ml_dtypes
import numpy as np
import pytest
from op_table import OPS, op_cases
from references import FACTORISATIONS, reference_for, wide

from bits import assert_same_bits

# Their input must be Hermitian, their result has an arbitrary phase, or they are a part of such an op's rule.
# So other tests differentiate them.
NO_FREE_DIRECTIONS = (
    "cholesky",
    "eig",
    "eigh",
    "eigh_any_signs",
    "eigvalsh",
    "svd_any_signs",
    "svd",
    "tell",
    "listen",
)
# Terms cancel, in the op or in its reference: the error is small, but not relative to the result.
CANCELLING = (
    "gammainc",
    "gammaincc",
    "lgamma",
    "standardize",
    "gelu",
    "gelu_slope",
    "gelu_tanh",
    "gelu_tanh_slope",
)


def is_finite(array):
    return array.dtype.kind in "biu" or np.isfinite(wide(array)).all()


def as_result(values, dtype):
    """Integers wrap around, and floats are rounded."""
    values = np.asarray(values)
    if dtype.is_integer:
        words = [int(value) % 2**64 for value in values.flat]
        return np.array(words, np.uint64).astype(dtype.numpy).reshape(values.shape)
    return values.astype(np.complex128 if dtype.is_complex else np.float64).astype(dtype.numpy)


def assert_close(actual, expected, elementwise):
    """Within 4 ULP for a real elementwise op. Where terms can cancel, the error scales with the largest."""
    limits = ml_dtypes.finfo(expected.dtype)
    actual, expected = (
        array.astype(np.complex128 if expected.dtype.kind == "c" else np.float64)
        for array in (actual, expected)
    )
    if elementwise and expected.dtype.kind != "c":
        rtol, atol = 4 * float(limits.eps), 4 * float(limits.smallest_subnormal)
    else:
        rtol = (4 if limits.bits == 16 else 64) * float(limits.eps)
        atol = rtol * np.abs(expected).max(initial=1, where=np.abs(expected) < 1000)
    np.testing.assert_allclose(actual, expected, rtol, atol)


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_op_is_covered(op):
    assert {case.number for case in op_cases(ops=[op])} == set(range(len(op.samples))) != set()
    assert reference_for(op) or op.name in FACTORISATIONS, "add an independent answer to references/"
    assert (
        not op.differentiable
        or op.name in NO_FREE_DIRECTIONS
        or op_cases(("float64", "complex128"), True, [op])
    )


def has_reference(case):
    """Complex infinities follow no single convention."""
    arrays = case.arrays()
    odd = any(array.dtype.kind == "c" for array in arrays) and not all(map(is_finite, arrays))
    return reference_for(case.op) and not odd


@pytest.mark.parametrize("case", [case for case in op_cases() if has_reference(case)], ids=str)
def test_value_and_type(case):
    inputs, inferred = case.inputs(), case.result_type()
    with np.errstate(all="ignore"):
        try:
            expected = as_result(reference_for(case.op)(*case.arrays(), **case.sample.attrs), inferred.dtype)
        except ZeroDivisionError:
            with pytest.raises(ZeroDivisionError, match=case.op.name):
                case.call(*inputs)
            return
    result = case.call(*inputs)
    assert result.dtype is inferred.dtype
    assert [
        None if size is None else got for size, got in zip(inferred.shape, result.shape, strict=True)
    ] == list(inferred.shape)
    assert result.shape == expected.shape
    if inferred.dtype.differentiable:
        assert_close(np.asarray(result), expected, case.op.emit and case.op.name not in CANCELLING)
    else:
        assert_same_bits(result, expected)
    assert_same_bits(inputs, case.arrays(), "operands")


@pytest.mark.parametrize("case", op_cases(ops=[op for op in OPS if op.name in FACTORISATIONS]), ids=str)
def test_factors_have_their_defining_properties(case):
    result, inferred = case.call(*case.inputs()), case.result_type()
    assert (result.shape, result.dtype) == (inferred.shape, inferred.dtype)
    for actual, expected in FACTORISATIONS[case.op.name](
        wide(result.numpy()), wide(*case.arrays()), **case.sample.attrs
    ):
        assert_close(actual, np.broadcast_to(expected, actual.shape).astype(inferred.dtype.numpy), False)


@pytest.mark.parametrize("case", op_cases(("float32", "float16", "complex64", "complex128", "bool")), ids=str)
def test_strides_change_no_bit(case):
    inputs = case.strided_inputs()
    assert_same_bits(inputs, case.arrays(), "operands")
    assert_same_bits(case.call(*inputs), case.call(*case.inputs()))
