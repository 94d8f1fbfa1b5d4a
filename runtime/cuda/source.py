"""Writes CUDA C, one operation to a statement, with the meaning that `cpu.assembly` gives the same calls.

Integers wrap around, so their arithmetic is done unsigned. Floats round after every operation as long as the
code is compiled without contraction.
"""

from __future__ import annotations

import contextlib
import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, final

import numpy as np

from ..cpu.halves import round_to_odd
from ..dtypes import DType, bool_, computed, float32, float64, int16, int32, int64, real_dtype, uint8
from ..plan.complex_formulas import Pair
from ..plan.registers import Loop
from .machine import THREADS

_TYPES = {
    "bool": "bool",
    "uint8": "unsigned char",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "i64",
    "float16": "unsigned short",
    "bfloat16": "unsigned short",
    "float32": "float",
    "float64": "double",
}
_REINTERPRET = {
    (float32, int32): "(int)__float_as_uint({})",
    (int32, float32): "__uint_as_float((unsigned){})",
    (float64, int64): "__double_as_longlong({})",
    (int64, float64): "__longlong_as_double({})",
}
_FUNCTIONS = {"roundeven": "rint"}


def type_name(dtype: DType) -> str:
    return _TYPES[dtype.label]


class Word(NamedTuple):
    """A size that the kernel takes at run time, as its argument of this number."""

    number: int


@final
class Scalar:
    """One element, with the operators of `cpu.assembly.Lanes`."""

    __slots__ = ("kernel", "name", "dtype")

    def __init__(self, kernel: CudaKernel, name: str, dtype: DType) -> None:
        self.kernel, self.name, self.dtype = kernel, name, dtype

    def __str__(self) -> str:
        return self.name

    def like(self, other: Scalar | float) -> Scalar:
        return other if isinstance(other, Scalar) else self.kernel.constant(other, self.dtype)

    def _plain(self, sign: str, other: Scalar | float) -> Scalar:
        return self.kernel.value(f"{self} {sign} {self.like(other)}", self.dtype)

    def _wrapping(self, sign: str, other: Scalar | float) -> Scalar:
        if not self.dtype.is_integer:
            return self._plain(sign, other)
        neutral = 1 if sign == "*" else 0
        if type(other) is int and other == neutral:
            return self
        unsigned = "u64" if self.dtype is int64 else "unsigned"
        return self.kernel.value(f"({unsigned}){self} {sign} ({unsigned}){self.like(other)}", self.dtype)

    def _compare(self, sign: str, other: Scalar | float) -> Scalar:
        return self.kernel.value(f"{self} {sign} {self.like(other)}", bool_)

    def __add__(self, other: Scalar | float) -> Scalar:
        return self._wrapping("+", other)

    def __sub__(self, other: Scalar | float) -> Scalar:
        return self._wrapping("-", other)

    def __rsub__(self, other: float) -> Scalar:
        return self.like(other) - self

    def __mul__(self, other: Scalar | float) -> Scalar:
        return self._wrapping("*", other)

    def __truediv__(self, other: Scalar | float) -> Scalar:
        return self._plain("/", other)

    def __rtruediv__(self, other: float) -> Scalar:
        return self.like(other) / self

    def __floordiv__(self, other: Scalar | float) -> Scalar:
        """Rounds towards zero."""
        return self._plain("/", other)

    def __rfloordiv__(self, other: float) -> Scalar:
        return self.like(other) // self

    def __mod__(self, other: Scalar | float) -> Scalar:
        """Takes the sign of the dividend."""
        return self._plain("%", other)

    def __and__(self, other: Scalar | float) -> Scalar:
        return self._plain("&", other)

    def __or__(self, other: Scalar | float) -> Scalar:
        return self._plain("|", other)

    def __xor__(self, other: Scalar | float) -> Scalar:
        return self._plain("^", other)

    def __lshift__(self, other: Scalar | float) -> Scalar:
        return self._wrapping("<<", other)

    def __rshift__(self, other: Scalar | float) -> Scalar:
        return self._plain(">>", other)

    def __invert__(self) -> Scalar:
        return self ^ -1

    def __neg__(self) -> Scalar:
        return self.kernel.value(f"-{self}", self.dtype) if self.dtype.is_floating_point else 0 - self

    def __lt__(self, other: Scalar | float) -> Scalar:
        return self._compare("<", other)

    def __le__(self, other: Scalar | float) -> Scalar:
        return self._compare("<=", other)

    def __gt__(self, other: Scalar | float) -> Scalar:
        return self._compare(">", other)

    def __ge__(self, other: Scalar | float) -> Scalar:
        return self._compare(">=", other)

    def __radd__(self, other: float) -> Scalar:
        return self + other

    def __rmul__(self, other: float) -> Scalar:
        return self * other

    def equals(self, other: Scalar | float) -> Scalar:
        return self._compare("==", other)

    def differs(self, other: Scalar | float) -> Scalar:
        return self._compare("!=", other)

    def shift_unsigned(self, count: Scalar | float) -> Scalar:
        mask = (1 << 8 * self.dtype.itemsize) - 1
        return self.kernel.value(f"((u64){self} & {mask}ULL) >> {self.like(count)}", self.dtype)

    def bits_as(self, dtype: DType) -> Scalar:
        return self.kernel.value(_REINTERPRET[self.dtype, dtype].format(self), dtype)

    def to(self, dtype: DType) -> Scalar:
        """Converts as `Lanes.to` does. For a half, the result is a float32 that has been rounded to it."""
        if dtype.is_half:
            # For any other dtype, rounding to float32 could make a tie.
            fits = self.dtype is float32 or self.dtype.itemsize < 4
            single = self.to(float32) if fits else round_to_odd(self.kernel, self.to(float64))
            return self.kernel.value(f"from_{dtype.label}(to_{dtype.label}({single}))", float32)
        if dtype is self.dtype:
            return self
        if dtype is bool_:
            return self.differs(0)
        saturates = self.dtype.is_floating_point and dtype.is_integer
        return self.kernel.value(f"saturated((double){self})" if saturates else self.name, dtype)

    def as_element(self, dtype: DType) -> Scalar:
        """The element whose bytes are the first of this int64."""
        if dtype.is_half:
            return self.kernel.value(f"from_{dtype.label}((unsigned short){self.to(int16)})", float32)
        if dtype.is_floating_point:
            return self.to(int32 if dtype is float32 else int64).bits_as(dtype)
        return self.to(dtype)

    def any(self) -> Scalar:
        return self


