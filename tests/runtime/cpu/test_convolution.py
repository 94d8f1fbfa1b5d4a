"""Convolution and pooling kernels against NumPy loops, in each layout and on each way of using vectors."""

import os
import subprocess
import sys

import numpy as np
import pytest

import oarlock
import oarlock.nn.functional as F
from bits import assert_same_bits
from oarlock.runtime.cpu.direct import RUNNERS
from oarlock.runtime.ops.convolution import Geometry, convolve, convolve_transposed, correlate

# The images' shape, the weight's shape, and the stride, padding, dilation and groups.
CASES = {
    "several_blocks": ((3, 31, 9, 11), (70, 31, 3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1), 1),
    "long_rows": ((2, 3, 4, 32), (2, 3, 2, 3), (1, 1), ((0, 1), (1, 1)), (2, 1), 1),
    "long_rows_strided": ((2, 2, 5, 64), (9, 2, 3, 4), (2, 2), ((1, 1), (1, 1)), (1, 1), 1),
    "pointwise": ((2, 16, 16, 17), (16, 8, 1, 1), (1, 1), ((0, 0), (0, 0)), (1, 1), 2),
    "depthwise": ((2, 19, 6, 7), (38, 1, 3, 3), (2, 1), ((1, 1), (2, 0)), (1, 2), 19),
    "one_filter_each": ((2, 21, 7, 11), (21, 1, 3, 5), (1, 1), ((1, 1), (2, 2)), (1, 1), 21),
    "one_strided_filter_each": ((2, 5, 9, 20), (5, 1, 4, 3), (3, 2), ((4, 0), (0, 5)), (2, 3), 5),
    "one_filter_each_in_a_line": ((3, 17, 10), (17, 1, 2), (3,), ((1, 1),), (1,), 17),
    "filters_read_in_place": ((1, 256, 3, 4), (19, 256, 3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1), 1),
    "skipped_inputs": ((2, 8, 17), (8, 8, 2), (4,), ((5, 3),), (2,), 1),
    "one_column": ((2, 2, 9, 1), (1, 2, 3, 1), (1, 1), ((0, 0), (0, 0)), (1, 1), 1),
    "volumes": ((2, 4, 4, 5, 6), (6, 2, 2, 3, 2), (1, 2, 3), ((0, 1), (1, 1), (2, 0)), (2, 1, 2), 2),
    "no_images": ((0, 2, 5), (3, 2, 2), (1,), ((1, 0),), (1,), 1),
    "no_channels": ((2, 0, 5), (3, 0, 2), (2,), ((0, 0),), (1,), 1),
}


