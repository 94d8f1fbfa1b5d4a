"""An answer for each op that shares no code with what eager mode runs.

Floats are computed in extended precision and integers in Python's, for which NumPy has separate loops. So
an op's own `kernel` will do where it is elementwise, or where eager mode runs native code. Any other op needs
an entry in one of these modules.
"""

from functools import partial

import numpy as np

from . import elementwise, matrices, networks, structure
from .precision import wide, widely

__all__ = ["FACTORISATIONS", "reference_for", "wide"]

FACTORISATIONS = matrices.FACTORISATIONS
REFERENCES = elementwise.REFERENCES | structure.REFERENCES | matrices.REFERENCES | networks.REFERENCES


def reference_for(op):
    """A function of the operands as arrays, and of the attributes; None if the op lacks one."""
    if op.name in REFERENCES:
        return REFERENCES[op.name]
    if op.kernel and (op.emit or not op.exact) and op.name not in FACTORISATIONS:
        return widely(partial(op.kernel, np))
    return None
