"""What the product's kernel leaves out changes no bit."""

import numpy as np
import pytest

import oarlock
from bits import assert_same_bits
from wrappers import captured, eager


def in_two_halves(x, y):
    """An entry does not depend on the other rows, and only a square `x` is searched for zeros."""
    return oarlock.concat([x[:100] @ y, x[100:] @ y])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("poison", [1.0, np.inf, np.nan])
def test_masked_terms_are_skipped_only_if_they_add_nothing(rng, dtype, is_transposed, poison):
    x, y = np.tril(rng.normal(size=(301, 301))) * (rng.random((301, 1)) < 0.9), rng.normal(size=(301, 21))
    x[200:260], y[290, 3], y[5, 20] = -0.0, poison, poison
    x[7, 0], x[7, 1:], y[0] = -1e-30, 0, 1e-30  # the sum underflows to zero from below
    x, y = oarlock.to_tensor(x).astype(dtype), oarlock.to_tensor(y).astype(dtype)
    turn = (lambda x: x.T) if is_transposed else (lambda x: x)
    expected = in_two_halves(turn(x), y)
    assert_same_bits(turn(x) @ y, expected)
    assert_same_bits(oarlock.jit.to_static(lambda x, y: turn(x) @ y, full_graph=True)(x, y), expected)


@pytest.mark.parametrize("rows", [1, 3, 70])
def test_complex_products_read_either_layout(rng, rows):
    x, y = (rng.normal(size=(*shape, 2)) @ [1, 1j] for shape in ((rows, 300), (300, 37)))
    dense = oarlock.to_tensor(x) @ oarlock.to_tensor(y)
    np.testing.assert_allclose(dense.numpy(), x @ y, atol=1e-12)
    assert_same_bits(oarlock.to_tensor(x.T.copy()).T @ oarlock.to_tensor(y.T.copy()).T, dense)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_any_number_of_rows_ends_in_a_tile_that_fits(rng, dtype, is_transposed):
    def layer(x, w):
        return (x @ (w.T if is_transposed else w)).tanh()

    w = oarlock.to_tensor(rng.normal(size=(301, 301))).astype(dtype)
    specs = [oarlock.static.InputSpec([None, 301], dtype), oarlock.static.InputSpec([301, 301], dtype)]
    captured = oarlock.jit.to_static(layer, specs, full_graph=True)
    for rows in (*range(11), 133, 265, 266):
        x = oarlock.to_tensor(rng.normal(size=(rows, 301))).astype(dtype) * 0.1
        assert_same_bits(captured(x, w), layer(x, w))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("wrap", [eager, captured])
def test_a_wide_product_has_the_bits_of_its_narrow_parts(rng, dtype, wrap):
    """Only the whole is large enough to widen its left operand, or to be computed transposed."""
    x, y = (oarlock.to_tensor(rng.standard_normal((300, n)).astype(dtype)) for n in (512, 70))
    parts = [x[:, :7].T @ y[:, :9], x[:, -7:].T @ y[:, -9:]]
    whole = wrap(lambda x, y: x.T @ y)(x, y)
    assert_same_bits([whole[:7, :9], whole[-7:, -9:]], parts)


def test_an_empty_product_of_a_strided_column():
    product = captured(lambda x, y: x[:, :1].T @ y)(oarlock.ones([256, 512]), oarlock.ones([256, 0]))
    assert product.shape == [1, 0]
