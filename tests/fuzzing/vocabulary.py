"""What programs are made of: the public functions, the samples of the registry's ops, and some idioms.

An entry is `(d, x) -> text`, where `d` is the `Draft` and `x` the main operand. It need not fit: the generator
tries it in eager mode, and draws again. A public function's arguments are drawn by their names.
"""

import functools
import inspect
import math

from op_table import DTYPES, OPS, op_cases

import oarlock as paddle

MODULES = {
    "paddle": paddle,
    "F": paddle.nn.functional,
    "paddle.linalg": paddle.linalg,
    "paddle.fft": paddle.fft,
    "paddle.signal": paddle.signal,
    "paddle.tensor": paddle.tensor,  # for the in-place forms that only it has
}
LEFT_OUT = {
    "it sets or reads a switch, and computes nothing": """disable_static enable_static enable_grad no_grad seed
        get_default_dtype set_default_dtype get_device set_device get_flags set_flags get_rng_state set_rng_state
        in_dynamic_mode is_grad_enabled set_printoptions is_compiled_with_cinn is_compiled_with_cuda
        is_compiled_with_custom_device is_compiled_with_distribute is_compiled_with_rocm is_compiled_with_xpu
        autocast get_autocast_cpu_dtype get_autocast_dtype get_autocast_gpu_dtype is_autocast_enabled manual_seed
        get_cuda_rng_state set_cuda_rng_state disable_signal_handler get_cudnn_version""",
    "it gives no tensor": """broadcast_shape broadcast_shapes is_complex is_floating_point is_integer is_tensor
        to_dlpack tolist array_length array_write create_array""",
    "it takes no tensor": "from_numpy",
    "its values are not defined": "empty empty_like",
    "capture refuses it": "create_parameter from_dlpack",
    "the harness takes the gradients": "grad",
}


def one_of(*options):
    return lambda d, x: d.choice(options)


def _axes(d, x):
    return d.choice([d.axis(x), d.axis(x), d.sample(range(x.ndim), d.randint(0, x.ndim))])


def _permutation(d, x):
    return d.sample(range(x.ndim), x.ndim)


def _reshaped(d, x):
    return d.choice(
        [[-1], x.shape[::-1], [*x.shape[-1:], -1], [-1, 1, *x.shape[:1]], d.sample(x.shape, x.ndim)]
    )


def _like(d, x):
    return d.like(x)


def _same(d, x):
    return d.new(x.shape, x.dtype)


def _several(d, x):
    return [x, *(d.choice([x, d.like(x, exactly=True)]) for _ in range(d.randint(1, 2)))]


def _mask(d, x):
    return d.choice([d.text(f"({x} > 0)"), d.new(x.shape, "bool"), d.new(x.shape[-1:], "bool")])


def _indices(d, x, shape=None):
    bound = min(x.shape, default=1) + (d.random() < 0.03)
    shape = d.choice([[2], [3], x.shape, [2, 1], x.shape[:1]]) if shape is None else shape
    return d.new(shape, d.choice(["int64", "int64", "int32"]), bound)


def _channels(d, x):
    return d.new(d.choice([x.shape[1:2], x.shape[-1:]]), x.dtype, "positive")


def _matrix(d, x):
    batch = d.choice([[], [], x.shape[:-2]])
    return d.new([*batch, *x.shape[-1:], *d.choice([[d.size()], [d.size()], x.shape[-1:], []])], x.dtype)


def _filters(d, x):
    channels, window = d.choice([x.shape[1], x.shape[-1]]), [d.randint(1, 3) for _ in x.shape[2:]]
    pair = d.choice([[d.size(), channels], [channels, d.size()], [channels, 1]])
    return d.new(pair + window, x.dtype)


def _updates(d, x):
    return d.choice([d.new([2, *x.shape[1:]], x.dtype), d.like(x), d.new([], x.dtype), 0.5])


def _layout(d, x):
    return repr(d.choice({3: ["NCL", "NLC"], 4: ["NCHW", "NHWC"], 5: ["NCDHW", "NDHWC"]}[x.ndim]))


