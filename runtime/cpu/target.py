"""The processor that code is generated for.

It changes the speed of a kernel and not its result, except for the matrix products of `multiplies_bfloat16`.
"""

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

    @functools.cached_property
    def has_cheap_masks(self) -> bool:
        """Without registers of their own, masks crowd out the vectors, and a masked store takes tens of cycles."""
        return self.has("avx512f")

    @functools.cached_property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.has("neon")

    @functools.cached_property
    def multiplies_bfloat16(self) -> bool:
        """Whether it has a dot product of pairs of bfloat16. LLVM drops that with any feature that it builds on."""
        return all(map(self.has, ("avx512bf16", "avx512bw", "avx512f", "avx512vl", "f16c", "fma")))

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
