"""What version 1 of the model format may hold. A released file must open forever, so an entry never changes.

A new op needs an entry at once only if `signature` cannot read one from its declaration, and otherwise by the next
release. To rename or alter one, raise `files.VERSION` and translate the old form in `reading_nodes`.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
from typing import NamedTuple

from oarlock.runtime import ops
from oarlock.runtime.cpu.backend import can_be_native
from oarlock.runtime.ops.op import REGISTRY, Op

MOST_VALUES = 200_000  # in one graph
MOST_NESTING = 64  # of branches and loops, and of the containers among arguments and results
MOST_AXES = 32
MOST_ELEMENTS = 1 << 48  # of one tensor, an empty axis counting as 1
MOST_STRIDE = 1 << 16  # or dilation, of a convolution
MOST_BITS = 4096  # of an integer, and in the exponent of an integer power or a shift


class Signature(NamedTuple):
    """`operands` is None for one or more. `attributes` gives the kind of each: a method of `Attributes`."""

    operands: int | None
    attributes: dict[str, str]


def _ops(names: str, operands: int | None, /, **attributes: str) -> dict[str, Signature]:
    return dict.fromkeys(names.split(), Signature(operands, attributes))


OPS = {
    **_ops("full", 0, shape="shape", dtype="dtype", value="number"),
    **_ops("iota", 0, shape="shape"),
    **_ops("constant", 0, value="array"),
    **_ops(
        """negative sqrt square abs sign floor ceil trunc rint bitwise_not conjugate imag signbit copy detach
        exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf lgamma
        sigmoid relu gelu gelu_slope gelu_tanh gelu_tanh_slope nonzero row_order
        inverse cofactors det slogdet cholesky eigh""",
        1,
    ),
    **_ops(
        """add subtract multiply divide floor_divide remainder power atan2 copysign maximum minimum complex
        equal not_equal less less_equal bitwise_and bitwise_or bitwise_xor shift_left shift_right
        shift_right_unsigned random_bits wrap_index connect matmul solve spread binary_cross_entropy
        path_logsumexp tell listen""",
        2,
    ),
    **_ops("where clip", 3),
    **_ops("mend_rates", 6),
    **_ops("standardize", 4),
    **_ops("cast", 1, dtype="dtype"),
    **_ops("sum prod max min supremum", 1, axes="axes", keep="flag"),
    **_ops("reshape expand", 1, shape="shape"),
    **_ops("transpose", 1, perm="integers"),
    **_ops("window", 1, window="window"),
    **_ops("embed", 1, shape="shape", window="window"),
    **_ops("update add_to_window", 2, window="window"),
    **_ops("concat", None, axis="axis"),
    **_ops("take", 2, axis="axis"),
    **_ops("put", 3, axis="axis", add="flag"),
    **_ops("argsort", 1, axis="axis", descending="flag"),
    **_ops("argsort_part", 1, axis="axis", descending="flag", first="size", count="size"),
    **_ops("searchsorted", 2, right="flag"),
    **_ops("softmax log_softmax rfft", 1, axis="axis"),
    **_ops("fft", 1, axis="axis", inverse="flag"),
    **_ops("irfft", 1, axis="axis", points="size"),
    **_ops("cumsum cumprod cummax cummin logcumsumexp", 1, axis="axis", reverse="flag"),
    **_ops("recurrence", 2, axis="axis", reverse="flag"),
    **_ops("polygamma", 1, order="integer"),
    **_ops("cofactors_along", 2, order="integer"),
    **_ops("eigvalsh svdvals eigh_any_signs svd_any_signs", 1),
    **_ops("solve_transposed widest_gap", 2),
    **_ops("lu diagonal real_view imag_view pairs_view complex_view", 1),
    **_ops("strided_view", 1, shape="shape", strides="shape", start="size"),
    **_ops("gap_sum", 3, axes="axes", p="real", order="integer"),
    **_ops("triangular_solve", 2, upper="flag", unit="flag"),
    **_ops("pinv", 1, rcond="real"),
    **_ops("qr svd", 1, complete="flag"),
    **_ops("convolve", 2, geometry="geometry"),
    **_ops("convolve_transposed correlate", 2, geometry="geometry", shape="shape"),
    **_ops("pool_sum pool_max pool_argmax", 1, windows="grid", channels_last="flag"),
    **_ops("pool_pick pool_route", 2, windows="grid", channels_last="flag"),
    **_ops("cut_gradient", 2, what="text"),
    **_ops("within", 3, what="text"),
    **_ops("suppress", 3, decay="real", inclusive="flag"),
    **_ops("path_sum", 2, backwards="flag"),
    **_ops("bessel_i bessel_ie", 1, order="integer"),
    **_ops("c_cos c_exp c_log c_log10 c_log1p c_log2 c_sin c_tan c_tanh erfinv mantissa", 1),
    **_ops("eig matrix_exp order_as_pivots pivots_as_order", 1),
    **_ops("c_pow draw_gamma draw_poisson gammainc gammaincc gcd nextafter", 2),
    **_ops("draw_binomial", 3),
}

# What an attribute's name says of its kind, for an op that has no entry yet.
_PLAIN_KINDS = {
    key: kind
    for _, kinds in OPS.values()
    for key, kind in kinds.items()
    if kind in ("axis", "axes", "dtype", "flag", "integer", "real")
}

MAY_BE_PACKED = frozenset({"eigh", "qr", "svd"})  # a node may give all their factors as one tensor
# A model from a file runs on the device of its weights, and exchanges nothing with other processes.
NEVER_STORED = frozenset("transfer all_fold all_gather all_sum barrier broadcast scatter_to_ranks".split())

INSTRUCTIONS = frozenset(
    """cond loop literal scalar item check list_new list_push list_pop list_get list_stack
    tracked leaf overwrite grad""".split()
)

# The operations on numbers, with how many each takes.
FUNCTIONS = {
    **dict.fromkeys(
        "neg abs not_ sqrt exp log log2 log10 log1p sin cos tan tanh floor ceil rint int float bool".split(),
        1,
    ),
    **dict.fromkeys(
        "add sub mul truediv floordiv mod pow lt le eq ne and_ or_ xor lshift rshift min max".split(), 2
    ),
    "select": 3,
}

ERRORS: dict[str, type[Exception]] = {
    kind.__name__: kind
    for kind in (
        ArithmeticError, AssertionError, Exception, FloatingPointError, IndexError, KeyError, LookupError,
        NotImplementedError, OverflowError, RuntimeError, TypeError, ValueError, ZeroDivisionError,
    )
}  # fmt: skip


@functools.cache
def declared_ops() -> dict[str, Op]:
    """The registry, with the ops of every module in it."""
    for module in pkgutil.iter_modules(ops.__path__, f"{ops.__name__}."):
        importlib.import_module(module.name)
    return REGISTRY


def declared_form(op: Op) -> tuple[int | None, list[str]]:
    """How many operands an op takes, as in a `Signature`, and the names of its attributes."""
    parameters = inspect.signature(op.infer).parameters.values()
    is_variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    return None if is_variadic else len(op.operands), [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]


def signature(name: str) -> Signature | None:
    """The form of an op in a file; None if no file may hold it.

    An op without an entry is stored as it is declared, if it is elementwise or has only a NumPy kernel, and its
    attributes have names of a known kind. Any other would address memory by what a file claims.
    """
    if name in OPS:
        return OPS[name]
    op = declared_ops().get(name)
    if op is None or op.effect or name in NEVER_STORED or (can_be_native(op) and not op.emit):
        return None
    operands, attributes = declared_form(op)
    if operands == 0 or not _PLAIN_KINDS.keys() >= set(attributes):
        return None
    return Signature(operands, {key: _PLAIN_KINDS[key] for key in attributes})
