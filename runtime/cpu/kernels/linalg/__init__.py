"""Cholesky and LU factors, linear systems and determinants.

An entry of a factor or a solution starts as the operand's entry. Its products are subtracted one by one, in the order
of elimination, each by a fused multiply-add, and then it is divided by its pivot. The unrolled code for small matrices
and the blocked code for any size both keep that order, so neither the choice between them nor the threads change a bit.

LU makes one exception. Within a panel of `PANEL` columns, a product is rounded before it is subtracted. That leaves
an exact zero in singular matrices such as `[[3, 6], [1, 2]]`, where a fused multiply-add would leave a rounding error.
"""

from ....plan.small_matrices import MOST_ROWS

PANEL = MOST_ROWS
