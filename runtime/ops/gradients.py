"""Applies an op's gradient rule. The tape, captured graphs and `_C_ops` all come through here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import ModuleType

from ..devices import Array
from ..dtypes import DType
from ..ir.symbolic import Shape
from ..ir.types import TensorType
from ..plan.loops import Fused
from ..plan.plan import Plan
from ..plan.views import View
from .arithmetic import add, conjugate
from .elementwise import NUMBERS, common_dtype
from .movement import Span, Window, expand, numpy_index, reshape, update
from .movement import window as _window
from .op import Batching, Op, Operand, OperandT
from .reductions import sum_to
from .samples import Sample, mixed


def _infer_add_to_window(base: TensorType, x: TensorType, *, window: Window) -> TensorType:
    common_dtype("add_to_window", NUMBERS, base, x)
    return update.infer(base, x, window=window)


def _add_to_window(xp: ModuleType, base: Array, x: Array, *, window: Window) -> Array:
    out = base.copy()
    out[numpy_index(window)] += x
    return out


def _plan_add_to_window(plan: Plan, out: View, base: View, x: View, *, window: Window) -> None:
    x, place, fused = plan.apart_from(x, base), out.windowed(window), Fused(x.shape)
    plan.start_from(out, base)
    fused.stores.append((fused.apply(add, [fused.load(place), fused.load(x)], out.dtype), place))
    plan.loop(fused)


# How the gradient of a `window` joins a running sum, in every mode. Adding its `embed` would cost the whole tensor for
# each piece, and would turn the sum's other -0.0 into 0.0.
add_to_window = Op(
    "add_to_window",
    infer=_infer_add_to_window,
    kernel=_add_to_window,
    plan=_plan_add_to_window,
    portable=True,
    vjp=(lambda grad: grad, lambda grad, window: _window(grad, window=window)),
    linear=True,
    batch=Batching.AXES,
    samples=[
        Sample(mixed(3, 5), mixed(2, 2), window=(Span(2, 2, -1), Span(1, 2, 2))),
        Sample(mixed(3), mixed(), window=(1,)),
    ],
)


def pull_back(
    op: Op,
    index: int,
    grad: OperandT | tuple[OperandT, ...],
    kept: Sequence[Operand | None],
    shapes: Sequence[Shape],
    dtypes: Sequence[DType] | None,
    attrs: Mapping[str, object],
    create_graph: bool = False,
) -> OperandT:
    """The gradient of operand `index`. `kept` holds the operands that its rule reads, then the results.

    `attrs` are the op's `rule_attrs`, if it has those. For an op with several results, `grad` has a gradient for each.
    """
    rule = op.rule(index)
    assert rule is not None
    if op.holomorphic and not isinstance(grad, tuple) and grad.dtype.is_complex:
        result = conjugate(rule.call(conjugate(grad), index, kept, shapes, dtypes, attrs))
    else:
        result = rule.call(grad, index, kept, shapes, dtypes, attrs)
    if not result._has_shape(shapes[index]):
        return sum_to(result, shapes[index])
    if create_graph and not op.bilinear and (op is expand or sum(map(bool, shapes)) > 1):
        # With open sizes there could be a sum here. A node in its place makes the next order add in the same groups,
        # as a product does by itself.
        return reshape(result, shape=shapes[index])
    return result
