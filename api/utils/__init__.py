"""Downloads, nested structures, version checks, optional imports, unique names and DLPack."""

# ruff: noqa: F822
from oarlock.runtime.importing import lazy_names

from . import dlpack, unique_name
from .importing import try_import
from .nests import flatten, map_structure, pack_sequence_as
from .versions import deprecated, require_version

__all__ = [
    "deprecated", "dlpack", "download", "flatten", "map_structure", "pack_sequence_as", "require_version",
    "try_import", "unique_name",
]  # fmt: skip

__getattr__ = lazy_names(__name__, {}, submodules="cpp_extension download")
