"""Ranks, windows, combinations, embedded parts, exact digits, and the other spellings of common functions."""

import math

import numpy as np
import paddle

from oracle import Cases, array, booleans, integers, normal, positive

cases = Cases()
nan, inf = math.nan, math.inf
GAPS = array([[3.0, nan, 1.0, 2.0, 7.0], [nan, 5.0, -4.0, nan, 6.0]])


def written(x, name, *args):
    """The result of an in-place method, and whether that is `x`."""
    x = x.clone()
    return getattr(x, name)(*args) is x, x


cases.table(
    {
        "mode": (
            lambda x: (paddle.mode(x), x.mode(0, True)),
            array([[2.0, 1, 1, 2], [3, 0, 3, 1]]),
        ),
        "nanmedian": (
            lambda x: (paddle.nanmedian(x), x.nanmedian(1, True), x.nanmedian(-1, mode="min")),
            GAPS,
        ),
        "nanquantile": (lambda x: (paddle.nanquantile(x, 0.3), x.nanquantile([0.2, 1.0], 1, True)), GAPS),
        "msort": lambda x: (
            paddle.msort(x),
            x.reverse([0, -1]),
            x.swapdims(0, 2),
            paddle.swapdims(x, [1, 0, 2]),
        ),
        "splits": lambda x: (paddle.hsplit(x, 2), x.vsplit([1]), x.dsplit([1, 3]), x[0, 0].hsplit(2)),
        "split_with_sizes": lambda x: x.split_with_sizes([1, 3], 2),
        "stacks": lambda x: (
            paddle.row_stack([x[0], x[1, 0]]),
            paddle.concatenate([x, x], 1),
            x[0, 0].atleast_3d(),
        ),
        "block_diag": lambda x: paddle.block_diag([x[0], x[1, 0], x[0, 0, 0]]),
        "cartesian_prod": lambda x: (
            paddle.cartesian_prod([x[0, 0], x[1, :, 0]]),
            paddle.cartesian_prod([x[0, 1]]),
        ),
        "combinations": lambda x: (
            paddle.combinations(x[0, 0]),
            x[0, 1].combinations(3, True),
            x[1, 1].combinations(1),
        ),
        "select_scatter": lambda x: paddle.select_scatter(x, x[:, 0] * 2, 1, -1),
        "slice_scatter": lambda x: x.slice_scatter(x[:, :2, :2] * 2, [1, 2], [1, 0], [3, 4], [1, 2]),
        "multiplex": (
            lambda a, b, i: paddle.multiplex([a, b], i),
            normal(3, 2),
            normal(3, 2),
            integers(3, 1, high=2, dtype="int32"),
        ),
        "take_along_dim": (lambda x, i: x.take_along_dim(i, 1), normal(2, 3), integers(2, 4, high=3)),
        "reduce_as": lambda x: (paddle.reduce_as(x, x[0, :, :1].detach()), x.reduce_as(x.detach())),
        "softmax": lambda x: (paddle.softmax(x), x[0].softmax(), x.softmax(-1, "float64").astype("float32")),
        "complex_views": lambda x: paddle.view_as_real(x[..., :2].clone().view_as_complex() * 2),
        "unfold_apart": lambda x: paddle.unfold(x, 2, 2, 2),
        "multigammaln": (lambda x: (paddle.multigammaln(x + 2, 3), x.multigammaln(1)), positive(2, 3)),
        "gammainc": (
            lambda a, x: (paddle.gammainc(a, x), a.gammaincc(x * 3)),
            positive(2, 3),
            positive(2, 3),
        ),
        "frexp": (lambda x: paddle.frexp(x * 10), normal(2, 3)),
        "cast_": lambda x: written(x, "cast_", "float64")[1].astype("float32"),
        "networks": lambda x: (
            paddle.conv1d(x, x[:, :, :2] * 1),
            paddle.conv2d(x[None], x[None] * 1),
            paddle.conv3d(x[None, None], x[None, None] * 1),
            paddle.adaptive_avg_pool1d(x, 2),
            paddle.layer_norm(x, [4]),
        ),
    },
    normal(2, 3, 4),
    atol=2e-5,
)