_SMALL, _NUMBER = one_of(1, 2, 2, 3), one_of(0.5, 2.0, -1.5, 0.0, 1)
_BY_NAMES = {
    """y other x2 input2 label target imag angle key value positive negative src end prepend append
        attn_mask""": _like,
    "axis dim start_axis stop_axis axis1 axis2 dim1 dim2 source destination": lambda d, x: d.axis(x),
    "axes": _axes,
    "perm dims": _permutation,
    "shape shape_or_dtype": _reshaped,
    "dtype": lambda d, x: repr(d.choice(["float32", "float64", "int64", d.choice(DTYPES)])),
    "mask condition": _mask,
    "index indices": _indices,
    "updates values": _updates,
    "weight bias running_mean running_var pos_weight": _channels,
    "mat2 vec": _matrix,
    """k n chunks num_or_sections num_or_indices repeats shifts num num_rows num_columns kernel_size kernel_sizes
        stride strides dilation dilations groups num_groups output_size upscale_factor downscale_factor length
        size num_samples decimals scale_factor""": _SMALL,
    "offset diagonal padding paddings start padding_idx": one_of(0, 1, 1, -1),
    "alpha beta scale min max fill_value threshold margin negative_slope padding_value": _NUMBER,
    "p": one_of(0.5, 1, 2, 3, "inf"),
    "q": one_of(0.5, [0.25, 1.0]),
    "stop": one_of(5),
    "num_classes maxlen": one_of(7),
    "step r": _SMALL,
    "max_norm": one_of(0.5, 2.0),
    "bins": one_of(1, 3),
    "test_x": _like,
    "driver": one_of("'gels'", "'gelsd'"),
    "interpolation": one_of("'nearest'", "'midpoint'"),
    "compute_mode": one_of("'use_mm_for_euclid_dist'"),
    "repeat_times": lambda d, x: [d.randint(1, 2) for _ in x.shape],
    "reduction": one_of("'none'", "'sum'", "'mean'"),
    "reduce": one_of("'add'", "'mul'", "'assign'"),
    "rounding_mode": one_of("'floor'", "'trunc'"),
    "data_format": _layout,
}
ARGUMENTS = {name: draw for names, draw in _BY_NAMES.items() for name in names.split()}
_NEVER_DRAWN = {"requires_grad", "pin_memory", "stop_gradient", "sparse", "copy"}


def _unpooled(rank):
    def draw(d, x):
        return f"F.max_unpool{rank}d(*F.max_pool{rank}d({x}, 2, return_mask=True), 2)"

    return draw


def _classes(d, x):
    return d.new(x.shape[:-1], "int64", x.shape[-1])


def _ctc(d, x):
    steps, batch, classes = x.shape
    labels, lengths = d.new([batch, 2], "int32", classes), d.new([batch], "int64", 3)
    return f"F.ctc_loss({x}, {labels}, paddle.full_like({lengths}, {steps}), {lengths})"


def _positive_definite(d, x):
    return d.text(f"({x} @ {x}.mT + paddle.eye({x.shape[-2]}, dtype={x.dtype!r}))")


