"""Graph capture: `to_static`, `save`, `load`, `explain` and `profile`. The modules below this package are internal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import CaptureError, CaptureWarning, ExportError
from .marks import ignore_module, not_to_static
from .options import enable_to_static
from .static_function import StaticFunction, to_static

__all__ = [
    "CaptureError",
    "CaptureWarning",
    "ExportError",
    "StaticFunction",
    "TranslatedLayer",
    "enable_to_static",
    "explain",
    "ignore_module",
    "load",
    "not_to_static",
    "profile",
    "save",
    "to_static",
]

if TYPE_CHECKING:
    from .inspection.explanation import explain
    from .inspection.profiling import profile
    from .saving.translated import TranslatedLayer, load, save
else:
    _HOMES = dict.fromkeys(("TranslatedLayer", "load", "save"), ".saving.translated")
    _HOMES |= {"explain": ".inspection.explanation", "profile": ".inspection.profiling"}

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'oarlock.jit' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)
