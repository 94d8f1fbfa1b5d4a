"""Paddle's `<op>_grad` functions, with its argument order, for backward passes written by hand; and the
few other native functions that its model suites call.

No `<op>_grad` holds a formula. A primitive's comes from its gradient rule, and a composite's from running the
function again and differentiating it. They ignore `stop_gradient`, and can be differentiated themselves.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.autograd import backward as _backward
from oarlock.eager.autograd import switches as _switches
from oarlock.eager.core import views as _views
from oarlock.eager.core.mode import has_effects as _has_effects
from oarlock.eager.core.mode import state as _state
from oarlock.eager.functions import linalg as _linalg
from oarlock.eager.functions import math as _math
from oarlock.eager.functions.math.axes import one_axis as _one_axis
from oarlock.eager.functions.math.results import named as _named
from oarlock.eager.functions.operands import checked as _checked
from oarlock.nn import functional as _functional
from oarlock.runtime.importing import lazy_names as _lazy_names
from oarlock.runtime.ir.symbolic import Shape
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import arithmetic, elementary, gamma, movement, softmax
from oarlock.runtime.ops.gradients import pull_back as _pull_back
from oarlock.runtime.ops.op import Op
from oarlock.runtime.roles import Role

__role__ = Role.PUBLIC_FUNCTIONS

__getattr__ = _lazy_names(
    __name__,
    {
        "oarlock.vision.ops.anchors": "anchor_generator",
        "oarlock.vision.ops.native_forms": "box_coder distribute_fpn_proposals matrix_nms",
        "oarlock.vision.ops.suppression": "multiclass_nms3",
    },
)

_GradOp = Callable[..., Any]


def _type(name: str, x: Tensor) -> TensorType:
    return TensorType(_checked(name, x)._dims, x.dtype)


def _check_gradient(name: str, grad: Tensor, result: TensorType) -> None:
    if _checked(name, grad).dtype is not result.dtype or grad._dims != result.shape:
        raise ValueError(f"{name}: out_grad is {_type(name, grad)}, but the result is {result}")


def _by_rule(
    name: str, op: Op, operands: Sequence[Tensor], out: Tensor | None, grad: Tensor, **attrs: Any
) -> list[Tensor]:
    """The gradient of each operand. `out` is computed again if a rule reads it and the caller has none."""
    types = [_type(name, x) for x in operands]
    _check_gradient(name, grad, op.infer(*types, **attrs))
    rules = [op.rule(index) for index in range(len(operands))]
    if out is not None:
        _check_gradient(name, grad, _type(name, out))
    elif any(rule and -1 in rule.reads for rule in rules):
        out = op(*operands, **attrs)
    shapes, dtypes = [t.shape for t in types], [t.dtype for t in types]
    parts = [_pull_back(op, at, grad, [*operands, out], shapes, dtypes, attrs) for at in range(len(operands))]
    return [movement.copy(part) if part is grad else part for part in parts]


def _by_running(name: str, function: Callable[..., Tensor], operands: Sequence[Tensor], grad: Tensor) -> Any:
    """The gradient of the one operand of `function`, or a tuple with that of each."""
    given = [_checked(name, x) for x in (*operands, grad)]
    connected = _state.grad_enabled and not all(x.stop_gradient for x in given)
    with _switches.enable_grad():
        probes = [movement.copy(x) for x in operands]
        for probe in probes:
            probe.stop_gradient = False
        out = function(*probes)
        _check_gradient(name, grad, _type(name, out))
        parts = _backward.grad([out], probes, [grad], create_graph=connected)
    return parts[0] if len(parts) == 1 else tuple(parts)


def _publish(name: str, function: _GradOp) -> _GradOp:
    return _named(function, name, f"The gradient of `{name.removesuffix('_grad')}` for each of its operands.")


# Elementwise functions of one operand


def _of_input(op: Op) -> _GradOp:
    name = f"{op.name}_grad"
    return _publish(name, lambda x, out_grad: _by_rule(name, op, [x], None, out_grad)[0])


def _of_result(op: Op) -> _GradOp:
    """For an op whose rule reads only the result, which also stands in for the operand's type."""
    name = f"{op.name}_grad"
    return _publish(name, lambda out, out_grad: _by_rule(name, op, [out], out, out_grad)[0])


def _of_step(name: str, op: Op) -> _GradOp:
    return _publish(name, lambda out_grad: _by_rule(name, op, [out_grad], None, out_grad)[0])


def _through_inverse(name: str, function: _GradOp, inverse: _GradOp) -> _GradOp:
    """For a function of which Paddle passes only the result, though its gradient needs the operand."""
    return _publish(
        name, lambda out, out_grad: _by_running(name, function, [inverse(_checked(name, out))], out_grad)
    )


