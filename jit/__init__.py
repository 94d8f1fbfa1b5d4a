"""Graph capture: `to_static`, `save` and `load`. The modules below this package are internal."""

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
    "ignore_module",
    "load",
    "not_to_static",
    "save",
    "to_static",
]

if TYPE_CHECKING:
    from .saving.translated import TranslatedLayer, load, save
else:

    def __getattr__(name: str) -> Any:
        if name not in ("TranslatedLayer", "load", "save"):
            raise AttributeError(f"module 'oarlock.jit' has no attribute {name!r}")
        from .saving import translated

        return getattr(translated, name)