Index = Scalar | int  # an int64 in a register, or one that is fixed in the code


class KernelArray:
    """An array of elements, in global or in shared memory. One of complex numbers is indexed by their parts."""

    def __init__(self, kernel: CudaKernel, name: str, dtype: DType) -> None:
        self.kernel, self.name, self.dtype = kernel, name, real_dtype(dtype)
        self.is_complex, self.is_written = dtype.is_complex, False

    def load(self, at: Index) -> Scalar | Pair[Scalar]:
        """An element of any dtype."""
        return Pair(self[2 * at], self[2 * at + 1]) if self.is_complex else self[at]

    def store(self, at: Index, value: Scalar | Pair[Scalar]) -> None:
        if isinstance(value, Pair):
            self[2 * at], self[2 * at + 1] = value.real, value.imag
        else:
            self[at] = value

    def __getitem__(self, at: Index) -> Scalar:
        text = f"load({self.name} + {self.kernel.index(at)})"
        widened = f"from_{self.dtype.label}({text})" if self.dtype.is_half else text
        return self.kernel.value(widened, computed(self.dtype))

    def __setitem__(self, at: Index, value: Scalar) -> None:
        value, self.is_written = value if value.dtype is computed(self.dtype) else value.to(self.dtype), True
        text = f"to_{self.dtype.label}({value})" if self.dtype.is_half else value
        self.kernel.do(f"{self.name}[{self.kernel.index(at)}] = {text};")


