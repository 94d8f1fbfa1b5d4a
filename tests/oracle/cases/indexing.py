"""Reading and writing by index, gathering, scattering, sorting and counting."""

import numpy as np
import paddle

from oracle import Cases, array, booleans, integers, normal, positive

cases = Cases()

KEYS = {
    "positions": np.s_[1, -1],
    "slices": np.s_[:, ::-2, 1:99],
    "new_axes": np.s_[None, 1, ..., None],
    "list": [1, 0],
    "lists_together": np.s_[:, [0, 2], [1, -1]],
    "lists_apart": np.s_[[0, 1], :, [1, 3]],
    "lists_broadcast": np.s_[[[0], [1]], [0, 2]],
    "position_and_list": np.s_[0, :, [1, 2]],
    "mask": np.arange(6).reshape(2, 3) % 4 == 1,
    "first_mask": np.array([False, True]),
}


def _written(x, key, value):
    y = x * 1
    y[key] = value
    return y


for name, key in KEYS.items():
    cases.add(f"read_{name}", lambda x, key=key: x[key], normal(2, 3, 4))
    cases.add(f"write_{name}", lambda x, key=key: _written(x, key, 7), normal(2, 3, 4), grad=0)

ROWS, COLUMNS = array([2, 0, 2]), array([[1, 3], [0, 2], [3, 0]])
cases.table(
    {
        "read_by_scalar_tensors": (lambda x, i: (x[i], x[:, i:], x[:i, i]), normal(3, 4), array(2)),
        "read_by_tensor": (lambda x, i: (x[i], x[:, i], x[i, i]), normal(3, 4), array([2, 0], "int32")),
        "read_by_mask": lambda x: x[x > 0],
        "read_by_bools": lambda x: (x[True], x[1, None][[]].shape),
        "write_tensor": (lambda x, v: _written(x, np.s_[1:, ::2], v), normal(3, 4), normal(2)),
        "write_rows": (lambda x, i, v: _written(x, i, v), normal(3, 4), array([2, 0]), normal(2, 4)),
        "write_under_mask": lambda x: _written(x, x > 0, 0.5),
        "write_casts": (
            lambda n, v: (_written(n, 0, 2.7), _written(n, 1, v)),
            integers(2, 3),
            array([1, 2, 3], "int32"),
        ),
        "gather": (
            lambda x, i: (x.gather(i), paddle.gather(x, i[:, None], 1), x.gather(i[0])),
            normal(3, 4),
            ROWS,
        ),
        "gather_elements": (
            lambda x, i: (x.gather(1, i), x.gather(dim=1, index=i[:2])),
            normal(3, 4),
            COLUMNS,
        ),
        "index_select": (
            lambda x, i: (x.index_select(i), paddle.index_select(x, i, axis=-1)),
            normal(3, 4),
            ROWS,
        ),
        "gather_nd": (
            lambda x, i: (x.gather_nd(i), x.gather_nd(i[:, :1]), x.gather_nd(i[0])),
            normal(4, 4, 2),
            COLUMNS,
        ),
        "index_sample": (paddle.index_sample, normal(3, 4), COLUMNS),
        "take": (
            lambda x, i: [x.take(i * 4 - 3, mode) for mode in ("raise", "wrap", "clip")],
            normal(3, 4),
            COLUMNS,
        ),
        "take_along_axis": (
            lambda x, i: (
                x.take_along_axis(i, 1),
                x.take_along_axis(i[:1], -1),
                x.take_along_axis(i[:2], 1, False),
            ),
            normal(3, 4),
            COLUMNS,
        ),
        "take_along_first_axis": (lambda x, i: x.take_along_axis(i, 0), normal(4, 2), COLUMNS),
        "masked_select": (paddle.masked_select, normal(3, 4), array([True, False, True, True])),
        "scatter": (paddle.scatter, normal(4, 2), array([3, 1]), normal(2, 2)),
        "scatter_sums": (lambda x, i, u: x.scatter(i, u, overwrite=False), normal(4, 2), ROWS, normal(3, 2)),
        "scatter_nd_add": (paddle.scatter_nd_add, normal(4, 4, 2), COLUMNS, normal(3, 2)),
        "scatter_nd": (lambda i, u: paddle.scatter_nd(i[:, None], u, [3, 2]), ROWS, normal(3, 2)),
        "index_add": (lambda x, i, v: paddle.index_add(x, i, 1, v), normal(2, 4), ROWS, normal(2, 3)),
        "index_put": (lambda x, i, v: x.index_put((i, i), v, True), normal(3, 4), ROWS, normal(3)),
        "put_along_axis": (lambda x, i, v: x.put_along_axis(i, v, 1), normal(3, 4), COLUMNS, normal(3, 2)),
        "sort": lambda x: (x.sort(), paddle.sort(x, 0, descending=True)),
        "topk": lambda x: (x.topk(2), paddle.topk(x, 1, axis=0, largest=False), x.topk(3).indices),
        "topk_by_tensor": (paddle.topk, normal(2, 4), array([3], "int32")),
        "kthvalue": lambda x: (x.kthvalue(2), x.kthvalue(1, 0, True)),
        "median": lambda x: (x.median(), x.median(0), x.median(1, True), x.median(1, mode="min")),
    },
    normal(3, 4),
)