# Where a name alone does not tell what fits: arguments in the place of those above, or the whole call.
_OWN = {
    """add_n broadcast_tensors cat concat column_stack dstack hstack vstack stack""": {0: _several},
    "all amax amin any count_nonzero flip logsumexp max mean min nanmean nansum prod std sum var": {
        "axis": _axes
    },
    "matmul bmm solve triangular_solve": {"y": _matrix},
    "linear": {"weight": _matrix},
    "conv1d conv2d conv3d conv1d_transpose conv2d_transpose conv3d_transpose": {"weight": _filters},
    "cross_entropy nll_loss": {"label": _classes},
    "softmax_with_cross_entropy": {"label": lambda d, x: d.text(f"{_classes(d, x)}.unsqueeze(-1)")},
    "binary_cross_entropy log_loss bernoulli multinomial": {0: lambda d, x: d.text(f"F.sigmoid({x})")},
    "cosine_embedding_loss": {"label": lambda d, x: d.new(x.shape[:1], "int64", 2)},
    "cholesky": {0: _positive_definite},
    "cholesky_solve": {"y": _positive_definite},
    "broadcast_to expand": {"shape": lambda d, x: [2, *(d.size() if size == 1 else -1 for size in x.shape)]},
    "masked_fill masked_fill_ index_fill index_fill_ increment pad": {"value": _NUMBER},
    "index_add index_add_": {"value": _updates},
    "index_put index_put_": {"indices": lambda d, x: [_indices(d, x, [2])], "value": _updates},
    "lerp lerp_": {"weight": _like},
    "where where_": {0: _mask, "x": _like},
    "addmm": {"x": _like, "y": _matrix},
    "bucketize": {"sorted_sequence": lambda d, x: d.text(f"{d.new([5], x.dtype)}.sort()")},
    "searchsorted": {0: lambda d, x: d.text(f"{x}.sort()"), "values": _same},
    "layer_norm rms_norm": {"normalized_shape": lambda d, x: x.shape[-1:]},
    "one_hot bincount sequence_mask": {0: _indices},
    "embedding": {0: _indices, "weight": lambda d, x: x},
    "full ones zeros rand randn standard_normal uniform": {0: lambda d, x: d.text(f"{x}.shape")},
    "eye randperm arange linspace fftfreq rfftfreq": {0: lambda d, x: d.size()},
    "normal": lambda d, x: f"paddle.normal({x}, 2.0)",
    "randint": lambda d, x: f"paddle.randint(-3, 9, {x.shape})",
    "randint_like": lambda d, x: f"paddle.randint_like({x}, 0, 9)",
    "meshgrid": lambda d, x: f"paddle.meshgrid({x}.flatten(), {d.new([3], x.dtype)})",
    "multi_dot": lambda d, x: f"paddle.linalg.multi_dot([{x}, {x}.T, {d.like(x)}])",
    "einsum": lambda d, x: "paddle.einsum({!r}, {}, {})".format(
        d.choice(["...i,...i->...", "ij,kj->ki", "bij,bkj->ikb", "i...,j...->ij"]), x, d.like(x)
    ),
    "slice": lambda d, x: f"paddle.slice({x}, [{d.axis(x)}], [{d.randint(-2, 1)}], [{d.randint(-1, 9)}])",
    "strided_slice": lambda d, x: f"paddle.strided_slice({x}, [{d.axis(x)}], [-1], [0], [-2])",
    "scatter scatter_": {"index": lambda d, x: _indices(d, x, [2])},
    "scatter_nd": lambda d, x: f"paddle.scatter_nd({_indices(d, x, [x.shape[0], 1])}, {x}, {x.shape})",
    "unflatten": {"shape": one_of([1, -1], [-1, 2], [3, -1])},
    "pad zeropad2d": {
        "pad": lambda d, x: [d.randint(0, 2) for _ in range(2 * d.choice([x.ndim, x.ndim - 2]))],
        "padding": one_of([1, 0, 2, 1]),
        "mode": one_of("'reflect'", "'replicate'", "'circular'"),
    },
    "interpolate upsample": lambda d, x: "F.interpolate({}, scale_factor={}, mode={!r})".format(
        x,
        d.choice([2, 1.5, 0.5]),
        d.choice(["nearest", "linear", "bilinear", "bicubic", "trilinear", "area"]),
    ),
    "fold": lambda d, x: f"F.fold(F.unfold({x}, 2), {x.shape[2:]}, 2)",
    "affine_grid": lambda d, x: f"F.affine_grid({d.new([2, 2, 3], x.dtype)}, [2, 1, 3, 5])",
    "grid_sample": {"grid": lambda d, x: d.new([x.shape[0], 3, 2, 2], x.dtype)},
    "ctc_loss": _ctc,
    "bilinear": {"x2": _same, "weight": lambda d, x: d.new([d.size(), *x.shape[-1:] * 2], x.dtype)},
    "dice_loss": {"label": lambda d, x: d.text(f"{_classes(d, x)}.unsqueeze(-1)")},
    "gather_tree": lambda d, x: f"F.gather_tree({d.new(x.shape, 'int64', 9)}, {_indices(d, x, x.shape)})",
    "gaussian_nll_loss": {"label": _same, "variance": lambda d, x: d.new(x.shape, x.dtype, "positive")},
    "lp_pool1d lp_pool2d": {"norm_type": one_of(1, 2, 3.5)},
    "npair_loss": {"positive": _same, "labels": lambda d, x: d.new(x.shape[:1], x.dtype)},
    "temporal_shift": {"seg_num": _SMALL, "shift_ratio": one_of(0.125, 0.4)},
    "block_diag concatenate row_stack": {0: _several},
    "baddbmm": {"x": _like, "y": _matrix},
    "addmm_ baddbmm_": {"x": _same, "y": lambda d, x: d.new([*x.shape[:-2], *x.shape[-1:] * 2], x.dtype)},
    "cast_ equal_ not_equal_ less_ less_than_ less_equal_ greater_than_ greater_equal_": {
        0: lambda d, x: d.text(f"{x}.clone()")  # capture refuses to change the dtype of an argument
    },
    "multigammaln multigammaln_": {"p": _SMALL},
    "svd_lowrank pca_lowrank": {"q": _SMALL},
    "householder_product ormqr": {"tau": lambda d, x: d.new([*x.shape[:-2], *x.shape[-1:]], x.dtype)},
    "range logspace": {0: lambda d, x: d.size(), "end": one_of(5, 20.5), "step": one_of(1, 2)},
    "tril_indices triu_indices": {0: lambda d, x: d.text(f"{x}.shape[0]"), "col": lambda d, x: d.size()},
    "geometric_": {"probs": one_of(0.3)},
    "histogram": {"weight": _same},
    "stft": {"n_fft": one_of(2, 4), "hop_length": one_of(1, 2)},
    "istft": lambda d, x: f"paddle.signal.istft({x}, {2 * x.shape[-2] - 1}, 1)",
    "log_normal": lambda d, x: f"paddle.log_normal({x}, 0.5)",
    "binomial": lambda d, x: f"paddle.binomial({d.new(x.shape, 'int64', 40)}, F.sigmoid({x}))",
    "array_read": lambda d, x: f"paddle.tensor.array_read([{x} * 1, {x} * 2], {d.new([1], 'int64', 2)})",
    "as_strided": lambda d, x: f"({x} * 1).as_strided([2, {d.size()}], [{d.randint(0, 2)}, 1])",
    "cartesian_prod": lambda d, x: f"paddle.cartesian_prod([{x}.flatten(), {d.new([3], x.dtype)}])",
    "multiplex": lambda d, x: f"paddle.multiplex({_several(d, x)}, {d.new([x.shape[0], 1], 'int32', 2)})",
    "select_scatter": lambda d, x: f"paddle.select_scatter({x}, {d.new(x.shape[:-1], x.dtype)}, -1, -1)",
    "slice_scatter": lambda d, x: f"{x}.slice_scatter({_updates(d, x)}, [{d.axis(x)}], [-1], [0], [-2])",
    "diagonal_scatter": lambda d, x: f"paddle.diagonal_scatter({x}, {d.like(d.peek(f'{x}.diagonal(1)'))}, 1)",
    "lu_unpack": lambda d, x: f"paddle.linalg.lu_unpack(*{x}.lu())",
    "lu_solve": lambda d, x: f"paddle.linalg.lu_solve({_matrix(d, x)}, *{x}.lu(), {d.choice('NT')!r})",
    **{f"max_unpool{rank}d": _unpooled(rank) for rank in (1, 2, 3)},
}
OWN = {}
for _names, _own in _OWN.items():
    for _name in _names.split():
        OWN[_name] = OWN.get(_name, {}) | _own if isinstance(_own, dict) else _own


