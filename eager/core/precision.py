"""The rules of mixed precision: in which dtype each tensor function runs under `amp.auto_cast`."""

from __future__ import annotations

import functools
import types
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from oarlock.runtime.dtypes import DType, float32

# Paddle's lists, by the names of the functions. Its losses are in them through the means and sums that they end with.
_WHITE = frozenset("conv2d einsum matmul scaled_dot_product_attention".split())
_TAKE_NO_HALVES = frozenset("cholesky_solve eigh eigvalsh matrix_power pinv solve triangular_solve".split())
_ALWAYS_BLACK = frozenset("embedding interpolate scatter".split()) | _TAKE_NO_HALVES
_BLACK_IN_O1 = frozenset(
    """acos asin atanh cosh erfinv exp expm1 log log10 log2 pow reciprocal rsqrt sinh square tan
    cumprod cumsum dist mean norm prod renorm std sum var
    group_norm layer_norm log_softmax softmax softplus tanhshrink
    binary_cross_entropy binary_cross_entropy_with_logits cosine_embedding_loss cross_entropy ctc_loss
    hinge_embedding_loss kl_div l1_loss log_loss margin_ranking_loss mse_loss nll_loss sigmoid_focal_loss
    smooth_l1_loss soft_margin_loss square_error_cost triplet_margin_loss""".split()
)
# The names of Paddle's ops for a function, where they differ.
_OP_NAMES = {
    "add": "elementwise_add",
    "binary_cross_entropy": "bce_loss",
    "binary_cross_entropy_with_logits": "sigmoid_cross_entropy_with_logits",
    "conv2d": "depthwise_conv2d",
    "cross_entropy": "cross_entropy2 cross_entropy_with_softmax softmax_with_cross_entropy",
    "divide": "elementwise_div",
    "embedding": "lookup_table lookup_table_v2",
    "interpolate": "bicubic_interp_v2 bilinear_interp_v2 linear_interp_v2 nearest_interp_v2 trilinear_interp_v2",
    "kl_div": "kldiv_loss",
    "matmul": "fused_gemm_epilogue linear linear_v2 matmul_v2 mul",
    "maximum": "elementwise_max",
    "mean": "reduce_mean",
    "minimum": "elementwise_min",
    "multiply": "elementwise_mul",
    "norm": "frobenius_norm p_norm pnorm",
    "pow": "elementwise_pow",
    "prod": "reduce_prod",
    "scaled_dot_product_attention": "flash_attn",
    "smooth_l1_loss": "huber_loss",
    "subtract": "elementwise_sub",
    "sum": "reduce_sum",
    "tanhshrink": "tanh_shrink",
}
_FUNCTION_OF = {op: function for function, ops in _OP_NAMES.items() for op in ops.split()}

# The dtype that mixed precision was last asked for in. On a CPU, it decides whether a `GradScaler` scales.
latest = types.SimpleNamespace(dtype=None)


def function_name(listed: str) -> str:
    """The function that a name in a custom list stands for."""
    return _FUNCTION_OF.get(listed, listed)


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """Equal policies are one object, so that a guard compares them by identity."""

    level: str
    half: DType
    white: frozenset[str]
    black: frozenset[str]
    otherwise: DType | None  # for a function in neither list; None promotes

    def __repr__(self) -> str:
        return f"auto_cast({self.level}, {self.half.label})"

    def dtype_for(self, name: str, given: Collection[DType]) -> DType | None:
        """The dtype in which the function `name` takes operands of these dtypes; None leaves them as they are."""
        if name in self.white:
            return self.half
        if name in self.black:
            return float32
        return self.otherwise or (float32 if float32 in given else None)


def policy(level: str, half: DType, white: Iterable[str], black: Iterable[str], promotes: bool) -> Policy:
    """`white` and `black` are custom lists, which win over the level's own."""
    return _policy(
        level, half, frozenset(map(function_name, white)), frozenset(map(function_name, black)), promotes
    )


@functools.cache
def _policy(level: str, half: DType, white: frozenset[str], black: frozenset[str], promotes: bool) -> Policy:
    usual = {"OD": frozenset[str](), "O1": _ALWAYS_BLACK | _BLACK_IN_O1, "O2": _ALWAYS_BLACK}[level]
    otherwise = float32 if level == "OD" else half if level == "O2" and not promotes else None
    return Policy(level, half, (_WHITE - black) | white, (usual - white) | black, otherwise)
