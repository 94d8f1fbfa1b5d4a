"""Shape changes, joining, tiling and diagonals."""

import numpy as np
import paddle

from oracle import Cases, array, booleans, integers, normal

cases = Cases()

cases.table(
    {
        "reshape": lambda x: (x.reshape([0, -1]), x.reshape(4, 6), paddle.reshape(x, shape=(-1,))),
        "reshape_by_tensors": (
            lambda x, shape, size: (x.reshape(shape), x.reshape([size, -1])),
            normal(2, 3, 4),
            array([0, 2, -1], "int32"),
            array(8),
        ),
        "reshape_empty": (lambda x: [x.reshape(s) for s in ([3, 0], [0, -1], [-1, 3], [0, 0])], normal(0, 3)),
        "view": lambda x: (x.view([6, 4]), x.view(-1), x.view_as(x.flatten(1)), x.ravel()),
        "flatten": lambda x: (
            x.flatten(),
            x.flatten(1),
            x.flatten(0, -2),
            x.flatten(start_dim=-2),
            x.sum().flatten(),
        ),
        "unflatten": lambda x: x.unflatten(-1, [2, -1]),
        "unsqueeze": lambda x: [x.unsqueeze(axis) for axis in (0, -1, [0, 0], [3, 0], (-2, -1))],
        "squeeze": (lambda x: [x.squeeze(axis) for axis in (None, 0, 1, -1, [0, 2], [])], normal(1, 3, 1)),
        "atleast": lambda x: [
            f(x.sum(), x[0, 0], x[0], x) for f in (paddle.atleast_1d, paddle.atleast_2d, paddle.atleast_3d)
        ],
        "transpose": lambda x: (x.transpose([2, 0, -2]), x.transpose(0, 1), x.transpose(dim0=-1, dim1=0)),
        "permute": lambda x: (x.permute(2, 0, 1), paddle.permute(x, [1, 0, 2])),
        "T": lambda x: (x.T, x.mT, x[0].t(), x[0, 0].t()),
        "moveaxis": lambda x: (x.moveaxis(0, -1), paddle.moveaxis(x, [0, 1], [1, 0])),
        "expand": (
            lambda x: (
                x.expand([2, -1, 4]),
                x.expand(3, 2),
                x.broadcast_to([3, 1]),
                x.expand_as(x.tile([2, 1, 2])),
            ),
            normal(3, 1),
        ),
        "broadcast_tensors": (lambda *parts: paddle.broadcast_tensors(parts), normal(3, 1), normal(1, 2)),
        "broadcast_shape": lambda x: paddle.broadcast_shape([2, 1, 3], [4, 1]),
        "concat": lambda x: (
            paddle.concat([x, x[:1]]),
            paddle.concat((x, x * 2), -1),
            paddle.cat([x], dim=1),
        ),
        "concat_axis_tensor": (lambda x, axis: paddle.concat([x, x], axis), normal(2, 3), array(1)),
        "stack": lambda x: (
            paddle.stack([x, x * 2]),
            paddle.stack([x, x], -1),
            paddle.stack([x.sum(), x.mean()]),
        ),
        "stack_siblings": lambda x: [
            f([part, part * 2])
            for f in (paddle.hstack, paddle.vstack, paddle.dstack, paddle.column_stack)
            for part in (x[0], x[0, 0])
        ],
        "split": lambda x: (x.split(2, -1), paddle.split(x, [1, -1, 1], 2), x.chunk(3, 1)),
        "tensor_split": lambda x: (paddle.tensor_split(x, 3, 2), paddle.tensor_split(x, [1, 2], 1)),
        "unbind": lambda x: (x.unbind(1), paddle.unstack(x, -1), list(x)),
        "slice": lambda x: (paddle.slice(x, [1, 2], [-2, 1], [99, 3]), x.narrow(2, -3, 2)),
        "strided_slice": lambda x: paddle.strided_slice(x, [1, 2], [0, 3], [3, 0], [2, -1]),
        "crop": lambda x: paddle.crop(x, [1, -1, 2], [1, 1, 0]),
        "tile": lambda x: (x.tile([2]), x[0].tile((2, 1, 2)), x.repeat(1, 2, 1)),
        "repeat_interleave": lambda x: (x.repeat_interleave(2), x.repeat_interleave(3, 1)),
        "repeat_interleave_counts": (lambda x, n: x.repeat_interleave(n, 1), normal(2, 3), array([2, 0, 1])),
        "meshgrid": (
            lambda a, b: (paddle.meshgrid(a, b), paddle.meshgrid([a, b, a], indexing="xy")),
            normal(2),
            normal(3),
        ),
        "flip": lambda x: (x.flip(1), paddle.flip(x, [0, -1])),
        "rot90": lambda x: [x.rot90(k, [1, 2]) for k in (1, 2, 3, -1)],
        "roll": lambda x: (x.roll(5), x.roll(-1, 1), paddle.roll(x, [1, 6], [0, 2])),
        "diff": lambda x: (x.diff(), x.diff(2, 1), paddle.diff(x, axis=0, prepend=x[:1], append=x)),
        "diff_bool": (paddle.diff, booleans(6)),
        "triangles": lambda x: (x.tril(), x.triu(), paddle.tril(x, -1), paddle.triu(x, diagonal=2)),
        "triangles_of_others": (lambda n, mask: (n.triu(1), mask.tril()), integers(3, 3), booleans(3, 2)),
        "diag": (
            lambda v, m: (v.diag(), paddle.diag(v, -1, 9), m.diag(), paddle.diag(m, 2)),
            normal(2),
            normal(3, 4),
        ),
        "diagflat": (lambda m: paddle.diagflat(m, 1), normal(2, 2)),
        "diagonal": lambda x: (x.diagonal(), x.diagonal(1, 2, 1), x.diagonal(-1, 0, 2)),
        "trace": lambda x: (x.trace(), x.trace(1, 1, 2)),
    },
    normal(2, 3, 4),
)


