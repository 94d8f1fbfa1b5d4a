"""The last step of a product of complex matrices, which every device does as one real product of their parts."""

from __future__ import annotations

from ..ops.arithmetic import add, subtract
from ..ops.complex_parts import join
from ..ops.movement import whole
from ..plan.loops import Fused
from ..plan.plan import Plan
from ..plan.views import View


def join_sums(plan: Plan, out: View, sums: View) -> None:
    """`sums[..., i, p, 2 * j + q]` is part `p` of the left row `i` times part `q` of the right column `j`."""
    (*batch, m, n), real = out.shape, sums.dtype
    fused = Fused(out.shape)
    real_real, real_imag, imag_real, imag_imag = (
        fused.load(sums.windowed([*whole((*batch, m)), of_x, (of_y, n, 2)]))
        for of_x in (0, 1)
        for of_y in (0, 1)
    )
    parts = (
        fused.apply(subtract, [real_real, imag_imag], real),
        fused.apply(add, [real_imag, imag_real], real),
    )
    fused.stores.append((fused.apply(join, parts, out.dtype), out))
    plan.loop(fused)