def _of_function(name: str, function: _GradOp, operands: int = 1, takes_result: bool = False) -> _GradOp:
    """Takes the operands, perhaps the result, `out_grad`, and then the other arguments of `function`."""
    at = operands + takes_result

    def grad_op(*args: Any) -> Any:
        if len(args) <= at:
            raise TypeError(f"{name} takes at least {at + 1} arguments, not {len(args)}")
        return _by_running(name, lambda *xs: function(*xs, *args[at + 1 :]), args[:operands], args[at])

    return _publish(name, grad_op)


def _in_place(grad_op: _GradOp) -> _GradOp:
    name = f"{grad_op.__name__}_"

    @_has_effects
    def form(kept: Tensor, out_grad: Tensor) -> Tensor:
        return _views.in_place(lambda g, kept: grad_op(kept, g), name, _checked(name, out_grad), kept)

    return _named(form, name, f"`{grad_op.__name__}`, written into `out_grad`, which it returns.")


abs_grad = _of_input(arithmetic.absolute)
square_grad = _of_input(arithmetic.square)
sqrt_grad = _of_result(arithmetic.sqrt)
exp_grad = _of_result(elementary.exp)
log_grad = _of_input(elementary.log)
log1p_grad = _of_input(elementary.log1p)
log2_grad = _of_input(elementary.log2)
log10_grad = _of_input(elementary.log10)
sin_grad = _of_input(elementary.sin)
cos_grad = _of_input(elementary.cos)
tan_grad = _of_input(elementary.tan)
asin_grad = _of_input(elementary.asin)
acos_grad = _of_input(elementary.acos)
atan_grad = _of_input(elementary.atan)
sinh_grad = _of_input(elementary.sinh)
cosh_grad = _of_input(elementary.cosh)
asinh_grad = _of_input(elementary.asinh)
acosh_grad = _of_input(elementary.acosh)
atanh_grad = _of_input(elementary.atanh)
erf_grad = _of_input(elementary.erf)
lgamma_grad = _of_input(gamma.lgamma)
floor_grad = _of_step("floor_grad", arithmetic.floor)
ceil_grad = _of_step("ceil_grad", arithmetic.ceil)
round_grad = _of_step("round_grad", arithmetic.rint)
trunc_grad = _of_step("trunc_grad", arithmetic.trunc)
expm1_grad = _through_inverse("expm1_grad", _math.expm1, _math.log1p)
reciprocal_grad = _through_inverse("reciprocal_grad", _math.reciprocal, _math.reciprocal)
rsqrt_grad = _through_inverse("rsqrt_grad", _math.rsqrt, lambda out: 1 / _math.square(out))
pow_grad = _of_function("pow_grad", _math.pow)
clip_grad = _of_function("clip_grad", _math.clip)


def cast_grad(x: Tensor, out_grad: Tensor) -> Tensor:
    """The gradient of `cast`."""
    dtype = _checked("cast_grad", out_grad).dtype
    return _by_rule("cast_grad", arithmetic.cast, [x], None, out_grad, dtype=dtype)[0]


# Activations

tanh_grad = _of_result(elementary.tanh)
sigmoid_grad = _of_result(elementary.sigmoid)
relu_grad = _of_result(elementary.relu)
gelu_grad = _of_function("gelu_grad", _functional.gelu)
silu_grad = _of_function("silu_grad", _functional.silu, takes_result=True)
swish_grad = _of_function("swish_grad", _functional.swish)
elu_grad = _of_function("elu_grad", _functional.elu, takes_result=True)
leaky_relu_grad = _of_function("leaky_relu_grad", _functional.leaky_relu)
softplus_grad = _of_function("softplus_grad", _functional.softplus)
softsign_grad = _of_function("softsign_grad", _functional.softsign)
hardswish_grad = _of_function("hardswish_grad", _functional.hardswish)
hardtanh_grad = _of_function("hardtanh_grad", _functional.hardtanh)
logsigmoid_grad = _of_function("logsigmoid_grad", _functional.log_sigmoid)

tanh_grad_ = _in_place(tanh_grad)
sigmoid_grad_ = _in_place(sigmoid_grad)
relu_grad_ = _in_place(relu_grad)
exp_grad_ = _in_place(exp_grad)


def relu6_grad(out: Tensor, out_grad: Tensor) -> Tensor:
    """The gradient of `relu6`, which is flat where its result is 0 and where it is 6."""
    return relu_grad(6 - _checked("relu6_grad", out), relu_grad(out, out_grad))


def _along_axis(op: Op) -> _GradOp:
    name = f"{op.name}_grad"

    def grad_op(out: Tensor, out_grad: Tensor, axis: int) -> Tensor:
        return _by_rule(name, op, [out], out, out_grad, axis=_one_axis(name, _checked(name, out), axis))[0]

    return _publish(name, grad_op)


softmax_grad = _along_axis(softmax.softmax)
log_softmax_grad = _along_axis(softmax.log_softmax)


