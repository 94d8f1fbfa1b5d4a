"""Writes LLVM IR as text, which is many times faster than building it from objects.

No instruction carries a fast-math flag, so LLVM keeps every rounding exactly as it is written here.
"""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import final

from ..dtypes import DType, bfloat16, bool_, computed, float16, float32, float64, int8, int16, int64, uint8
from ..plan.registers import Loop
from . import halves

_ELEMENTS = {"bool": "i1", "float16": "half", "bfloat16": "bfloat", "float32": "float", "float64": "double"}
_ELEMENTS |= {"complex64": "[2 x float]", "complex128": "[2 x double]"}  # only ever pointed to
_MOST_SHUFFLED_STRIDE = 4
_FLOAT_OPS = {"add": "fadd", "sub": "fsub", "mul": "fmul"}
_FLOAT_TESTS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}


def type_text(dtype: DType, width: int = 0) -> str:
    element = _ELEMENTS.get(dtype.label) or f"i{8 * dtype.itemsize}"
    return f"<{width} x {element}>" if width else element


def _suffix(dtype: DType, width: int) -> str:
    element = f"f{8 * dtype.itemsize}" if dtype.is_floating_point else type_text(dtype)
    return f"v{width}{element}" if width else element


def _is_signed(dtype: DType) -> bool:
    return dtype.is_integer and dtype is not uint8