class CudaKernel:
    """A kernel being written, and the `b` that an op's formula receives. A thread does one `unit` of work.

    Its one parameter is a structure of 8-byte words: the address of the run's header, that of the word to set on a
    fault, the buffers' addresses, and the sizes that are not fixed in the code. `fixed[0]` is the number of units.
    The header holds what changes from run to run: numbers, and the addresses that indirect ones stand for.
    """

    def __init__(self, fixed: Sequence[int | Word]) -> None:
        self._lines: list[str] = []
        self._buffers: list[KernelArray] = []
        self._shared: dict[str, KernelArray] = {}
        self._words = len({size for size in fixed if type(size) is Word})
        self._count = 0
        self.may_fault = False
        self.least_resident = 1  # blocks on a multiprocessor, which limits a thread's registers
        self.unrolling = 1  # of the counted loops from here on
        self.units, *self.sizes = [
            Scalar(self, f"a.n[{size.number}]", int64) if isinstance(size, Word) else size for size in fixed
        ]
        self.block, self.thread = self.value("blockIdx.x", int64), self.value("threadIdx.x", int64)
        self.unit = self.block * THREADS + self.thread

    @property
    def writes(self) -> list[bool]:
        """For each buffer."""
        return [buffer.is_written for buffer in self._buffers]

    def finish(self) -> tuple[str, str]:
        """The kernel's name, which only equal kernels share, and its definition."""
        members, lines = ["i64* header;", "i64* fault;"], list(self._shared)
        for buffer in self._buffers:
            kind = type_name(buffer.dtype) if buffer.is_written else f"const {type_name(buffer.dtype)}"
            members.append(f"{kind}* {buffer.name};")
            lines.append(f"{kind}* {buffer.name} = located(a.header, a.{buffer.name});")
        if self._words:
            members.append(f"i64 n[{self._words}];")
        fields, body = " ".join(members), "\n".join([*lines, *self._lines])
        name = "k" + hashlib.sha256((fields + body).encode()).hexdigest()[:20]
        bounds = f"__launch_bounds__({THREADS}, {self.least_resident})"
        head = f'extern "C" __global__ void {bounds} {name}({name}_args a)'
        return name, f"struct {name}_args {{ {fields} }};\n{head} {{\n{body}\n}}\n"

    def buffers(self, *dtypes: DType) -> list[KernelArray]:
        """The next buffers of the launch."""
        found = [KernelArray(self, f"p{at}", dtype) for at, dtype in enumerate(dtypes, len(self._buffers))]
        self._buffers += found
        return found

    def take_sizes(self, count: int) -> list[Index]:
        taken, self.sizes = self.sizes[:count], self.sizes[count:]
        return taken

    def shared(self, dtype: DType, size: int = THREADS) -> KernelArray:
        """The block's one array of this dtype."""
        memory = KernelArray(self, f"shared_{dtype.label}", dtype)
        return self._shared.setdefault(f"__shared__ {type_name(dtype)} {memory.name}[{size}];", memory)

    def header(self) -> KernelArray:
        return KernelArray(self, "(const i64*)a.header", int64)

    def fault(self, test: Scalar) -> None:
        """Makes the run report a fault if `test` holds. The kernel still runs on."""
        self.may_fault = True
        self.do(f"if ({test}) *located(a.header, a.fault) = 1;")

    def skip_surplus_threads(self) -> None:
        """The last block may have more threads than there are units. Not for a kernel with a barrier."""
        self.do(f"if ({self.unit} >= {self.index(self.units)}) return;")

    def leave_loop_if(self, test: Scalar) -> None:
        """What the loop carries stays as it was when this turn began."""
        self.do(f"if ({test}) break;")

    def barrier(self) -> None:
        self.do("__syncthreads();")

    def unravel(self, flat: Scalar, shape: Sequence[Index]) -> list[Scalar]:
        """The row-major coordinates of position `flat`, which lies within `shape`."""
        coordinates, bounds = [], [self.units] if flat is self.unit else shape
        fixed = [size for size in bounds if type(size) is int]
        is_narrow = len(fixed) == len(bounds) and math.prod(fixed) < 1 << 32
        for size in reversed(shape[1:]):
            divisor = max(size, 1) if type(size) is int else size  # with a size of 0, no thread gets here
            if is_narrow and type(size) is int:
                rest = self.value(f"(unsigned){flat} / (unsigned){divisor}", int64)
            else:
                rest = self.value(f"quotient({flat}, {self.index(divisor)})", int64)
            coordinates.append(flat - rest * size)
            flat = rest
        return [flat, *reversed(coordinates)] if shape else []

    def do(self, statement: str) -> None:
        self._lines.append(statement)

    def value(self, expression: str, dtype: DType, qualifier: str = "const ") -> Scalar:
        self._count += 1
        kind = type_name(dtype)
        self.do(f"{qualifier}{kind} v{self._count} = ({kind})({expression});")
        return Scalar(self, f"v{self._count}", dtype)

    def function(self, dtypes: Sequence[DType], body: Callable[..., Index | None]) -> str:
        """The name of a closure for a template to call. `body` writes it, and gives its result, if it has one."""
        self._count += 1
        name = f"function{self._count}"
        parameters = [Scalar(self, f"{name}_{at}", dtype) for at, dtype in enumerate(dtypes)]
        self.do(f"auto {name} = [&]({', '.join(f'{type_name(p.dtype)} {p}' for p in parameters)}) {{")
        result = body(*parameters)
        self.do("};" if result is None else f"return {self.index(result)}; }};")
        return name

    def constant(self, number: float, dtype: DType) -> Scalar:
        if dtype.is_floating_point:  # by its bits, which serve for infinities and NaN too
            integer = int32 if dtype is float32 else int64
            with np.errstate(over="ignore"):
                bits = int(dtype.numpy.type(number).view(integer.numpy))
            text = _REINTERPRET[integer, dtype].format(self.constant(bits, integer))
        elif dtype is bool_:
            text = "true" if number else "false"
        else:
            width = 8 * dtype.itemsize
            word = int(number) % (1 << width)
            is_negative = dtype is not uint8 and word >> (width - 1)
            literal = f"(-{(1 << width) - word - 1}LL - 1)" if is_negative else f"{word}LL"
            text = literal if dtype is int64 else f"(({type_name(dtype)}){literal})"
        return Scalar(self, text, dtype)

    def index(self, number: Index) -> Scalar:
        return number if isinstance(number, Scalar) else self.constant(number, int64)

    def intrinsic(self, name: str, *args: Scalar | float) -> Scalar:
        """An exactly rounded function of floats, or `smin` or `smax` of integers, by its name in LLVM."""
        model = next(arg for arg in args if isinstance(arg, Scalar))
        values = [model.like(arg) for arg in args]
        if name in ("smin", "smax"):
            return self.select(values[0] < values[1], *(values if name == "smin" else values[::-1]))
        function = _FUNCTIONS.get(name, name)
        if model.dtype is float32:
            function += "f"
        return self.value(f"{function}({', '.join(map(str, values))})", model.dtype)

    def fma(self, a: Scalar, b: Scalar | float, c: Scalar | float) -> Scalar:
        return a * b + c if a.dtype.is_integer else self.intrinsic("fma", a, b, c)

    def select(self, test: Scalar, a: Scalar | float, b: Scalar | float) -> Scalar:
        model = next((side for side in (a, b) if isinstance(side, Scalar)), self.index(0))
        return self.value(f"{test} ? {model.like(a)} : {model.like(b)}", model.dtype)

    def least(self, a: Index, b: Index) -> Index:
        return min(a, b) if type(a) is int and type(b) is int else self.intrinsic("smin", a, b)

    def libm(self, name: str, *args: Scalar) -> Scalar:
        """CUDA's float64 function `name`, rounded to the operands' dtype."""
        wide = ", ".join(str(arg.to(float64)) for arg in args)
        return self.value(f"{name}({wide})", float64).to(args[0].dtype)

    @contextlib.contextmanager
    def _scope(self, opening: str, index: Index, carried: Sequence[Scalar]) -> Iterator[Loop[Scalar]]:
        variables = [self.value(value.name, value.dtype, "") for value in carried]
        self.do(opening + " {")
        state = Loop(index, [self.value(variable.name, variable.dtype) for variable in variables])
        yield state
        for variable, value in zip(variables, state.values, strict=True):
            self.do(f"{variable} = {value};")
        self.do("}")
        state.values = variables

    def when(
        self, test: Scalar, carried: Sequence[Scalar] = ()
    ) -> contextlib.AbstractContextManager[Loop[Scalar]]:
        return self._scope(f"if ({test})", 0, carried)

    def loop(
        self, start: Index, stop: Index, step: Index = 1, carried: Sequence[Scalar] = ()
    ) -> contextlib.AbstractContextManager[Loop[Scalar]]:
        self._count += 1
        i, first, end, stride = f"turn{self._count}", self.index(start), self.index(stop), self.index(step)
        opening = f"for (i64 {i} = {first}; {i} < {end}; {i} += {stride})"
        if self.unrolling > 1:  # so that several loads are under way at once
            opening = f"#pragma unroll {self.unrolling}\n{opening}"
        return self._scope(opening, Scalar(self, i, int64), carried)