# Paddle has no gradient for these, or a wrong one. tests/eager/functions compares ours with finite differences.
cases.table(
    {
        "constants": lambda x: (paddle.pi, paddle.e, paddle.inf, paddle.nan, x[paddle.newaxis].shape),
        "dtypes": lambda x: [
            x.astype(kind)
            for kind in (paddle.half, paddle.float, paddle.double, paddle.cfloat, paddle.cdouble)
        ],
        "converters": lambda x: [
            *(x.int8(), x.uint8(), x.int16(), x.int32(), x.int64()),
            *(x.float16(), x.float32(), x.float64(), x.complex64(), x.complex128()),
        ],
        "layout": lambda x: (
            x.strides,
            x.get_strides(),
            x.stride(),
            x.stride(-2),
            x.itemsize,
            x.is_cuda,
            x.get_device(),
        ),
        "queries": lambda x: (
            x.rank(),
            x.is_empty(),
            x.is_tensor(),
            x.add_n(),
            x.polar(x),
            x[0].block_diag(),
        ),
        "shapes": lambda x: (
            paddle.broadcast_shapes([2, 1], [3], [1, 1, 1]),
            paddle.broadcast_shapes(),
            paddle.Size([2, 3]).numel(),
            isinstance(x.shape, paddle.Size),
        ),
        "group_norm": lambda x: paddle.group_norm(x, 3),
        "ranges": lambda x: (paddle.range(1, 4), paddle.range(0, 1, 0.3), paddle.range(3, 1, -1, "int64")),
        "logspace": lambda x: (
            paddle.logspace(-1, 2, 4),
            paddle.logspace(0, 3, 4, 2, "int32"),
            paddle.logspace(1, 3, 1),
        ),
        "from_data": lambda x: (
            paddle.asarray([1, 2], dtype="float64"),
            paddle.from_numpy(np.ones(2, "int32")),
        ),
        "triangle_indices": lambda x: [
            (paddle.tril_indices(3, 4, offset), paddle.triu_indices(4, 3, offset, "int32"))
            for offset in (-1, 0, 2)
        ],
        "few_combinations": lambda x: [x[0, 0].combinations(r) for r in (0, 4, 5)],
        "vander": lambda x: (paddle.vander(x[0, 0]), x[0, 1].vander(3, True), x[0, 1].int32().vander(2)),
        "unfold": lambda x: (x.unfold(1, 2, 1), x.unfold(dimension=-1, size=3, step=2)),
        "as_strided": lambda x: (x.as_strided([3, 2], [5, 1]), paddle.as_strided(x, [2, 2], [1, 1], 8)),
        "diagonal_scatter": lambda x: (
            paddle.diagonal_scatter(x, x[:, 0, :3].clone(), 1, 1, 2),
            x.fill_diagonal_tensor(x[0, :, :2].clone(), 0, 0, 2),
            written(x[0], "fill_diagonal_tensor_", x[1, 0, :2].clone(), -1),
        ),
        "slice_scatter_broadcast": lambda x: paddle.slice_scatter(x, x[0, 0], [1], [0], [3], [2]),
        "scatter_reduce": (
            lambda x, i, src: [
                *(x.scatter_reduce(1, i, src, how) for how in ("sum", "prod", "mean", "amax")),
                paddle.scatter_reduce(x, 1, i, src, "amin", include_self=False),
                written(x, "scatter_add_", 1, i, src),
            ],
            normal(2, 3),
            integers(2, 3, high=3),
            normal(2, 3),
        ),
        "isin": (
            lambda x, y: (paddle.isin(x, y), x.isin(y, invert=True), x[0, 0].isin(y)),
            integers(3, 4),
            integers(5),
        ),
        "isin_nan": (lambda x: x.isin(x[0]), GAPS),
        "argwhere": lambda x: (paddle.argwhere(x > 0), (x[0, 0] > 0).argwhere()),
        "mode_of_nan_and_of_one": (lambda x: (paddle.mode(x), x[2].mode()), array([nan, nan, 1.0])),
        "only_nan": (
            lambda x: (
                x.nanmedian(1),
                x.nanmedian(1, mode="min"),
                x.nanmedian([0, 1], mode="min"),
                x.nanquantile(0.5, 1),
            ),
            array([[nan, nan, nan], [1.0, 1.0, 0.0]]),
        ),
        "interpolations": (
            lambda x: [
                x.nanquantile(0.4, 1, interpolation=how) for how in ("lower", "higher", "nearest", "midpoint")
            ],
            GAPS,
        ),
        "divisors": (
            lambda x, y: (paddle.gcd(x, y), paddle.lcm(x, y), written(x, "gcd_", y), written(x, "lcm_", y)),
            array([[12, 0, -18, 0], [7, 9, 64, -1]], "int32"),
            array([8, 0, 12, -5], "int32"),
        ),
        "nextafter": (lambda x: (paddle.nextafter(x, x * 2) - x) * 2**24, array([1.0, -1.0, 0.0, 0.75])),
        "frexp_exact": (paddle.frexp, array([0.0, -8.0, 1.0, 0.5])),
        "reduce_as_integers": (lambda x: x.reduce_as(x[0]), integers(2, 3, dtype="int32")),
        "comparisons_": lambda x: [
            written(x.floor(), name, x.round())
            for name in (
                "equal_",
                "not_equal_",
                "less_",
                "less_than_",
                "less_equal_",
                "greater_than_",
                "greater_equal_",
            )
        ],
        "bits_": (
            lambda x, y: (
                written(x, "bitwise_invert_"),
                written(x, "bitwise_left_shift_", y),
                written(x, "bitwise_right_shift_", y),
            ),
            integers(5, low=-9),
            integers(5, high=4),
        ),
        "special_": (
            lambda x, y: [
                *(written(x, name) for name in ("gammaln_", "i0_")),
                *(written(x, name, y) for name in ("gammainc_", "gammaincc_", "ldexp_")),
                written(x + 1, "multigammaln_", 2),
                written(x / 3, "erfinv_"),
                written(x, "polygamma_", 1),
                written(x, "sinc_")[1],
            ],
            positive(5),
            positive(5),
        ),
        "masks_": (
            lambda x, mask: (written(x, "masked_scatter_", mask, x * 2), mask.where_(x.clone(), x * 3)),
            normal(2, 3),
            booleans(2, 3),
        ),
        "apply": lambda x: (
            x.apply(lambda t: t * 2),
            written(x, "apply_", paddle.tanh),
            written(x, "detach_"),
        ),
        "arrays": (
            lambda x, i: (
                items := paddle.tensor.array_write(x * 2, i, paddle.tensor.create_array("float32", [x + 1])),
                paddle.tensor.array_read(items, i - 1),
                paddle.tensor.array_length(items),
            ),
            normal(2),
            array([1]),
        ),
        "certain_draws": lambda x: (
            paddle.poisson(x * 0),
            paddle.binomial(paddle.full([4], 3, "int32"), x[0] * 0 + 1),
            paddle.log_normal(1.0, 0.0, [2]),
            paddle.standard_gamma(x.abs().double()) * 0,
            paddle.randn([2], "complex128") * 0,
            paddle.normal(1 + 1j, 0.0, [2]),
            *(
                written(x, name, 0.5)[1] * 0
                for name in ("cauchy_", "exponential_", "geometric_", "log_normal_")
            ),
            written(x, "random_", 3, 4),
        ),
        "bessel": lambda x: (paddle.i0(x), x.i0e(), x.i1(), paddle.i1e(x)),
        "precision": lambda x: (
            paddle.get_autocast_dtype(),
            paddle.amp.get_autocast_cpu_dtype(),
            paddle.get_autocast_gpu_dtype(),
            paddle.is_autocast_enabled(),
            paddle.amp.is_float16_supported(),
            paddle.amp.is_bfloat16_supported(),
        ),
    },
    normal(2, 3, 4),
    grad=0,
    atol=1e-5,
)
cases.add(
    "strides_of_views",
    lambda x: (x.T.strides, x[::2].stride(), paddle.tolist(x), x.inplace_version, x.add_(x).inplace_version),
    normal(3, 2),
    grad=0,
    eager_only="a graph has no memory to ask about",
)


