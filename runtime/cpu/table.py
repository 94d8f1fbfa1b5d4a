"""The kernels of one graph. Generated code finds them in a table, so its text names no address and can be cached."""

from __future__ import annotations

import weakref

import numpy as np

from ..dtypes import int64
from ..ir.symbolic import Sym
from ..plan.plan import Launch
from ..plan.views import Buffer
from .kernel import CompiledCpuKernel, compile_kernel

_tables: weakref.WeakSet[KernelTable] = weakref.WeakSet()


def kernel_of(launch: Launch) -> CompiledCpuKernel:
    fixed = tuple(None if type(size) is Sym else size for size in launch.sizes)
    return compile_kernel(launch.generator, launch.options, fixed)


class KernelTable:
    """Has an entry for each launch, and keeps the machine code loaded. `buffer` stands for it in a plan."""

    held: list[KernelTable] | None = None  # while kernels are timed, so that no address comes to mean another

    def __init__(self) -> None:
        self.buffer = Buffer(0, int64)
        self.launches: list[Launch] = []
        self.kernels: list[CompiledCpuKernel] = []

    def add(self, launch: Launch) -> int:
        self.launches.append(launch)
        self.kernels.append(kernel_of(launch))
        return len(self.launches) - 1

    def finish(self) -> np.ndarray:
        self.addresses = np.array([kernel.address for kernel in self.kernels], np.int64)
        _tables.add(self)
        if (held := KernelTable.held) is not None:
            held.append(self)
        return self.addresses

    @staticmethod
    def hold_all() -> None:
        KernelTable.held = list(_tables)

    @staticmethod
    def all_launches() -> dict[int, Launch]:
        """Every live launch, by the address of its entry."""
        return {
            table.addresses.ctypes.data + 8 * at: launch
            for table in list(_tables)
            for at, launch in enumerate(table.launches)
        }
