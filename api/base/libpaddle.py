"""Paddle's native module, as far as static programs go."""

import sys

from oarlock import pir
from oarlock.framework.core import DataType, VarDesc
from oarlock.jit.static.scope import DenseTensor

__all__ = ["DataType", "DenseTensor", "VarDesc", "pir"]

sys.modules[f"{__name__}.pir"] = pir
