"""What every generated kernel has in common: `i64 kernel(i64* args, i64 begin, i64 end)`.

A kernel does the units of work from `begin` to `end`. Units are independent, so how they are shared between
threads changes no result. `args` holds the sizes that are not fixed in the code, then the buffers' addresses.
A non-zero result is a fault, such as an index out of range.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence

from ..dtypes import DType, bool_, int32, int64
from ..plan.plan import Generator
from . import compiler
from .assembly import Function, Index, Lanes, Pointer
from .support import support
from .target import Target, this_machine


class CpuKernel(Function):
    """A kernel being written. `sizes` are plain integers where they are fixed."""

    def __init__(self, fixed: Sequence[int | None], target: Target) -> None:
        super().__init__()
        self.target, self.converts_float16 = target, target.converts_float16
        self.vector_bytes = target.vector_bytes
        self.begin, self.end = Lanes(self, "%begin", int64), Lanes(self, "%end", int64)
        self.mask: Lanes | None = None  # the live lanes, in the last vector of a sweep
        self._args = Pointer(self, "%args", int64)
        self.may_fault = False
        self.imports: dict[str, int] = {}  # the addresses of the functions that it calls
        self.callees: list[CompiledCpuKernel] = []  # the kernels among those
        self._faulted = self.stack(bool_, 1)
        self._faulted.store(self.constant(False, bool_))
        self.sizes: list[Index] = [self._next_arg() if size is None else size for size in fixed]

    def _next_arg(self) -> Lanes:
        word, self._args = self._args.load(), self._args + 1
        return word

    def buffers(self, *dtypes: DType) -> list[Pointer]:
        """The next buffers of the launch."""
        return [Pointer(self, self.name(f"inttoptr {self._next_arg()} to ptr"), dtype) for dtype in dtypes]

    def take_sizes(self, count: int) -> list[Index]:
        taken, self.sizes = self.sizes[:count], self.sizes[count:]
        return taken

    def fault(self, test: Lanes) -> None:
        """Makes the kernel report a fault if `test` holds in a live lane. The kernel still runs on."""
        live = test & self.mask if self.mask and test.width else test
        self._faulted.store(self._faulted.load() | live.any())
        self.may_fault = True

    def launch(
        self,
        generator: Generator,
        options: tuple[object, ...],
        sizes: Sequence[Index],
        buffers: Sequence[Pointer],
        units: Index,
        work: Index,
    ) -> None:
        """Runs another kernel, which cannot fault and is compiled for any sizes. An idle pool shares its units."""
        callee, name = compile_kernel(generator, options, (None,) * len(sizes)), self.fresh("callee")
        self.callees.append(callee)
        self.imports |= {name: callee.address, "parallel": support().symbols["parallel"]}
        self.declarations[name] = f"declare i64 @{name}(ptr, i64, i64)"
        args = self.stack(int64, len(sizes) + len(buffers))
        for at, word in enumerate([*map(self.index, sizes), *buffers]):
            self.do(f"store {word}, {args + at}")
        self.call("parallel", [f"ptr @{name}", args, self.index(units), self.index(work)], int64)

    def first_lanes(self, count: Index, width: int) -> Lanes:
        clipped = self.index(self.least(count, width)).to(int32)
        return self.lane_numbers(width, int32) < clipped.spread(width)

    def sweep(
        self,
        start: Index,
        stop: Index,
        width: int,
        extent: Index,
        body: Callable[[Index, list[Lanes]], list[Lanes]],
        carried: Sequence[Lanes] = (),
    ) -> list[Lanes]:
        """Calls `body(i, carried)` for each vector from `start`, a multiple of `width`, within `extent`."""
        ragged = type(extent) is not int or extent % width != 0
        if type(extent) is int and extent < width:
            whole = start
        else:
            whole = stop - (stop - start) % width if ragged else stop
        values = list(carried)
        if whole is not start:
            with self.loop(start, whole, width, values) as loop:
                loop.values = body(loop.index, loop.values)
            values = loop.values
        if ragged:
            with self.when(whole < stop, values) as tail:
                self.mask = self.first_lanes(extent % width if type(extent) is int else stop - whole, width)
                tail.values = body(whole, tail.values)
                self.mask = None
            values = tail.values
        return values

    def unravel(self, flat: Index, shape: Sequence[Index]) -> list[Index]:
        """The row-major coordinates of position `flat`."""
        coordinates: list[Index] = []
        for axis in reversed(range(len(shape))):
            if type(shape[axis]) is int and shape[axis] == 1:
                coordinates.append(0)
            elif all(type(size) is int and size == 1 for size in shape[:axis]):
                coordinates.append(flat)
            else:
                coordinates.append(flat % shape[axis])
                flat = flat // shape[axis]
        return coordinates[::-1]

    def finish(self) -> str:
        self.do(f"ret {self._faulted.load().to(int64)}")
        return self.text("i64 @kernel(ptr %args, i64 %begin, i64 %end)")


class CompiledCpuKernel:
    """Machine code, which is unloaded when the last reference to this object goes."""

    def __init__(self, kernel: CpuKernel) -> None:
        self.may_fault, self._callees = kernel.may_fault, kernel.callees
        self._library = compiler.load(kernel.finish(), ["kernel"], kernel.imports)
        self.address: int = self._library["kernel"]


_compiled: weakref.WeakValueDictionary[Hashable, CompiledCpuKernel] = weakref.WeakValueDictionary()


def generate(
    generator: Generator, options: tuple[object, ...], fixed: tuple[int | None, ...], target: Target
) -> CpuKernel:
    kernel = CpuKernel(fixed, target)
    generator(kernel, *options)
    return kernel


def compile_kernel(
    generator: Generator, options: tuple[object, ...], fixed: tuple[int | None, ...]
) -> CompiledCpuKernel:
    """Equal kernels compile once."""
    key = generator, options, fixed
    with compiler.llvm_lock:
        compiled = _compiled.get(key)
        if compiled is None:
            compiled = _compiled[key] = CompiledCpuKernel(generate(generator, options, fixed, this_machine()))
    return compiled
