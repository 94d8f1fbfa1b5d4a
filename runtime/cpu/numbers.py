"""Python's arithmetic on numbers, in native code. Where Python would raise, or leave int64, this faults."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..dtypes import bool_, float64, int64
from ..ops.arithmetic import floored_divmod
from .assembly import Function, Lanes

DTYPES = {int: int64, float: float64, bool: bool_}
_EXACT = 2**53  # every integer up to here is a float64
_LEAST = -(2**63)


class Arithmetic(Function):
    def fault(self, test: Lanes) -> None:
        raise NotImplementedError

    def checked(self, name: str, a: Lanes, b: Lanes) -> Lanes:
        pair = self.invoke(f"llvm.s{name}.with.overflow.i64", [a, a.like(b)], "{i64, i1}")
        self.fault(self.value(f"extractvalue {{i64, i1}} {pair}, 1", bool_))
        return self.value(f"extractvalue {{i64, i1}} {pair}, 0", int64)

    def literal(self, number: float) -> Lanes:
        if type(number) is int and not _LEAST <= number < -_LEAST:
            self.fault(self.constant(True, bool_))
        return self.constant(number, DTYPES[type(number)])

    def compute(self, name: str, args: list[Lanes]) -> Lanes:
        """The operation `name` of `symbolic.FUNCTIONS`."""
        a = args[0]
        if name == "select":
            return self.select(*args)
        if name in ("float", "bool"):
            return a.to(float64 if name == "float" else bool_)
        if name == "truediv" or any(arg.dtype is not a.dtype for arg in args):
            args = [self._exactly_float(arg) for arg in args]
        if name in _PLAIN:
            return _PLAIN[name](self, *args)
        return self._of_floats(name, *args) if args[0].dtype is float64 else self._of_integers(name, *args)

    def _exactly_float(self, a: Lanes) -> Lanes:
        if a.dtype is int64:
            self.fault((a > _EXACT) | (a < -_EXACT))
        return a.to(float64)

    def _finite(self, a: Lanes) -> Lanes:
        return self.intrinsic("fabs", a) < math.inf

    def _of_floats(self, name: str, *args: Lanes) -> Lanes:
        a, b = args[0], args[-1]
        if name in ("add", "sub", "mul"):
            return a.binary(name, b)
        if name in ("truediv", "floordiv", "mod"):
            self.fault(b.equals(0))
            if name == "truediv":
                return a / b
            quotient, rest = floored_divmod(self, a.spread(1), b.spread(1))
            return (rest if name == "mod" else quotient).lane(0)
        if name == "int":
            self.fault(~(self.intrinsic("fabs", a) < float(-_LEAST)))
            return a.to(int64)
        if name == "neg":
            return -a
        if name in _ROUNDED_EXACTLY:
            return self.intrinsic(_ROUNDED_EXACTLY[name], a)
        result = self.call(name, args, float64)
        self.fault(~self._finite(result))  # Python then raises, or gives the infinity or NaN itself
        return result

    def _of_integers(self, name: str, *args: Lanes) -> Lanes:
        a, b = args[0], args[-1]
        if name == "int":
            return a.to(int64)
        if name in ("add", "sub", "mul"):
            return self.checked(name, a, b)
        if name == "abs":
            return self.select(a < 0, self.checked("sub", a.like(0), a), a)
        if name in ("floordiv", "mod"):
            self.fault(a.equals(_LEAST))
            quotient, rest = floored_divmod(self, a, b)
            return rest if name == "mod" else quotient
        self.fault((b < 0) | (b > 62))
        if name == "rshift":
            return a >> b
        if name == "lshift":
            return self.checked("mul", a, a.like(1) << b)
        with self.loop(0, b, 1, [a.like(1)]) as power:
            power.values = [self.checked("mul", power.values[0], a)]
        return power.values[0]


_ROUNDED_EXACTLY = {"abs": "fabs", "floor": "floor", "ceil": "ceil", "rint": "roundeven"}
_PLAIN: dict[str, Callable[..., Lanes]] = {
    **{test: lambda f, a, b, test=test: a.compare(test, b) for test in ("lt", "le", "eq", "ne")},
    "and_": lambda f, a, b: a & b,
    "or_": lambda f, a, b: a | b,
    "xor": lambda f, a, b: a ^ b,
    "not_": lambda f, a: ~a,
    "min": lambda f, a, b: f.select(b < a, b, a),
    "max": lambda f, a, b: f.select(b > a, b, a),
}