@final
class Lanes:
    """A register: one element if `width` is 0, else a vector. Operators emit code; integers wrap around.

    A half is held as a float32. `narrow` is then its own dtype and its bits, so that it is not rounded again.
    """

    __slots__ = ("function", "name", "dtype", "width", "narrow")

    def __init__(self, function: Function, name: str, dtype: DType, width: int = 0) -> None:
        self.function, self.name, self.dtype, self.width = function, name, dtype, width
        self.narrow: tuple[DType, Lanes] | None = None

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Lanes | float) -> Lanes:
        """`other`, with a Python number made a constant of this type."""
        return other if isinstance(other, Lanes) else self.function.constant(other, self.dtype, self.width)

    def binary(self, instruction: str, other: Lanes | float) -> Lanes:
        if self.dtype.is_floating_point:
            instruction = _FLOAT_OPS.get(instruction, instruction)
        elif type(other) is int and (instruction, other) in (("add", 0), ("sub", 0), ("mul", 1), ("sdiv", 1)):
            return self
        return self.function.value(f"{instruction} {self}, {self.like(other).name}", self.dtype, self.width)

    def compare(self, test: str, other: Lanes | float) -> Lanes:
        if self.dtype.is_floating_point:
            test = f"fcmp {_FLOAT_TESTS[test]}"
        else:
            if test in ("lt", "le"):
                test = ("s" if _is_signed(self.dtype) else "u") + test
            test = f"icmp {test}"
        return self.function.value(f"{test} {self}, {self.like(other).name}", bool_, self.width)

    def __add__(self, other: Lanes | float) -> Lanes:
        return self.binary("add", other)

    def __sub__(self, other: Lanes | float) -> Lanes:
        return self.binary("sub", other)

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __mul__(self, other: Lanes | float) -> Lanes:
        return self.binary("mul", other)

    def __truediv__(self, other: Lanes | float) -> Lanes:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self

    def __floordiv__(self, other: Lanes | float) -> Lanes:
        """Rounds towards zero, so it is Python's `//` only for indices and sizes."""
        return self.binary("udiv" if self.dtype is uint8 else "sdiv", other)

    def __rfloordiv__(self, other: float) -> Lanes:
        return self.like(other) // self

    def __mod__(self, other: Lanes | float) -> Lanes:
        """C's remainder, which takes the sign of the dividend."""
        if self.dtype.is_floating_point:
            return self.binary("frem", other)
        return self.binary("urem" if self.dtype is uint8 else "srem", other)

    def __rmod__(self, other: float) -> Lanes:
        return self.like(other) % self

    def __and__(self, other: Lanes | float) -> Lanes:
        return self.binary("and", other)

    def __or__(self, other: Lanes | float) -> Lanes:
        return self.binary("or", other)

    def __xor__(self, other: Lanes | float) -> Lanes:
        return self.binary("xor", other)

    def __lshift__(self, other: Lanes | float) -> Lanes:
        return self.binary("shl", other)

    def __rshift__(self, other: Lanes | float) -> Lanes:
        return self.binary("ashr" if _is_signed(self.dtype) else "lshr", other)

    def __invert__(self) -> Lanes:
        return self ^ -1

    def __neg__(self) -> Lanes:
        if self.dtype.is_floating_point:
            return self.function.value(f"fneg {self}", self.dtype, self.width)
        return 0 - self

    def __lt__(self, other: Lanes | float) -> Lanes:
        return self.compare("lt", other)

    def __le__(self, other: Lanes | float) -> Lanes:
        return self.compare("le", other)

    def __gt__(self, other: Lanes | float) -> Lanes:
        return self.like(other) < self

    def __ge__(self, other: Lanes | float) -> Lanes:
        return self.like(other) <= self

    def __radd__(self, other: float) -> Lanes:
        return self + other

    def __rmul__(self, other: float) -> Lanes:
        return self * other

    def equals(self, other: Lanes | float) -> Lanes:
        return self.compare("eq", other)

    def differs(self, other: Lanes | float) -> Lanes:
        """True also where either is NaN."""
        return self.compare("ne", other)

    def is_below(self, limit: Lanes | int) -> Lanes:
        """Whether this integer is from 0 up to `limit`, which is not negative."""
        return self.function.value(f"icmp ult {self}, {self.like(limit).name}", bool_, self.width)

    def shift_unsigned(self, count: Lanes | int) -> Lanes:
        return self.binary("lshr", count)

    def bits_as(self, dtype: DType) -> Lanes:
        return self.function.value(f"bitcast {self} to {type_text(dtype, self.width)}", dtype, self.width)

    def to(self, dtype: DType) -> Lanes:
        """Converts. A float becomes an integer by saturating at int64 (NaN gives 0) and then wrapping.

        For a half, the result is a float32 that has been rounded to it.
        """
        source, f = self.dtype, self.function
        if source is dtype or (self.narrow and self.narrow[0] is dtype):
            return self
        if dtype.is_half:
            return self._rounded(dtype)
        if dtype is bool_:
            return self.differs(0)
        if source.is_floating_point and dtype.is_integer:
            name = f"llvm.fptosi.sat.{_suffix(int64, self.width)}.{_suffix(source, self.width)}"
            return f.call(name, [self], int64, self.width).to(dtype)
        if source.is_floating_point:
            how = "fpext" if dtype is float64 else "fptrunc"
        elif dtype.is_floating_point:
            how = "sitofp" if _is_signed(source) else "uitofp"
        elif source is bool_ or source.itemsize < dtype.itemsize:
            how = "sext" if _is_signed(source) else "zext"
        else:
            how = "bitcast" if source.itemsize == dtype.itemsize else "trunc"
        return f.value(f"{how} {self} to {type_text(dtype, self.width)}", dtype, self.width)

    def _rounded(self, half: DType) -> Lanes:
        f = self.function
        fits = self.dtype is float32 or self.dtype.itemsize < 4  # else rounding to float32 could make a tie
        single = self.to(float32) if fits else halves.round_to_odd(f, self.to(float64))
        if half is bfloat16:
            rounded = halves.round_to_bfloat16(f, single)
            rounded.narrow = half, halves.bfloat16_bits(rounded)
            return rounded
        if not f.converts_float16:
            return halves.float16_bits(f, single).widened(half)
        narrow = f.value(f"fptrunc {single} to {type_text(half, self.width)}", half, self.width)
        return narrow.bits_as(int16).widened(half)

    def widened(self, half: DType) -> Lanes:
        """The halves whose bits these int16 are."""
        f = self.function
        if half is bfloat16:
            wide = halves.from_bfloat16(self)
        elif f.converts_float16:
            wide = f.value(
                f"fpext {self.bits_as(float16)} to {type_text(float32, self.width)}", float32, self.width
            )
        else:
            wide = halves.from_float16(f, self)
        wide.narrow = half, self
        return wide

    def half_bits(self, half: DType) -> Lanes:
        """The int16 that hold this value, rounded to `half`."""
        narrow = self.to(half).narrow
        assert narrow is not None
        return narrow[1]

    def spread(self, width: int) -> Lanes:
        """This one element in every lane."""
        vector = type_text(self.dtype, width)
        first = self.function.value(f"insertelement {vector} poison, {self}, i32 0", self.dtype, width)
        return first.shuffle([0] * width)

    def shuffle(self, picks: Sequence[int], other: Lanes | None = None) -> Lanes:
        """The given lanes of this vector followed by `other`."""
        order = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        text = f"shufflevector {self}, {other or f'{self.type} poison'}, {order}"
        return self.function.value(text, self.dtype, len(picks))

    def lane(self, index: Index) -> Lanes:
        return self.function.value(f"extractelement {self}, {self.function.index(index)}", self.dtype)

    def any(self) -> Lanes:
        if not self.width:
            return self
        return self.function.call(f"llvm.vector.reduce.or.{_suffix(bool_, self.width)}", [self], bool_)