class Squared(paddle.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensor()[0] * 2


@cases.case(normal(3), eager_only="a graph keeps values in its own way")
def saved_tensors_hooks(x):
    with paddle.autograd.saved_tensors_hooks(lambda t: t.numpy().round(), paddle.to_tensor):
        return x * x, Squared.apply(x)


@cases.case(normal(3), eager_only="they concern the process, or the tape")
def switches(x):
    paddle.disable_signal_handler()
    paddle.set_cuda_rng_state(paddle.get_cuda_rng_state())
    paddle.manual_seed(7)
    node, kinds = (x * x.sin()).grad_fn, paddle.framework.core.VarDesc.VarType
    names = [step.name() for step in (node, *node.next_functions)]
    return (
        paddle.Generator().initial_seed(),
        names,
        x.type == kinds.DENSE_TENSOR,
        x[1:].data_ptr() - x.data_ptr(),
    )


for name, call, kind, match in [
    ("hsplit", lambda x: x.dsplit(1), ValueError, "rank 3"),
    ("split_with_sizes", lambda x: x.split_with_sizes([1, 2]), ValueError, "does not divide"),
    ("select_scatter", lambda x: x.select_scatter(x[0], 1, 0), ValueError, "must have the shape"),
    ("combinations", paddle.combinations, TypeError, "vector"),
    ("vander", paddle.vander, ValueError, "vector"),
    ("unfold", lambda x: x.unfold(0, 3, 1), ValueError, "no windows"),
    ("gammainc", lambda x: (-x).gammainc(x), ValueError, "negative"),
    ("frexp", lambda x: x.int32().frexp(), TypeError, "float32"),
    ("equal_", lambda x: x[0].clone().equal_(x), ValueError, "cannot replace"),
    (
        "multiplex",
        lambda x: paddle.multiplex([x, x], paddle.full([2, 1], 2, "int32")),
        ValueError,
        "names none",
    ),
    ("nanmedian", lambda x: x.nanmedian(mode="max"), ValueError, "mode"),
    ("range", lambda x: paddle.range(3, 1), ValueError, "do not lead"),
]:
    cases.add(f"bad_{name}", call, positive(2, 3), grad=0, raises=kind, match=match)
