"""Matrix products and convolutions: large ones by cuBLAS, the others by `contraction`.

Which of the two depends on the dtype and the sizes alone. cuBLAS chooses its order of additions by layout and alignment
too, so it is given nothing but dense, aligned, untransposed matrices. Eager mode and graphs therefore agree.
"""

from __future__ import annotations

from dataclasses import replace

from ...dtypes import DType, real_dtype, uint8
from ...ir.symbolic import Bool, Shape, Size, Sym, both, known, least, negate, same, select
from ...ops.arithmetic import cast
from ...ops.complex_parts import imag
from ...ops.movement import whole
from ...plan import patches
from ...plan.loops import Fused, LoopStep
from ...plan.patches import Geometry, Padding
from ...plan.plan import Plan
from ...plan.views import View
from ...schedule.complex_products import join_sums
from ..cublas import WORKSPACE_BYTES
from .contraction import Operands, contract, storing

# The least side and the least multiplications from which cuBLAS gains more than copying its operands costs.
_LARGE, _LARGE_HALVES = (256, 1 << 30), (16, 1 << 23)


def by_cublas(*_: object) -> None:
    """In the place of a launch's generator, marks a product that cuBLAS does."""
    raise AssertionError("cuBLAS needs no generated code")


def _is_large(dtype: DType, batch: Size, rows: Size, terms: Size, columns: Size) -> Bool:
    side, work = _LARGE_HALVES if dtype.is_half else _LARGE
    if not dtype.is_floating_point or any(type(n) is int and n < side for n in (rows, terms, columns)):
        return False
    return both(least(least(rows, terms), columns) >= side, batch * rows * terms * columns >= work)


def _only_if(test: Bool, view: View) -> View:
    """With one more axis in front, which is empty unless `test` holds."""
    return replace(view, shape=(select(test, 1, 0), *view.shape), strides=(view.size, *view.strides))


def _multiply(plan: Plan, out: View, operands: Operands) -> None:
    """`out` is `[*batch, *row, *column]`."""
    is_large = _is_large(out.dtype, *operands.sizes())
    if known(is_large):
        return _plan_cublas(plan, out, operands)
    contract(plan, operands, storing(out, out.dtype), negate(is_large))
    if type(is_large) is Sym:
        x, y = _only_if(is_large, operands.x), _only_if(is_large, operands.y)
        _plan_cublas(
            plan, _only_if(is_large, out), Operands(x, y, operands.batch_rank + 1, operands.term_rank)
        )


def _plan_cublas(plan: Plan, out: View, operands: Operands) -> None:
    def fits(view: View) -> bool:
        return view.is_dense and same(view.offset, 0)  # a buffer counts as aligned

    x, y = (view if fits(view) else plan.copied(view) for view in (operands.x, operands.y))
    target = out if fits(out) else plan.empty(out.shape, out.dtype)
    flat = [View(view.buffer, (view.size,), (1,)) for view in (target, x, y)]
    workspace = plan.empty((WORKSPACE_BYTES * least(out.size, 1),), uint8)
    plan.launch(by_cublas, (out.dtype,), [*flat, workspace], operands.sizes(), out.size, 0)
    if target is not out:
        plan.copy(out, target)


def _in_parts(plan: Plan, source: View, axis: int) -> View:
    """A dense copy of complex numbers, whose new `axis` has the real part and the imaginary one."""
    parts = plan.empty((*source.shape[:axis], 2, *source.shape[axis:]), real_dtype(source.dtype))
    fused = Fused(source.shape)
    number = fused.load(source)
    for at, op in enumerate((cast, imag)):
        place = parts.windowed([*whole(source.shape[:axis]), at, *whole(source.shape[axis:])])
        fused.stores.append((fused.apply(op, [number], parts.dtype), place))
    plan.loop(fused)
    return parts


def matmul(plan: Plan, out: View, x: View, y: View) -> None:
    *batch, rows, columns = out.shape
    if not out.dtype.is_complex:
        return _multiply(plan, out, Operands(x, y, len(batch), 1))
    left, right = _in_parts(plan, x, len(batch) + 1), _in_parts(plan, y, len(batch) + 2)
    sums = plan.empty((*batch, rows, 2, 2 * columns), left.dtype)
    _multiply(plan, sums, Operands(left, right, len(batch), 1))
    join_sums(plan, out, sums)


