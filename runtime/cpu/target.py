"""The processor that code is generated for. It changes the speed of a kernel and never its result."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass

from ..dtypes import DType


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @functools.cached_property
    def vector_bytes(self) -> int:
        if self.has("avx512f"):
            return 64
        return 32 if self.has("avx") else 16

    @functools.cached_property
    def registers(self) -> int:
        return 32 if self.has("avx512f") or not self.triple.startswith("x86") else 16

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)


@functools.cache
def this_machine() -> Target:
    """The processor that this process runs on, less the features that `OARLOCK_DISABLE_CPU_FEATURES` names."""
    import llvmlite.binding as llvm

    banned = tuple(filter(None, os.environ.get("OARLOCK_DISABLE_CPU_FEATURES", "").split(",")))
    found = sorted(llvm.get_host_cpu_features().items())
    features = ",".join(("+" if on and not name.startswith(banned) else "-") + name for name, on in found)
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
