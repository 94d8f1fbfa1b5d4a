"""A second path to the default programs."""

from oarlock.framework.core import DataType
from oarlock.static import default_main_program, default_startup_program, program_guard

__all__ = ["DataType", "default_main_program", "default_startup_program", "program_guard"]