# Elementwise functions of several operands


def _reshaped(x: Tensor, shape: Shape) -> Tensor:
    return x if x.ndim == len(shape) else movement.copy(movement.reshape(x, shape=shape))


def _lined_up(name: str, op: Op, x: Tensor, y: Tensor, out: Tensor | None, grad: Tensor, axis: int) -> Any:
    """The operand of lower rank starts at `axis` of the other; with -1 they end together, as usual."""
    ranks = [_checked(name, t).ndim for t in (x, y)]
    spare = max(ranks) - min(ranks)
    if not -1 <= axis <= spare:
        raise ValueError(f"{name}: {_type(name, x)} and {_type(name, y)} cannot be lined up at axis {axis}")
    ones = [1] * (0 if axis == -1 else spare - axis)
    operands = [_reshaped(t, (*t._dims, *ones)) if t.ndim < max(ranks) else t for t in (x, y)]
    parts = _by_rule(name, op, operands, out, grad)
    return _reshaped(parts[0], x._dims), _reshaped(parts[1], y._dims)


def _of_pair(name: str, op: Op) -> _GradOp:
    return _publish(name, lambda x, y, out_grad, axis=-1: _lined_up(name, op, x, y, None, out_grad, axis))


add_grad = _of_pair("add_grad", arithmetic.add)
subtract_grad = _of_pair("subtract_grad", arithmetic.subtract)
multiply_grad = _of_pair("multiply_grad", arithmetic.multiply)
remainder_grad = _of_pair("remainder_grad", arithmetic.remainder)
maximum_grad = _of_pair("maximum_grad", arithmetic.maximum)
minimum_grad = _of_pair("minimum_grad", arithmetic.minimum)
elementwise_pow_grad = _of_pair("elementwise_pow_grad", elementary.power)
atan2_grad = _of_pair("atan2_grad", elementary.atan2)
fmax_grad = _of_function("fmax_grad", _math.fmax, 2)
fmin_grad = _of_function("fmin_grad", _math.fmin, 2)


def divide_grad(x: Tensor, y: Tensor, out: Tensor, out_grad: Tensor, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The gradients of the dividend and the divisor."""
    return _lined_up("divide_grad", arithmetic.divide, x, y, _checked("divide_grad", out), out_grad, axis)


def where_grad(condition: Tensor, x: Tensor, y: Tensor, out_grad: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of the two choices."""
    return _by_running("where_grad", lambda x, y: _math.where(condition, x, y), [x, y], out_grad)


# Reductions


def _of_reduction(function: _GradOp, takes_result: bool = True) -> _GradOp:
    def reduce(x: Tensor, axis: Any, keepdim: bool, reduce_all: bool) -> Tensor:
        return function(x, None if reduce_all else axis, keepdim=keepdim)

    return _of_function(f"{function.__name__}_grad", reduce, takes_result=takes_result)


sum_grad = _of_reduction(_math.sum, takes_result=False)
mean_grad = _of_reduction(_math.mean, takes_result=False)
max_grad = _of_reduction(_math.max)
min_grad = _of_reduction(_math.min)
amax_grad = _of_reduction(_math.amax)
amin_grad = _of_reduction(_math.amin)
prod_grad = _of_reduction(_math.prod)
logsumexp_grad = _of_reduction(_math.logsumexp)


# Products and movement

matmul_grad = _of_function("matmul_grad", _linalg.matmul, 2)
bmm_grad = _of_function("bmm_grad", _linalg.bmm, 2)
dot_grad = _of_function("dot_grad", _linalg.dot, 2)
mv_grad = _of_function("mv_grad", _linalg.mv, 2)


def transpose_grad(out_grad: Tensor, perm: Sequence[int]) -> Tensor:
    """The gradient of `transpose`."""
    name = "transpose_grad"
    attrs = {"perm": tuple(_one_axis(name, _checked(name, out_grad), axis) for axis in perm)}
    movement.transpose.infer(_type(name, out_grad), **attrs)
    shape = tuple(out_grad._dims[axis] for axis in movement.inverse_permutation(attrs["perm"]))
    return movement.copy(_pull_back(movement.transpose, 0, out_grad, [], [shape], None, attrs))


def reshape_grad(x: Tensor, out_grad: Tensor) -> Tensor:
    """The gradient of `reshape`."""
    shape = _checked("reshape_grad", out_grad)._dims
    return movement.copy(_by_rule("reshape_grad", movement.reshape, [x], None, out_grad, shape=shape)[0])


__all__ = sorted(name for name in list(globals()) if name[0] != "_" and name.endswith(("_grad", "_grad_")))


def argsort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Tensor, Tensor]:
    """The sorted values, and their positions."""
    order = _checked("argsort", x).argsort(axis, descending, stable)
    return x.take_along_axis(order, axis), order