def _call(path, parameters, own, d, x):
    first, *rest = parameters
    texts = [str(own[0](d, x) if 0 in own else x)]
    for parameter in rest:
        draw = own.get(parameter.name) or ARGUMENTS.get(parameter.name)
        if type(parameter.default) is bool and parameter.name not in _NEVER_DRAWN:
            draw = one_of(True, False)
        is_needed = parameter.default is parameter.empty
        if is_needed or (draw and d.random() < (0.7 if parameter.name in own else 0.35)):
            texts.append(f"{parameter.name}={draw(d, x)}")
    return f"{path}({', '.join(texts)})"


def _functions():
    left_out = " ".join(LEFT_OUT.values()).split()
    for prefix, module in MODULES.items():
        elsewhere = {*paddle.__all__, "fill_constant"} if module is paddle.tensor else set()
        for name in sorted(set(module.__all__) - set(left_out) - elsewhere):
            function = getattr(module, name)
            if inspect.isfunction(function) and name not in ("save", "load", "summary", "flops", "batch"):
                first, *rest = inspect.signature(function).parameters.values()
                rest = [p for p in rest if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
                own, path = OWN.get(name, {}), f"{prefix}.{name}"
                yield path, own if callable(own) else functools.partial(_call, path, [first, *rest], own)


def _sample(op, d, x):
    case = d.choice(op_cases(ops=[op]) if d.random() < 0.5 else op_cases(("float32",), ops=[op]) or [None])
    operands = [
        d.new(array.shape, array.dtype.name, (op.name, case.number, at))
        for at, array in enumerate(case.arrays())
    ]
    if op.name == "transfer":  # a graph drops one that stays on its device, which no public function makes
        operands = [f"{operands[0]}.clone()"]
    return f"sample({', '.join(map(str, [repr(op.name), case.number, *operands]))})"


def window(d, x):
    parts = [":", ":", "1:", ":-1", "::2", "1::2", "::-1", ":1", "0", "-1", "2:2", "-2::-2", "None"]
    return ", ".join(d.choice(parts) for _ in range(d.randint(1, x.ndim))) if x.ndim else "..."


def _subscript(d, x):
    return d.choice([window, window, window, _mask, _indices, lambda d, x: f"..., {_indices(d, x, [2])}"])(
        d, x
    )


def _operator(d, x):
    symbol = d.choice("+ + - * * * / / // % ** < == & | ^".split()[: 8 if d.is_dense_algebra else None])
    operands = [x, d.like(x) if d.random() < 0.75 else d.choice([2, 0.5, 1, 0, -0.0, -1, 3])]
    return f" {symbol} ".join(f"({operand})" for operand in d.sample(operands, 2))


def _written(d, x):
    target = f"{x}[{_subscript(d, x)}]"
    value = d.choice([1.5, d.like(d.peek(target)), f"{target} * 2", f"{x}[{window(d, x)}]"])
    return f"{target} {d.choice(['=', '=', '+=', '*='])} {value}"


def _updated(d, x):
    return d.choice([f"{x}.add_({d.like(x)})", f"{x}.scale_(0.5)", f"{x}.tanh_()", f"{x}.zero_()"])


def _layer(d, x):
    """A product with something after it. The weight may be transposed, and may have been used before."""
    shape = [x.shape[-1], d.choice([d.size(), x.shape[-1]])]
    weight = d.choice([f"{d.operand(shape, x.dtype)}", f"{d.operand(shape[::-1], x.dtype)}.T"])
    product = d.peek(f"({x} @ {weight})")
    return d.choice(["{}", "{} + {}", "paddle.tanh({} + {})", "F.relu({}) * {}"]).format(
        product, d.like(product)
    )


def _gated(d, x):
    """Slices whose gradients lie side by side or interleaved, with or without gaps."""
    ahead, cut = ":, " * d.randrange(x.ndim), d.choice([1, 2, min(x.shape) // 2])
    a, b = d.choice([(f":{cut}", f"-{cut}:"), ("::2", "1::2"), ("::3", "1::3"), ("0", "-1"), ("::-2", "::2")])
    return f"{x}[{ahead}{a}] * paddle.sin({x}[{ahead}{b}])"


def _convolved(d, x):
    image = x if x.ndim == 4 else d.new([2, d.choice([3, 9]), 5, 3], x.dtype)
    filters = d.new([d.choice([3, 17]), image.shape[1], *d.choice([[3, 3], [1, 1]])], x.dtype)
    return f"F.conv2d({image}, {filters}, padding={d.randint(0, 1)}, stride={d.randint(1, 2)})"


def _reduced(d, x):
    reduced = f"{x}.{d.choice(['sum', 'sum', 'mean', 'max'])}({_axes(d, x)}"
    return d.choice([f"{reduced})", f"{x} - {reduced}, keepdim=True)"])


FUNCTIONS = dict(_functions())
# A raw view is not known as one, and a collective needs a job. Views are reached through the functions.
SAMPLES = {f"op {op.name}": functools.partial(_sample, op) for op in OPS if not (op.view or op.effect)}
WRITES = [_written, _written, _updated]
# What the scheduler works hardest on.
ALGEBRA = [
    *[_operator] * 4,
    *[_layer] * 3,
    *[_reduced] * 2,
    _gated,
    lambda d, x: d.choice([_convolved, _gated])(d, x),
    lambda d, x: f"{x}[{window(d, x)}]",
    lambda d, x: f"{x}.transpose({_permutation(d, x)})",
    lambda d, x: f"{x}.transpose({_permutation(d, x)}).reshape({_reshaped(d, x)})",
    lambda d, x: f"{x}.reshape({_reshaped(d, x)})",
    lambda d, x: f"paddle.{d.choice(['concat', 'concat', 'stack'])}({_several(d, x)}, {d.axis(x)})",
    lambda d, x: f"paddle.{d.choice(['tanh', 'sin', 'square', 'abs'])}({x})",
    lambda d, x: f"F.{d.choice(['relu', 'softmax', 'silu'])}({x})",
    lambda d, x: d.choice([f"{x}.mT @ {d.like(x, exactly=True)}", f"{x} @ {x}.mT"]),
    lambda d, x: f"paddle.where({x} > 0, {x}, {d.like(x)})",
    lambda d, x: f"{x} * paddle.arange({x}.shape[-1]).astype({x}.dtype)",
]
IDIOMS = [
    _operator,
    _operator,
    lambda d, x: f"{x}[{_subscript(d, x)}]",
    lambda d, x: f"{x}.astype({d.choice(DTYPES)!r})",
    lambda d, x: f"{x}.{d.choice(['detach()', 'clone()', 'T', 'contiguous()'])}",
    lambda d, x: f"{x}.expand({[2, *x.shape]})",
    lambda d, x: f"{x} / {x}.shape[0]" if math.prod(x.shape) else f"-{x}",
]
