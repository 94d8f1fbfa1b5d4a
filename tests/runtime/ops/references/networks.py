"""References for convolution, pooling, normalisation, activations and losses, element by element."""

import itertools
import math

import numpy as np

from .precision import build, each, wide, widely


def _channels_first(x, channels_last):
    return np.moveaxis(x, -1, 1) if channels_last else x


def _taps(images, weight, geometry):
    """The result's shape, and each product's positions in the images, the weight and the result."""
    stride, padding, dilation, groups, _ = geometry
    axes = list(zip(images[2:], weight[2:], stride, padding, dilation))
    sizes = [(size + sum(pad) - (taps - 1) * gap - 1) // step + 1 for size, taps, step, pad, gap in axes]
    result, products = (images[0], weight[0], *sizes), []
    for (n, out, *at), (channel, *tap) in itertools.product(np.ndindex(result), np.ndindex(weight[1:])):
        source = [i * step + t * gap - pad[0] for i, t, (_, _, step, pad, gap) in zip(at, tap, axes)]
        if all(0 <= i < size for i, size in zip(source, images[2:])):
            first = out // (weight[0] // groups) * weight[1]
            products.append(((n, first + channel, *source), (out, channel, *tap), (n, out, *at)))
    return result, products


def _convolve(x, weight, *, geometry):
    x = _channels_first(x, geometry.channels_last)
    shape, products = _taps(x.shape, weight.shape, geometry)
    out = np.zeros(shape, x.dtype)
    for source, tap, target in products:
        out[target] += x[source] * weight[tap]
    return np.moveaxis(out, 1, -1) if geometry.channels_last else out


def _convolve_transposed(y, weight, *, geometry, shape):
    out = np.zeros(shape, y.dtype)
    x, y = (_channels_first(t, geometry.channels_last) for t in (out, y))
    for source, tap, target in _taps(x.shape, weight.shape, geometry)[1]:
        x[source] += y[target] * weight[tap]
    return out


def _correlate(x, y, *, geometry, shape):
    out = np.zeros(shape, x.dtype)
    x, y = (_channels_first(t, geometry.channels_last) for t in (x, y))
    for source, tap, target in _taps(x.shape, shape, geometry)[1]:
        out[tap] += x[source] * y[target]
    return out


def _pooling(combine, gives_places=False):
    """`combine(values, numbers, here, places)` gets a window's elements and their row-major numbers, the
    window's number, and the flattened plane of places if the op takes them."""

    def reference(x, places=None, *, windows, channels_last):
        x, counts = _channels_first(wide(x), channels_last), [along.total for along in windows]

        def element(n, channel, *at):
            ranges = [
                range(
                    max((i * w.step + w.start) // w.divisor, 0), min((i * w.step + w.stop) // w.divisor, size)
                )
                for i, w, size in zip(at, windows, x.shape[2:])
            ]
            numbers = np.array(
                [np.ravel_multi_index(p, x.shape[2:]) for p in itertools.product(*ranges)], int
            )
            plane = None if places is None else places[n, ..., channel].ravel()
            return combine(x[n, channel].ravel()[numbers], numbers, np.ravel_multi_index(at, counts), plane)

        out = build((*x.shape[:2], *counts), element)
        return np.moveaxis(out, 1, -1) if channels_last or gives_places else out

    return reference


def _spread(x, centre):
    axes = tuple(axis for axis, size in enumerate(centre.shape) if size == 1)
    return np.mean((x - centre) ** 2, axes, keepdims=True)


def _normal_cdf(x):
    return math.erfc(-x / math.sqrt(2)) / 2


def _gelu_tanh(x, slope):
    argument = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
    gate = 1 / (1 + np.exp(-2 * argument))
    if not slope:
        return x * gate
    return gate + 2 * x * gate * (1 - gate) * math.sqrt(2 / math.pi) * (1 + 3 * 0.044715 * x**2)


def _path_sum(x, moves, *, backwards):
    """Solves `out = x + steps @ out`, where `steps` is nilpotent."""
    steps = np.zeros((*x.shape, *x.shape), x.dtype)
    for k, t, b, s in np.ndindex(moves.shape):
        if t > 0 and s >= k:
            steps[t, b, s, t - 1, b, s - k] = moves[k, t, b, s]
    steps = steps.reshape(x.size, x.size)
    powers = [np.linalg.matrix_power(steps.T if backwards else steps, n) for n in range(len(x))]
    return (sum(powers) @ x.ravel()).reshape(x.shape)


def _path_logsumexp(x, moves):
    def total(t, b, s):
        if t < 0 or s < 0:
            return 0
        return x[t, b, s] + np.log(
            sum(np.exp(total(t - 1, b, s - k) + move[t, b, s]) for k, move in enumerate(moves))
        )

    return build(x.shape, total)


REFERENCES = {
    "convolve": widely(_convolve),
    "convolve_transposed": widely(_convolve_transposed),
    "correlate": widely(_correlate),
    "pool_sum": _pooling(lambda values, *_: values.sum()),
    "pool_max": _pooling(lambda values, *_: values.max(initial=-np.inf)),
    "pool_argmax": _pooling(
        lambda values, numbers, *_: numbers[values.argmax()] if len(values) else -1, True
    ),
    "pool_pick": _pooling(lambda values, numbers, here, places: values[numbers == places[here]].sum()),
    "pool_route": _pooling(lambda values, numbers, here, places: values[places[numbers] == here].sum()),
    "spread": widely(_spread),
    "standardize": widely(lambda x, centre, scale, shift: (x - centre) * scale + shift),
    "gelu": each(lambda _, x: x * _normal_cdf(x)),
    "gelu_slope": each(lambda _, x: _normal_cdf(x) + x * math.exp(-x * x / 2) / math.sqrt(2 * math.pi)),
    "gelu_tanh": widely(lambda x: _gelu_tanh(x, False)),
    "gelu_tanh_slope": widely(lambda x: _gelu_tanh(x, True)),
    "within": lambda x, low, high, *, what: x,
    "binary_cross_entropy": widely(lambda x, label: -label * np.log(x) - (1 - label) * np.log1p(-x)),
    "path_sum": widely(_path_sum),
    "path_logsumexp": widely(_path_logsumexp),
}
