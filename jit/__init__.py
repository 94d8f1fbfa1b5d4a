"""Graph capture: `to_static`. The modules below this package are internal."""

from .errors import CaptureError, CaptureWarning
from .marks import ignore_module, not_to_static
from .options import enable_to_static
from .static_function import StaticFunction, to_static

__all__ = [
    "CaptureError",
    "CaptureWarning",
    "StaticFunction",
    "enable_to_static",
    "ignore_module",
    "not_to_static",
    "to_static",
]