Index = Lanes | int  # an int64 in a register, or one that is fixed in the code


class Pointer:
    """An address of elements. A bool is one byte in memory. A half is widened by a load, and rounded by a store."""

    def __init__(self, function: Function, name: str, dtype: DType) -> None:
        self.function, self.name, self.dtype = function, name, dtype
        self.stored = int8 if dtype is bool_ else int16 if dtype.is_half else dtype

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, offset: Index) -> Pointer:
        if type(offset) is int and not offset:
            return self
        f = self.function
        return Pointer(
            f, f.name(f"getelementptr {type_text(self.stored)}, {self}, {f.index(offset)}"), self.dtype
        )

    def of(self, dtype: DType) -> Pointer:
        """The same address, of other elements."""
        return Pointer(self.function, self.name, dtype)

    def where(self, test: Lanes, other: Pointer) -> Pointer:
        """This address if `test` holds, or else `other`."""
        return Pointer(self.function, self.function.name(f"select {test}, {self}, {other}"), self.dtype)

    def _scattered(self, stride: Index, width: int) -> str:
        f = self.function
        offsets = f.lane_numbers(width) * f.index(stride).spread(width)
        return f"<{width} x ptr> {f.name(f'getelementptr {type_text(self.stored)}, {self}, {offsets}')}"

    def load(self, width: int = 0, mask: Lanes | None = None, stride: Index = 1) -> Lanes:
        """`width` elements, `stride` apart. Lanes that `mask` switches off touch no memory and are 0."""
        f, stored = self.function, self.stored
        if self.dtype.is_half:
            return self.of(stored).load(width, mask, stride).widened(self.dtype)
        if width and type(stride) is int and stride == 0:
            return self.load().spread(width)
        if width >= 8 and mask is None and type(stride) is int and 1 < stride <= _MOST_SHUFFLED_STRIDE:
            return self._load_spaced(width, stride)
        dense, kind = type(stride) is int and stride == 1, _suffix(stored, width)
        if dense and mask is not None and width % 2 == 0 and width * stored.itemsize > f.vector_bytes:
            # Where LLVM itself splits such a load, it may read all of a half whose lanes are off.
            half = width // 2
            low, high = ((self + at).load(half, mask.shuffle(range(at, at + half))) for at in (0, half))
            return low.shuffle(range(width), high)
        if dense and mask is None:
            loaded = f.value(
                f"load {type_text(stored, width)}, {self}, align {stored.itemsize}", stored, width
            )
        else:
            name = f"llvm.masked.load.{kind}.p0" if dense else f"llvm.masked.gather.{kind}.v{width}p0"
            address = str(self) if dense else self._scattered(stride, width)
            rest = [mask or f.constant(True, bool_, width), f.constant(0, stored, width)]
            loaded = f.call(name, [address, f"i32 {stored.itemsize}", *rest], stored, width)
        return loaded.to(self.dtype)

    def _load_spaced(self, width: int, stride: int) -> Lanes:
        """Picks from whole vectors, which is quicker than a gather. None reaches past the last element."""
        places, picked = [lane * stride for lane in range(width)], self.load(width)
        for number in range(stride):
            start = min(number * width, places[-1] + 1 - width)
            picks = [
                width + at - start if 0 <= at - start < width else lane for lane, at in enumerate(places)
            ]
            picked = picked.shuffle(picks, (self + start).load(width))
        return picked

    def load_unaligned(self, dtype: DType) -> Lanes:
        """One number of a wider dtype, which begins at this element."""
        return self.function.value(f"load {type_text(dtype)}, {self}, align {self.stored.itemsize}", dtype)

    def gather(self, offsets: Lanes, mask: Lanes) -> Lanes:
        """The element at each lane's offset. Lanes that `mask` switches off touch no memory and are 0."""
        f, stored, width = self.function, self.stored, offsets.width
        if self.dtype.is_half:
            return self.of(stored).gather(offsets, mask).widened(self.dtype)
        addresses = f"<{width} x ptr> {f.name(f'getelementptr {type_text(stored)}, {self}, {offsets}')}"
        args = addresses, f"i32 {stored.itemsize}", mask, f.constant(0, stored, width)
        return f.call(f"llvm.masked.gather.{_suffix(stored, width)}.v{width}p0", args, stored, width).to(
            self.dtype
        )

    def prefetch(self, is_urgent: bool = True) -> None:
        """Asks for this cache line, in the nearest cache or else the second. Any address will do."""
        self.function.invoke("llvm.prefetch.p0", [self, "i32 0", f"i32 {2 + is_urgent}", "i32 1"])

    def store(self, value: Lanes, mask: Lanes | None = None, stride: Index = 1) -> None:
        f, width = self.function, value.width
        value = value.half_bits(self.dtype) if self.dtype.is_half else value.to(self.stored)
        dense, kind = type(stride) is int and stride == 1, _suffix(self.stored, width)
        if dense and mask is None:
            f.do(f"store {value}, {self}, align {self.stored.itemsize}")
            return
        if mask is not None and self.stored.is_integer and self.stored is not int64:
            # Where LLVM sees that just one lane is live, it stores that lane as wide as it was before a `trunc`.
            mask = mask & f.hidden_true().spread(width)
        name = f"llvm.masked.store.{kind}.p0" if dense else f"llvm.masked.scatter.{kind}.v{width}p0"
        address = str(self) if dense else self._scattered(stride, width)
        f.invoke(
            name, [value, address, f"i32 {self.stored.itemsize}", mask or f.constant(True, bool_, width)]
        )