def matmul_and_loop(plan: Plan, out: View, x: View, y: View, fused: Fused) -> bool:
    """Runs `fused` on each entry of `x @ y` as it is finished, in the place of loading `out`."""
    operands = Operands(x, y, len(out.shape) - 2, 1)
    if out.dtype.is_complex or not fused.stores or not known(negate(_is_large(out.dtype, *operands.sizes()))):
        return False
    epilogue = replace(fused, steps=[], loads=[])
    for step in fused.steps:
        if step.kind != "load":
            epilogue.steps.append(step)
        elif (view := fused.loads[step.args[0]]).buffer is out.buffer:
            epilogue.steps.append(LoopStep("product", (), out.dtype))
        else:
            epilogue.load(view)
    contract(plan, operands, epilogue)
    return True


def _padded(plan: Plan, images: View, padding: Padding, geometry: Geometry) -> View:
    if patches.is_unpadded(padding):
        return images
    image, groups, channels, *sizes = shape = patches.padded_shape(images, padding)
    stored = (
        (image, *sizes, groups * channels) if geometry.channels_last else (image, groups * channels, *sizes)
    )
    room = plan.empty(stored, images.dtype)
    plan.fill(room, 0)
    target = replace(patches.grouped(room, geometry), shape=shape)
    order = (0, *range(3, len(shape)), 1, 2) if geometry.channels_last else range(len(shape))
    plan.copy(patches.interior(target, images, padding).transposed(order), images.transposed(order))
    return target


def _apply_filters(plan: Plan, out: View, windows: View, filters: View, channels_last: bool) -> None:
    """The product's columns are what lies side by side in `out`: the positions, or else the channels."""
    positions, taps = range(3, len(out.shape)), range(len(out.shape), len(windows.shape))
    if channels_last:
        out = out.transposed((1, 0, *positions, 2))
        x, y = windows.transposed((1, 0, *positions, 2, *taps)), filters.transposed((0, 2, *positions, 1))
    else:
        out = out.transposed((1, 2, 0, *positions))
        x, y = filters, windows.transposed((1, 2, *taps, 0, *positions))
    _multiply(plan, out, Operands(x, y, 1, 1 + len(taps)))


def convolve(plan: Plan, out: View, x: View, weight: View, *, geometry: Geometry) -> None:
    out, filters = patches.grouped(out, geometry), patches.split(weight, 0, geometry.groups)
    x = _padded(plan, patches.grouped(x, geometry), geometry.padding, geometry)
    windows = patches.patches_of(x, out.shape[3:], filters.shape[3:], geometry.stride, geometry.dilation)
    _apply_filters(plan, out, windows, filters, geometry.channels_last)


def convolve_transposed(
    plan: Plan, out: View, x: View, weight: View, *, geometry: Geometry, shape: Shape
) -> None:
    images, x = patches.grouped(out, geometry), patches.grouped(x, geometry)
    filters = patches.swapped(patches.split(weight, 0, geometry.groups), 1, 2)
    adjoint = patches.Adjoint(images, x, filters, geometry)
    if adjoint.has_gaps:
        plan.fill(out, 0)
    for part in adjoint.convolutions(images, _padded(plan, x, adjoint.margins, geometry), filters):
        _apply_filters(plan, *part, geometry.channels_last)


def correlate(plan: Plan, out: View, x: View, grad: View, *, geometry: Geometry, shape: Shape) -> None:
    out, grad = patches.split(out, 0, geometry.groups), patches.grouped(grad, geometry)
    x = _padded(plan, patches.grouped(x, geometry), geometry.padding, geometry)
    windows = patches.patches_of(x, grad.shape[3:], out.shape[3:], geometry.stride, geometry.dilation)
    positions, taps = range(3, len(x.shape)), range(len(x.shape), len(windows.shape))
    left, right = grad.transposed((1, 2, 0, *positions)), windows.transposed((1, 0, *positions, 2, *taps))
    _multiply(plan, out, Operands(left, right, 1, 1 + len(positions)))
