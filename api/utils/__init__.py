"""Optional imports, unique names and DLPack."""

from . import dlpack, unique_name
from .importing import try_import

__all__ = ["dlpack", "try_import", "unique_name"]
