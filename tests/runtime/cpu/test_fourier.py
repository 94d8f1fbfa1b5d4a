"""Fourier transforms in machine code: every method, every layout, and what the bits may not depend on."""

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock.runtime.cpu import direct

in_both_dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])
KINDS = "fft", "ifft", "rfft", "irfft"
# Each radix, the longest line, matrices of two and three sides, and large prime factors.
LENGTHS = [
    *range(1, 35),
    49,
    64,
    121,
    127,
    131,
    262,
    360,
    509,
    512,
    513,
    1009,
    1018,
    1042,
    1024,
    1026,
    4096,
    127 * 127,
    2**19,
]


def signal(kind, dtype, shape, axis=-1, seed=0):
    """An operand for a transform of `shape[axis]` points."""
    rng, shape = np.random.default_rng(seed), list(shape)
    if kind == "irfft":
        shape[axis] = shape[axis] // 2 + 1
    real = rng.standard_normal(shape).astype(dtype)
    return real if kind == "rfft" else real + 1j * rng.standard_normal(shape).astype(dtype)


def transform(kind, x, length, axis=-1):
    return getattr(paddle.fft, kind)(x, length, axis)


@in_both_dtypes
@pytest.mark.parametrize("kind", KINDS)
def test_the_error_is_a_few_roundings_at_any_length(kind, dtype):
    for length in LENGTHS:
        x = signal(kind, dtype, (1 + 200 // length, length))
        wide = np.longdouble if dtype == "float64" and length < 2**19 else np.float64
        expected = getattr(np.fft, kind)(x.astype(np.result_type(x, wide)), length)
        found = transform(kind, paddle.to_tensor(x), length).numpy()
        assert np.linalg.norm(found - expected) < 4 * np.finfo(dtype).eps * np.linalg.norm(expected), length


@pytest.mark.parametrize("length", [1, 2, 12, 33, 131, 521, 600, 1200])
@pytest.mark.parametrize("kind", KINDS)
def test_the_bits_of_a_line_depend_on_neither_the_batch_nor_the_layout(kind, length):
    x = paddle.to_tensor(signal(kind, "float32", (3, 19, length)))
    expected = transform(kind, x, length)
    assert_same_bits(transform(kind, x[2, 18], length), expected[2, 18])
    assert_same_bits(transform(kind, x[::-1, ::2], length), expected[::-1, ::2])
    assert_same_bits(transform(kind, x[:1].expand([2, -1, -1])[:, 4], length)[1], expected[0, 4])
    for order in ([2, 0, 1], [0, 2, 1]):
        for moved in (x.transpose(order), x.transpose(order).clone()):
            assert_same_bits(transform(kind, moved, length, order.index(2)), expected.transpose(order))


@pytest.mark.parametrize("length", [10, 131, 521, 1040])
@pytest.mark.parametrize("open_axis", [None, 0, 1])
def test_a_graph_gives_the_same_bits_with_fixed_and_open_sizes(open_axis, length):
    def filtered(x):
        spectrum = paddle.fft.rfft2(x)
        y = paddle.fft.irfft2(spectrum * spectrum.abs(), s=x.shape)
        return y, paddle.grad((y * x).sum(), x)[0]

    shape = [None if axis == open_axis else size for axis, size in enumerate((6, length))]
    function = paddle.jit.to_static(filtered, [paddle.static.InputSpec(shape)], full_graph=True)
    x = paddle.to_tensor(signal("rfft", "float32", (6, length)), stop_gradient=False)
    assert_same_bits(function(x), filtered(x))
    assert (function.stats.native_calls, function.stats.host_ops) == (1, 0)


def test_an_open_batch_is_machine_code():
    def spectrum(x):
        return paddle.fft.rfft(x), paddle.fft.fft(x, 600), paddle.fft.irfft(x, 521)

    function = paddle.jit.to_static(spectrum, [paddle.static.InputSpec([None, 24])], full_graph=True)
    for rows in (5, 0, 17, 1):
        x = paddle.to_tensor(signal("rfft", "float32", (rows, 24)))
        assert_same_bits(function(x), spectrum(x))
    assert (function.stats.native_calls, function.stats.host_ops) == (4, 0)


@pytest.mark.parametrize("length", [8, 9, 131, 262, 1042, 2048])
def test_the_ends_of_a_real_spectrum_are_real(length):
    ends = [0] if length % 2 else [0, -1]
    spectrum = paddle.fft.rfft(paddle.to_tensor(signal("rfft", "float32", (length,)))).numpy()
    assert not spectrum.imag[ends].any()
    spoilt = spectrum.copy()
    spoilt.imag[ends] = np.nan
    assert_same_bits(*(paddle.fft.irfft(paddle.to_tensor(x), length) for x in (spoilt, spectrum)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_nan_stays_in_its_own_line(kind):
    x = signal(kind, "float32", (5, 24))
    x[3, 1] = np.nan
    found = transform(kind, paddle.to_tensor(x), 24).numpy()
    assert np.isnan(found).all(1).tolist() == np.isnan(found).any(1).tolist() == [0, 0, 0, 1, 0]


def test_a_new_length_compiles_nothing():
    paddle.fft.fft(paddle.ones([20, 8], "complex64"))
    compiled = len(direct._kernels)
    for length in (6, 35, 99, 127, 480):
        paddle.fft.fft(paddle.ones([20, length], "complex64"))
    assert len(direct._kernels) == compiled