def _changed_in_place(x):
    y = x * 1
    return y.reshape_([4, 6]).unsqueeze_(0).flatten_(0, 1).unsqueeze_([0, 2]).squeeze_(0), y


def _writes_reach(x):
    """For each function, whether writing into its result changes the argument."""
    functions = (
        *(lambda a: a.reshape([-1]), lambda a: a.T, lambda a: a.unsqueeze(0), lambda a: a.flatten()),
        *(lambda a: a.unbind()[0], lambda a: a.diagonal(), lambda a: a.slice([0], [0], [1])),
        *(lambda a: a.expand([2, 3]), lambda a: a.split(2)[0], lambda a: a.unstack()[0], lambda a: a.flip(0)),
        *(lambda a: a.tile([1]), lambda a: paddle.concat([a]), lambda a: paddle.stack([a]), lambda a: a[[0]]),
        *(lambda a: a.roll(0), lambda a: a.diag(), lambda a: a.repeat_interleave(1, 0), lambda a: a.sort()),
    )
    copies = [x.clone() for _ in functions]
    for function, copy in zip(functions, copies):
        function(copy)[...] = 0
    return copies


cases.add("changed_in_place", _changed_in_place, normal(2, 3, 4))
cases.table(
    {
        "writes_reach": (_writes_reach, normal(2, 3)),
        "fill_diagonal": lambda x: (x.clone().fill_diagonal_(7), x.clone().fill_diagonal_(7, 0, True)),
        "fill_diagonal_offset": (lambda x: x.fill_diagonal_(7, 1), normal(3, 3)),
        "diag_embed": lambda x: (paddle.diag_embed(x[:2]), paddle.diag_embed(x[:3], 1, 2, 0)),
        "triangles_in_place": lambda x: x.tril_().triu_(-1),
        "numpy_integers": lambda x: x.reshape([np.int64(2), -1]).unsqueeze(np.int32(0)),
    },
    normal(5, 2),
    grad=0,
)

for name, call, match in [
    ("reshape_count", lambda x: x.reshape([4, -1]), r"float32\[2, 3\].*\[4, -1\]"),
    ("reshape_two_free", lambda x: x.reshape([-1, -1]), "reshape"),
    ("reshape_zero_past_rank", lambda x: x.reshape([0, 0, 0]), "reshape"),
    ("transpose_repeats", lambda x: x.transpose([0, 0]), "not an order"),
    ("unsqueeze_axis", lambda x: x.unsqueeze(3), "unsqueeze: axis 3"),
    ("squeeze_axis", lambda x: x.squeeze(2), "squeeze: axis 2"),
    ("flatten_order", lambda x: x.flatten(1, 0), "start_axis"),
    ("t_rank", lambda x: x[None].t(), "at most two"),
    ("expand_size", lambda x: x.expand([2, 4]), "expand"),
    ("concat_shapes", lambda x: paddle.concat([x, x.T]), r"float32\[2, 3\] and float32\[3, 2\]"),
    ("concat_nothing", lambda x: paddle.concat([]), "at least one"),
    ("stack_shapes", lambda x: paddle.stack([x, x.T]), r"stack.*\[2, 3\].*\[3, 2\]"),
    ("chunk_uneven", lambda x: x.chunk(2, 1), "chunk"),
    ("split_sizes", lambda x: x.split([1, 1], 1), "split"),
    ("tile_negative", lambda x: x.tile([-2]), "negative"),
    ("flip_twice", lambda x: x.flip([0, 0]), "twice"),
    ("roll_lengths", lambda x: x.roll([1, 1]), "roll"),
    ("tril_vector", lambda x: x[0].tril(), "two axes"),
]:
    cases.add(name, call, normal(2, 3), raises=ValueError, match=match)
