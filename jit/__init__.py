"""Graph capture: `to_static`, `save`, `load`, `explain` and `profile`. The modules below this package are internal."""

from typing import TYPE_CHECKING

from oarlock.runtime.importing import lazy_names
from oarlock.runtime.roles import Role

from . import api  # noqa: F401
from .api import set_code_level, set_verbosity
from .errors import CaptureError, CaptureWarning, ExportError
from .marks import ignore_module, not_to_static
from .options import enable_to_static
from .static_function import CapturedCallable, StaticFunction, to_static

__role__ = Role.COMPILER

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
    "set_code_level",
    "set_verbosity",
    "to_static",
]

if TYPE_CHECKING:
    from .formats.translated import TranslatedLayer, load, save
    from .inspection.explanation import explain
    from .inspection.profiling import profile
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "oarlock.jit.inspection.explanation": "explain",
            "oarlock.jit.inspection.profiling": "profile",
            "oarlock.jit.formats.translated": "TranslatedLayer load save",
        },
    )


def _outlined(name: str) -> property:
    find = lazy_names(__name__, {"oarlock.jit.formats.outline": name})
    return property(lambda function: find(name)(function))


# These need the exporter, which itself needs captured functions.
for _name in ("main_program", "outputs"):
    setattr(CapturedCallable, _name, _outlined(_name))
