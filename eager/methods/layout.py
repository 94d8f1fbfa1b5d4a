"""Members that tell where and how a tensor's elements are stored."""

from __future__ import annotations

from typing import Any

from oarlock.runtime.plan.views import dense_strides

from ..core.base import TensorBase
from ..core.mode import has_effects
from ..core.views import shareable
from ..functions.structure.arguments import axis_of


class LayoutMethods(TensorBase):
    type = "dense tensor"  # Paddle's kind of variable, of which there is one here

    @property
    def itemsize(self) -> int:
        """The bytes that one element takes."""
        return self.dtype.itemsize

    @property
    def is_cuda(self) -> bool:
        """Whether the tensor is on a GPU."""
        return self.place.is_gpu_place()

    def get_device(self) -> int:
        """The number of the tensor's GPU, which is -1 on the CPU."""
        return self.place.index if self.is_cuda else -1

    def get_strides(self: Any) -> list[int]:
        """For each axis, how many elements lie between neighbours. A graph knows those of a contiguous tensor only."""
        if self.is_contiguous():
            return list(dense_strides(self._dims))
        return [step // self.itemsize for step in self._memory("asking for the strides of a view").strides]

    strides = property(get_strides)

    def stride(self, dim: int | None = None) -> list[int] | int:
        """`strides`, or the one of the axis `dim`."""
        return self.get_strides() if dim is None else self.get_strides()[axis_of(dim, self.ndim, "stride")]

    @has_effects
    def data_ptr(self: Any) -> int:
        """The address of the first element, on the tensor's device."""
        self._memory("data_ptr()")
        memory = shareable(self)._memory("data_ptr()")
        return int(memory.data.ptr if self.is_cuda else memory.ctypes.data)  # type: ignore[attr-defined]

    @property
    @has_effects
    def inplace_version(self) -> int:
        """A count of the writes into the tensor's memory. A captured call may make several of its writes as one."""
        self._memory("inplace_version")
        return 0 if self._storage is None else self._storage.writes