class Function:
    """The body of one LLVM function. It is also the `b` that an op's per-element formula receives."""

    converts_float16 = False  # whether the processor is known to have instructions for that
    vector_bytes = 16  # in a register, as far as is known

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.allocas: list[str] = []
        self.declarations: dict[str, str] = {}
        self.block = "entry"
        self._count = 0

    def text(self, signature: str) -> str:
        body = "\n".join(["entry:", *self.allocas, *self.lines])
        attributes = 'nounwind "no-trapping-math"="true" "min-legal-vector-width"="512"'
        return "\n".join([*self.declarations.values(), f"define {signature} {attributes} {{\n{body}\n}}\n"])

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def name(self, instruction: str) -> str:
        name = self.fresh()
        self.lines.append(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: DType, width: int = 0) -> Lanes:
        return Lanes(self, self.name(instruction), dtype, width)

    def constant(self, number: float, dtype: DType, width: int = 0) -> Lanes:
        if dtype.is_floating_point:
            text = "0x" + struct.pack(">d", float(dtype.numpy.type(number))).hex()
            dtype = computed(dtype)
        elif dtype is bool_:
            text = "true" if number else "false"
        else:
            half = 1 << (8 * dtype.itemsize - 1)
            text = str((int(number) + half) % (2 * half) - half)
        return Lanes(self, f"splat ({type_text(dtype)} {text})" if width else text, dtype, width)

    def index(self, number: Index) -> Lanes:
        return number if isinstance(number, Lanes) else Lanes(self, str(number), int64)

    def lane_numbers(self, width: int, dtype: DType = int64) -> Lanes:
        return Lanes(self, f"<{', '.join(f'{type_text(dtype)} {i}' for i in range(width))}>", dtype, width)

    def stack(self, dtype: DType, count: int) -> Pointer:
        pointer = Pointer(self, self.fresh(), dtype)
        self.allocas.append(f"{pointer.name} = alloca [{count} x {type_text(pointer.stored)}], align 64")
        return pointer

    def hidden_true(self) -> Lanes:
        """True, in a way that LLVM cannot fold."""
        place = self.stack(int8, 1)
        place.store(self.constant(1, int8))
        return self.value(f"load volatile i8, {place}", int8).to(bool_)

    def invoke(self, name: str, args: Sequence[Lanes | Pointer | str], returns: str = "void") -> str:
        """Calls, and declares, an external function. Each argument prints as its type and its value."""
        texts = [str(arg) for arg in args]
        if name not in self.declarations:
            types = [text[: text.index(">") + 1] if text[0] == "<" else text.split()[0] for text in texts]
            self.declarations[name] = f"declare {returns} @{name}({', '.join(types)})"
        call = f"call {returns} @{name}({', '.join(texts)})"
        if returns == "void":
            self.do(call)
            return ""
        return self.name(call)

    def call(self, name: str, args: Sequence[Lanes | Pointer | str], dtype: DType, width: int = 0) -> Lanes:
        return Lanes(self, self.invoke(name, args, type_text(dtype, width)), dtype, width)

    def intrinsic(self, name: str, *args: Lanes | float) -> Lanes:
        """An elementwise LLVM intrinsic, such as `sqrt` or `fma`, whose operands are all of its result's type."""
        model = next(arg for arg in args if isinstance(arg, Lanes))
        full = f"llvm.{name}.{_suffix(model.dtype, model.width)}"
        return self.call(full, [model.like(arg) for arg in args], model.dtype, model.width)

    def fma(self, a: Lanes, b: Lanes | float, c: Lanes | float) -> Lanes:
        """`a * b + c`, rounded once."""
        return a * b + c if a.dtype.is_integer else self.intrinsic("fma", a, b, c)

    def select(self, test: Lanes, a: Lanes | float, b: Lanes | float) -> Lanes:
        model = next((side for side in (a, b) if isinstance(side, Lanes)), self.index(0))
        return self.value(f"select {test}, {model.like(a)}, {model.like(b)}", model.dtype, model.width)

    def least(self, a: Index, b: Index) -> Index:
        return min(a, b) if type(a) is int and type(b) is int else self.intrinsic("smin", a, b)

    def libm(self, name: str, *args: Lanes) -> Lanes:
        """The C library's float64 function `name`, lane by lane, rounded to the operands' dtype."""
        wide, width = [arg.to(float64) for arg in args], args[0].width
        with self.loop(0, width, 1, [wide[0]]) as lanes:
            result = self.call(name, [arg.lane(lanes.index) for arg in wide], float64)
            text = f"insertelement {lanes.values[0]}, {result}, {self.index(lanes.index)}"
            lanes.values = [self.value(text, float64, width)]
        return lanes.values[0].to(args[0].dtype)

    def start(self, label: str) -> None:
        self.do(f"{label}:")
        self.block = label

    def branch(self, test: Lanes, then: str, otherwise: str) -> None:
        self.do(f"br {test}, label %{then}, label %{otherwise}")

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    @contextlib.contextmanager
    def when(self, test: Lanes | bool, carried: Sequence[Lanes] = ()) -> Iterator[Loop[Lanes]]:
        """Runs the block if `test` holds: a loop of at most one turn."""
        then, after = self.fresh("then"), self.fresh("after")
        before, state = self.block, Loop(0, list(carried))
        self.branch(self.constant(test, bool_) if isinstance(test, bool) else test, then, after)
        self.start(then)
        yield state
        self._leave(state, carried, before, after, f"br label %{after}")

    @contextlib.contextmanager
    def loop(
        self, start: Index, stop: Index, step: Index = 1, carried: Sequence[Lanes] = ()
    ) -> Iterator[Loop[Lanes]]:
        if type(start) is int and type(stop) is int and type(step) is int and start < stop <= start + step:
            yield Loop(start, list(carried))
            return
        body, after = self.fresh("loop"), self.fresh("after")
        first, before = [self.index(start), *carried], self.block
        self.branch(first[0] < self.index(stop), body, after)
        self.start(body)
        phis, at = [Lanes(self, self.fresh(), v.dtype, v.width) for v in first], len(self.lines)
        self.do("")  # the phi nodes, once the back edge is known
        state = Loop(phis[0], phis[1:])
        yield state
        following = [phis[0] + step, *state.values]
        again = following[0] < self.index(stop)
        self.lines[at] = self._phi_lines(phis, first, before, following)
        self._leave(state, carried, before, after, f"br {again}, label %{body}, label %{after}")

    @contextlib.contextmanager
    def loop_while(self, test: Callable[..., Lanes], carried: Sequence[Lanes]) -> Iterator[Loop[Lanes]]:
        """Repeats the block as long as `test(*values)` holds for the values that it carries."""
        head, body, after = self.fresh("head"), self.fresh("body"), self.fresh("after")
        before = self.block
        self.jump(head)
        self.start(head)
        phis, at = [Lanes(self, self.fresh(), v.dtype, v.width) for v in carried], len(self.lines)
        self.do("")  # the phi nodes, once the back edge is known
        self.branch(test(*phis), body, after)
        self.start(body)
        state = Loop(0, list(phis))
        yield state
        self.lines[at] = self._phi_lines(phis, carried, before, state.values)
        self.jump(head)
        self.start(after)
        state.values = phis

    def _phi_lines(
        self, phis: Sequence[Lanes], first: Sequence[Lanes], before: str, following: Sequence[Lanes]
    ) -> str:
        return "\n".join(
            f"{phi.name} = phi {phi.type} [{a.name}, %{before}], [{b.name}, %{self.block}]"
            for phi, a, b in zip(phis, first, following, strict=True)
        )

    def _leave(
        self, state: Loop[Lanes], skipped: Sequence[Lanes], before: str, after: str, jump: str
    ) -> None:
        last = self.block
        self.do(jump)
        self.start(after)
        state.values = [
            self.value(f"phi {a.type} [{a.name}, %{before}], [{b.name}, %{last}]", a.dtype, a.width)
            for a, b in zip(skipped, state.values, strict=True)
        ]
