"""References for reductions, scans, movement and searching."""

import numpy as np

from .precision import build, wide, widely


def _reduction(ufunc, **options):
    return widely(lambda x, *, axes, keep: ufunc.reduce(x, tuple(range(*axes)), keepdims=keep, **options))


def _scan(step):
    def reference(*arrays, axis, reverse):
        *others, out = [np.moveaxis(wide(array), axis, 0) for array in arrays]
        order = range(len(out))[:: -1 if reverse else 1]
        for before, at in zip(order, order[1:]):
            out[at] = step(out[before], *[other[at] for other in others], out[at])
        return np.moveaxis(out, 0, axis)

    return reference


def _log_softmax(x, *, axis):
    shifted = wide(x) - wide(x).max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _positions(window):
    """The positions that a window covers, in row-major order, and its shape."""
    ranges = [
        range(e.start, e.start + e.size * e.step, e.step) if isinstance(e, tuple) else [e] for e in window
    ]
    shape = [e.size for e in window if isinstance(e, tuple)]
    return [tuple(r[i] for r, i in zip(ranges, at)) for at in np.ndindex(*map(len, ranges))], shape


def _window(x, *, window):
    positions, shape = _positions(window)
    return np.array([x[at] for at in positions], x.dtype).reshape(shape)


def _update(base, x, *, window):
    written = dict(zip(_positions(window)[0], x.flat))
    return build(base.shape, lambda *at: written.get(at, base[at]))


def _concat(*parts, axis):
    slices = [piece for part in parts for piece in np.moveaxis(part, axis, 0)]
    return np.stack(slices, axis)


def _put(base, index, rows, *, axis, add):
    out, lead = wide(base), (slice(None),) * axis
    for at in np.ndindex(index.shape):
        out[(*lead, index[at])] = wide(rows)[(*lead, *at)] + (out[(*lead, index[at])] if add else 0)
    return out


def _ordering(x):
    """Keys that put NaN last."""
    return [(value != value, 0 if value != value else value) for value in wide(x).tolist()]


def _argsort(x, *, axis, descending):
    out = np.moveaxis(np.empty(x.shape, int), axis, -1)
    for at in np.ndindex(out.shape[:-1]):
        keys = _ordering(np.moveaxis(x, axis, -1)[at])
        out[at] = sorted(range(len(keys)), key=keys.__getitem__, reverse=descending)
    return np.moveaxis(out, -1, axis)


def _searchsorted(rows, values, *, right):
    def count(*at):
        row = rows[at[: rows.ndim - 1]]
        return np.sum(row <= values[at] if right else row < values[at])

    return build(values.shape, count)


REFERENCES = {
    # Along axes
    "sum": _reduction(np.add, initial=0),
    "prod": _reduction(np.multiply, initial=1),
    "max": _reduction(np.maximum),
    "supremum": _reduction(np.maximum),
    "min": _reduction(np.minimum),
    "cumsum": _scan(lambda so_far, x: so_far + x),
    "cumprod": _scan(lambda so_far, x: so_far * x),
    "cummax": _scan(np.maximum),
    "cummin": _scan(np.minimum),
    "logcumsumexp": _scan(np.logaddexp),
    "recurrence": _scan(lambda so_far, factor, term: factor * so_far + term),
    "log_softmax": _log_softmax,
    "softmax": lambda x, *, axis: np.exp(_log_softmax(x, axis=axis)),
    "matmul": widely(lambda x, y: np.sum(x[..., None] * y[..., None, :, :], axis=-2, initial=0)),
    # Sources and movement
    "full": lambda *, shape, value, dtype: build(shape, lambda *at: value),
    "iota": lambda *, shape: build(shape, lambda *at: np.ravel_multi_index(at, shape)),
    "constant": lambda *, value: value,
    "copy": lambda x: x,
    "transfer": lambda x, source, target: x,
    "detach": lambda x: x,
    "connect": lambda x, anchor: x,
    "reshape": lambda x, *, shape: build(shape, lambda *at: x.flat[np.ravel_multi_index(at, shape)]),
    "diagonal": lambda x: x[..., np.arange(x.shape[-1]), np.arange(x.shape[-1])],
    "transpose": lambda x, *, perm: np.einsum(x, list(range(x.ndim)), list(perm)),
    "expand": lambda x, *, shape: build(shape, lambda *at: x[tuple(np.mod(at[len(at) - x.ndim :], x.shape))]),
    "window": _window,
    "update": _update,
    "add_to_window": lambda base, x, *, window: _update(
        base, _window(base, window=window) + x, window=window
    ),
    "embed": lambda x, *, shape, window: _update(np.zeros(shape, x.dtype), x, window=window),
    "concat": _concat,
    "take": lambda x, index, *, axis: x[(*[slice(None)] * axis, index)],
    "strided_view": lambda x, *, shape, strides, start: x[
        ..., start + np.tensordot(np.array(strides, int), np.indices(shape), 1)
    ],
    "put": _put,
    # Collectives, in a world of one
    "all_sum": lambda x, *, average: x,
    "all_fold": lambda x, *, how: x,
    "all_gather": lambda x: [x],
    "broadcast": lambda x, *, root: x,
    "scatter_to_ranks": lambda rows, *, root: rows[0],
    "barrier": lambda token: token,
    # Searching
    "nonzero": lambda mask: [at for at, held in enumerate(mask.flat) if held],
    "argsort": _argsort,
    "argsort_part": lambda x, *, first, count, **attrs: _argsort(x, **attrs).take(
        np.arange(first, first + count), attrs["axis"]
    ),
    "cut_gradient": lambda x, anchor, *, what: x,
    "searchsorted": _searchsorted,
    "row_order": lambda x: sorted(range(len(x)), key=lambda row: _ordering(x[row])),
}