TIES = array([[3.0, 1.0, 2.0, 1.0], [0.0, 0.0, 5.0, 0.0]])
cases.table(
    {
        "scatter_repeats": (paddle.scatter, normal(4, 2), ROWS, normal(4, 2)),
        "scatter_in_place": (lambda x, i, u: x.scatter_(i, u), normal(4, 2), ROWS, normal(3, 2)),
        "scatter_elements": (
            lambda x, i: (x.scatter(1, i, x * 2), x.scatter(1, i, 7.0), x.scatter_add(1, i, x)),
            normal(3, 4),
            COLUMNS,
        ),
        "index_add_scaled": (
            lambda x, i: (x.index_add(0, i, x, alpha=2), x.index_add_(i, 0, x * 3)),
            normal(3, 4),
            ROWS,
        ),
        "index_fill": (lambda x, i: x.index_fill(i, 1, 7), normal(3, 4), ROWS),
        "masked_scatter": (paddle.masked_scatter, normal(3, 4), booleans(3, 4), normal(12)),
        "put_along_axis_reductions": (
            lambda x, i, v: [
                paddle.put_along_axis(x, i, v, 1, reduce, include_self)
                for reduce in ("add", "mul", "mean", "amin", "amax")
                for include_self in (True, False)
            ],
            positive(2, 4),
            array([[1, 1, 3], [0, 2, 0]]),
            positive(2, 3),
        ),
        "put_along_axis_number": (
            lambda x, i: [x.put_along_axis(i, 9.0, 1, broadcast=flag) for flag in (True, False)],
            normal(2, 3),
            array([[1]]),
        ),
        "argsort": lambda x: (x.argsort(stable=True), x.argsort(descending=True, stable=True), x.argsort(0)),
        "sort_nan": (
            lambda x: (x.sort(), x.argsort(descending=True), x.median()),
            array([1, np.nan, -np.inf, 3]),
        ),
        "sort_scalar": (lambda x: (x.sort(), x.argsort(), x.topk(1), x.median()), normal()),
        "median_of_integers": (lambda x: (x.median(), x.median(0, mode="min")), array([4, 1, 3, 8])),
        "quantile": (
            lambda x: (
                [x.quantile([0.3, 1.0], 1), x.quantile(0.4, [0, 1], True)]
                + [x.quantile(0.3, interpolation=how) for how in ("lower", "higher", "midpoint", "nearest")]
            ),
            normal(3, 4),
        ),
        "searchsorted": (
            lambda s, v: (
                paddle.searchsorted(s, v),
                paddle.searchsorted(s[0], v, True, True),
                v.bucketize(s[1]),
            ),
            array([[0.0, 1.0, 1.0], [-1.0, 2.0, 5.0]]),
            TIES,
        ),
        "nonzero": lambda x: (x.nonzero(), paddle.nonzero(x > 1, as_tuple=True), (x[0] > 9).nonzero()),
        "unique": lambda x: (
            x.unique(),
            paddle.unique(x, True, True, True),
            x.unique(return_counts=True, dtype="int32"),
        ),
        "unique_slices": (
            lambda x: paddle.unique(x, True, True, True, axis=1),
            array([[1, 0, 1, 1], [2, 5, 2, 1]]),
        ),
        "unique_consecutive": lambda x: paddle.unique_consecutive(x, True, True),
        "bincount": (
            lambda x, w: (x.bincount(), paddle.bincount(x, w, 6), x.bincount(x), x[:0].bincount(minlength=2)),
            array([1, 3, 1]),
            normal(3),
        ),
    },
    TIES,
    grad=0,
)

for name, call, error, match in [
    ("position", lambda x, i: x[2], IndexError, r"index 2 .* axis 0 of the shape \[2, 3\]"),
    ("too_many", lambda x, i: x[0, 0, 0], IndexError, "too many"),
    ("step_zero", lambda x, i: x[::0], ValueError, "zero"),
    ("float_index", lambda x, i: x[x], IndexError, "integers or bools"),
    ("mask_shape", lambda x, i: x[i > 0, :, None][:, x[0, :2] > 0], IndexError, "mask"),
    ("write_shape", lambda x, i: _written(x, 0, x[:, 0]), ValueError, r"float32\[2\] does not broadcast"),
    ("gather_range", lambda x, i: x.gather(i), IndexError, "index 3"),
    ("gather_nd_range", lambda x, i: x.gather_nd(i), IndexError, "index 3 .* size 3"),
    ("take_along_axis_rank", lambda x, i: x.take_along_axis(i, 1), ValueError, "take_along_axis"),
    ("take_along_axis_range", lambda x, i: x.take_along_axis(i[:, None], 1), IndexError, "index 3"),
    ("scatter_range", lambda x, i: x.scatter(i, x), IndexError, "index 3"),
    ("topk_count", lambda x, i: x.topk(4), ValueError, "k=4"),
    ("bincount_negative", lambda x, i: (-i).bincount(), ValueError, "negative"),
]:
    cases.add(f"bad_{name}", call, normal(2, 3), array([0, 3]), raises=error, match=match)