def by_taps(x, weight, grad, geometry):
    """The result and both gradients, one tap at a time."""
    stride, padding, dilation, groups, _ = geometry
    inside = (..., *(slice(before, before + size) for (before, _), size in zip(padding, x.shape[2:])))
    x = np.pad(x, [(0, 0), (0, 0), *padding])
    shapes = [a.shape for a in (grad, x, weight)]
    x, grad = (a.reshape(len(a), groups, a.shape[1] // groups, *a.shape[2:]) for a in (x, grad))
    weight = weight.reshape(groups, len(weight) // groups, *weight.shape[1:])
    out, x_grad, weight_grad = map(np.zeros_like, (grad, x, weight))
    for tap in np.ndindex(weight.shape[3:]):
        spans = zip(tap, dilation, stride, grad.shape[3:])
        read = (..., *(slice(t * d, t * d + n * s, s) for t, d, s, n in spans))
        out += np.einsum("ngc...,goc->ngo...", x[read], weight[..., *tap])
        x_grad[read] += np.einsum("ngo...,goc->ngc...", grad, weight[..., *tap])
        products = np.einsum("ngc...,ngo...->goc...", x[read], grad)
        weight_grad[..., *tap] = products.sum(tuple(range(3, products.ndim)))
    out, x_grad, weight_grad = map(np.reshape, (out, x_grad, weight_grad), shapes)
    return [out, x_grad[inside], weight_grad]


def operands(name, dtype):
    x_shape, weight_shape, *geometry = CASES[name]
    rng, geometry = np.random.default_rng(0), Geometry(*geometry)
    x, weight = (rng.normal(size=shape).astype(dtype) for shape in (x_shape, weight_shape))
    return (
        x,
        weight,
        rng.normal(size=RUNNERS[convolve](x, weight, geometry=geometry).shape).astype(dtype),
        geometry,
    )


def natively(x, weight, grad, geometry):
    return [
        RUNNERS[convolve](x, weight, geometry=geometry),
        RUNNERS[convolve_transposed](grad, weight, geometry=geometry, shape=x.shape),
        RUNNERS[correlate](x, grad, geometry=geometry, shape=weight.shape),
    ]


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    x, weight, grad, geometry = operands(name, np.float32)
    expected = by_taps(*(a.astype(np.float64) for a in (x, weight, grad)), geometry)
    for result, wanted in zip(natively(x, weight, grad, geometry), expected):
        np.testing.assert_allclose(result, wanted.astype(np.float32), rtol=1e-5, atol=1e-4, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_layout_changes_no_bit(name):
    x, weight, grad, geometry = operands(name, np.float32)
    expected = natively(x, weight, grad, geometry)
    x, grad = (np.ascontiguousarray(np.moveaxis(a, 1, -1)) for a in (x, grad))
    backwards = np.flip(np.flip(weight).copy())
    *images, weight_grad = natively(x, backwards, grad, geometry._replace(channels_last=True))
    assert_same_bits([*(np.moveaxis(a, -1, 1) for a in images), weight_grad], expected)


def test_large_images_have_the_bits_of_their_parts(rng):
    """They are prefetched, and their filters are rearranged beforehand."""
    x, weight = (rng.normal(size=s).astype("float32") for s in ((5, 24, 24, 128), (32, 128, 3, 3)))
    geometry = Geometry((1, 1), ((1, 1), (1, 1)), (1, 1), channels_last=True)
    parts = [RUNNERS[convolve](image[None], weight, geometry=geometry) for image in x]
    assert_same_bits(RUNNERS[convolve](x, weight, geometry=geometry), np.concatenate(parts))


def fingerprint():
    results = [natively(*operands(name, np.float32)) for name in ("several_blocks", "long_rows", "depthwise")]
    x = oarlock.to_tensor(results[0][0])
    rest = [F.avg_pool2d(x, 3, 2, 1), *(f(x) for f in (oarlock.exp, oarlock.tanh, oarlock.erf, oarlock.sin))]
    return np.concatenate([np.asarray(a).ravel() for a in sum(results, rest)])


def test_threads_and_vector_width_change_no_bit(tmp_path):
    settings = {"OARLOCK_NUM_THREADS": "3", "OARLOCK_DISABLE_CPU_FEATURES": "avx512"}
    settings["PYTHONPATH"] = os.pathsep.join(sys.path)
    subprocess.run([sys.executable, __file__, tmp_path / "bits.npy"], env=os.environ | settings, check=True)
    assert_same_bits(np.load(tmp_path / "bits.npy"), fingerprint())


def test_max_pooling_keeps_nan_and_finds_minus_infinity():
    x = oarlock.to_tensor([[[1, np.nan, 3, np.nan, -np.inf, -np.inf]]], "float32", stop_gradient=False)
    out, mask = F.max_pool1d(x, 2, return_mask=True)
    out.sum().backward()
    assert_same_bits(out, np.float32([[[np.nan, np.nan, -np.inf]]]))
    assert mask.tolist() == [[[1, 3, 4]]] and x.grad.tolist() == [[[0, 1, 0, 1, 1, 0]]]


def test_half_precision_means_do_not_overflow():
    x = oarlock.full([1, 1, 300, 300], 1000.0, "float16")
    assert_same_bits(F.adaptive_avg_pool2d(x, 1), np.float16([[[[1000]]]]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x, w: F.conv2d(x, w, dilation=3),
            ValueError,
            r"\[1, 2, 4, 4\].*larger than the padded image",
        ),
        (lambda x, w: F.conv2d(x, w.astype("float64")), TypeError, "dtypes differ"),
        (lambda x, w: F.conv2d(x, w, w), ValueError, "bias .* does not fit 3 channels"),
        (lambda x, w: F.conv2d(x, w[:, :1], groups=2), ValueError, "multiple of groups=2"),
        (lambda x, w: F.conv2d(x, w, stride=1.5), TypeError, "integer"),
        (lambda x, w: F.conv2d(x.numpy(), w), TypeError, "ndarray"),
        (lambda x, w: F.conv2d_transpose(x, w), ValueError, r"\[3, 2, 3, 3\]"),
        (lambda x, w: F.max_pool2d(x.astype("int32"), 2), TypeError, "max_pool2d takes floating-point"),
        (lambda x, w: F.adaptive_avg_pool2d(x, 0), ValueError, "output_size must be at least 1"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(oarlock.ones([1, 2, 4, 4]), oarlock.ones([3, 2, 3, 3]))


if __name__ == "__main__":
    np.save(sys.argv[1], fingerprint())


@pytest.mark.parametrize("taps", range(49, 54))
def test_the_layout_does_not_follow_from_a_guess_at_a_dynamic_length(taps):
    """Plans take 50 for a size that they do not know, by which one of these results would be empty."""
    weight, x = oarlock.randn([16, 2, taps]), oarlock.randn([1, 2, 80])
    spec = [oarlock.static.InputSpec([1, 2, None])]
    compiled = oarlock.jit.to_static(lambda x: F.conv1d(x, weight), input_spec=spec, full_graph=True)
    assert_same_bits(compiled(x), F.conv1d(x, weight))
