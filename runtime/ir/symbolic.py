"""Python numbers whose values arrive only when a graph runs: dimensions, counters, conditions.

An integer is kept as a polynomial over graph values, in one canonical form, so that `2 * n` and `n + n`
are recognisably the same dimension. Every function here also takes plain numbers, so shape code is written
once for both modes.
"""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeGuard, final, overload

import numpy as np

if TYPE_CHECKING:
    from .builder import Builder
    from .graph import Value

Terms = dict[tuple["Value", ...], int]

_MOST_TERMS = 16  # a longer polynomial becomes a single graph value


class _Active(threading.local):
    builder: Builder | None = None


active = _Active()


def builder() -> Builder:
    """The graph builder of this thread."""
    if (found := active.builder) is None:
        raise RuntimeError("a number from inside a captured function was used after its capture ended")
    return found


class NeedsValue(BaseException):
    """Code asked for the value of something symbolic. Not an `Exception`, so that no handler swallows it."""

    def __init__(self, what: str, atoms: Iterable[Value] = ()) -> None:
        super().__init__(what)
        self.what, self.atoms = what, tuple(atoms)


def _lacking(what: str, number: Sym) -> BaseException:
    return (NeedsValue if active.builder is None else active.builder.lacks)(what, number.atoms())


def is_number(value: object) -> TypeGuard[Number]:
    return type(value) in (Sym, int, float, bool)


def _binary(name: str, swapped: bool = False) -> Callable[[Sym, object], Any]:
    def method(self: Sym, other: object) -> Any:
        if type(other) not in (Sym, bool) and isinstance(other, int | np.integer):
            other = int(other)
        elif isinstance(other, np.generic | np.ndarray | complex):
            raise _lacking(f"arithmetic with a {type(other).__name__}", self)
        if not is_number(other):
            return NotImplemented
        return compute(name, other, self) if swapped else compute(name, self, other)

    return method


def _arithmetic(name: str) -> tuple[Callable[[Sym, Number], Int], Callable[[Sym, Number], Int]]:
    """An operator and its reflection. Only integers fold, so a result that is not a `Sym` is an `int`."""
    return _binary(name), _binary(name, swapped=True)


def _bitwise(name: str) -> tuple[Callable[[Sym, Int], Bool], Callable[[Sym, Int], Bool]]:
    """The same, where only bools fold."""
    return _binary(name), _binary(name, swapped=True)


def _comparison(name: str, swapped: bool = False) -> Callable[[Sym, object], Bool]:
    return _binary(name, swapped)


def _needs_value(what: str) -> Callable[..., NoReturn]:
    def method(self: Sym, *_: object, **__: object) -> NoReturn:
        raise _lacking(what, self)

    return method


@final
class Sym:
    """A symbolic `int`, `float` or `bool`. `isinstance` takes it for its `kind`; `type(x) is Sym` tells.

    One with a `numpy_type` stands for a scalar of that type. Only capture heeds that, and no result here has it.
    """

    __slots__ = ("kind", "numpy_type", "terms")
    __array_ufunc__ = None

    def __init__(self, kind: type, terms: Terms, numpy_type: type | None = None) -> None:
        self.kind, self.terms, self.numpy_type = kind, terms, numpy_type

    @staticmethod
    def of(value: Value) -> Sym:
        return Sym(value.scalar_type.kind, {(value,): 1})

    @property
    def atom(self) -> Value | None:
        """The graph value that this is, if it is just one."""
        if len(self.terms) == 1:
            ((factors, weight),) = self.terms.items()
            if weight == 1 and len(factors) == 1:
                return factors[0]
        return None

    def atoms(self) -> Iterator[Value]:
        return (atom for factors in self.terms for atom in factors)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind

    __add__, __radd__ = _arithmetic("add")
    __sub__, __rsub__ = _arithmetic("sub")
    __mul__, __rmul__ = _arithmetic("mul")
    __truediv__, __rtruediv__ = _arithmetic("truediv")
    __floordiv__, __rfloordiv__ = _arithmetic("floordiv")
    __mod__, __rmod__ = _arithmetic("mod")
    __pow__, __rpow__ = _arithmetic("pow")
    __and__, __rand__ = _bitwise("and_")
    __or__, __ror__ = _bitwise("or_")
    __xor__, __rxor__ = _bitwise("xor")
    __lshift__, __rlshift__ = _arithmetic("lshift")
    __rshift__, __rrshift__ = _arithmetic("rshift")
    __lt__, __gt__ = _comparison("lt"), _comparison("lt", swapped=True)
    __le__, __ge__ = _comparison("le"), _comparison("le", swapped=True)
    __eq__, __ne__ = _binary("eq"), _binary("ne")
    __index__ = __int__ = _needs_value("using a number as an index or a count")
    __float__ = __complex__ = __array__ = _needs_value("converting a number")
    __hash__ = _needs_value("using a number as a key")

    def __neg__(self) -> Int:
        return compute("neg", self) if self.kind is float else 0 - self

    def __pos__(self) -> Int:
        return self if self.kind is float else 0 + self

    def __invert__(self) -> Int:
        return -1 - self

    def __abs__(self) -> Int:
        return compute("abs", +self)

    def __trunc__(self) -> Int:
        return convert(self, int)

    def __floor__(self) -> Int:
        return convert(compute("floor", self) if self.kind is float else self, int)

    def __ceil__(self) -> Int:
        return convert(compute("ceil", self) if self.kind is float else self, int)

    def __round__(self, digits: int | None = None) -> Int:
        if digits is not None:
            raise _lacking("rounding to decimal places", self)
        return convert(compute("rint", self) if self.kind is float else self, int)

    def __divmod__(self, other: Number) -> tuple[Int, Int]:
        return self // other, self % other

    def __rdivmod__(self, other: Number) -> tuple[Int, Int]:
        return other // self, other % self

    def __bool__(self) -> bool:
        test = convert(self, bool)
        return builder().decide(test) if type(test) is Sym else test

    def __repr__(self) -> str:
        if active.builder is not None:
            active.builder.has_shown_symbol = True
        return self.text(lambda value: f"s{value.id}")

    def text(self, name_of: Callable[[Value], str]) -> str:
        terms = []
        for factors, weight in self.terms.items():
            parts = [name_of(value) for value in factors]
            if weight != 1 or not factors:
                parts.insert(0, str(weight))
            terms.append("*".join(parts))
        return "+".join(terms).replace("+-", "-")


# A number of each kind, plain or symbolic.
Bool: TypeAlias = bool | Sym
Int: TypeAlias = int | Sym
Number: TypeAlias = int | float | Sym
Size: TypeAlias = Int  # the length of an axis, or a position on one
Shape: TypeAlias = tuple[Size, ...]


def kind_of(number: object) -> type:
    return number.kind if type(number) is Sym else type(number)


CONVERSIONS: dict[str, type] = {"int": int, "float": float, "bool": bool}
FLOAT_FUNCTIONS: dict[str, Callable[[float], float]] = {
    **{name: getattr(math, name) for name in "sqrt exp log log2 log10 log1p sin cos tan tanh".split()},
    "floor": lambda x: float(np.floor(x)),
    "ceil": lambda x: float(np.ceil(x)),
    "rint": lambda x: float(np.rint(x)),
}
# What each scalar operation means. Native code gives the same results, or faults.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in "add sub mul truediv floordiv mod pow neg abs lt le eq ne".split()
        + "and_ or_ xor not_ lshift rshift".split()
    },
    **FLOAT_FUNCTIONS,
    "select": lambda test, a, b: a if test else b,
    "min": min,
    "max": max,
    **CONVERSIONS,
}
MAY_RAISE = frozenset("truediv floordiv mod pow sqrt exp log log2 log10 log1p int".split())
_POLYNOMIAL = ("add", "sub", "mul")
COMPARISONS = ("lt", "le", "eq", "ne")
BITWISE = ("and_", "or_", "xor", "lshift", "rshift")
_KEEPS_KIND = (*_POLYNOMIAL, *BITWISE, "floordiv", "mod", "neg", "abs", "min", "max")


@overload
def convert(number: object, kind: type[bool]) -> Bool: ...
@overload
def convert(number: object, kind: type[int]) -> Int: ...
@overload
def convert(number: object, kind: type) -> Number: ...
def convert(number: object, kind: type) -> Number:
    """`int(number)`, `float(number)` or `bool(number)`."""
    if type(number) is not Sym:
        return kind(number)
    if number.kind is not kind:
        return builder().scalar_op(kind.__name__, (number,), kind)
    return Sym(kind, number.terms) if number.numpy_type else number


def compute(name: str, *args: Any) -> Any:
    """The scalar operation `name`, folded as far as what is known of `args` allows."""
    if not any(type(arg) is Sym for arg in args):
        return FUNCTIONS[name](*args)
    if name in CONVERSIONS:
        return convert(args[0], CONVERSIONS[name])
    if name == "select":
        return select(*args)
    kinds = {kind_of(arg) for arg in args}
    if name == "not_" or (kinds == {bool} and name in ("and_", "or_", "xor")):
        return _logical(name, args)
    if float in kinds and name in BITWISE:
        raise TypeError(f"unsupported operand type for {name.rstrip('_')}: 'float'")
    if name == "pow" and float not in kinds:
        return _integer_power(*args)
    if float in kinds or name not in (*_KEEPS_KIND, *COMPARISONS):
        # Comparisons and quotients of integers are exact in Python, so their operands stay as they are.
        exact = name in COMPARISONS or name == "truediv"
        args = tuple(convert(arg, int if exact and kind_of(arg) is not float else float) for arg in args)
        return builder().scalar_op(name, args, bool if name in COMPARISONS else float)
    args = tuple(convert(arg, int) for arg in args)
    folded = _fold_integers(name, *args) if len(args) == 2 else None
    if folded is not None:
        return folded
    return builder().scalar_op(name, args, bool if name in COMPARISONS else int)


def _logical(name: str, args: tuple[Bool, ...]) -> Bool:
    if name == "not_":
        return builder().scalar_op(name, (convert(args[0], bool),), bool)
    for fixed, other in (args, args[::-1]):
        if type(fixed) is bool and name != "xor":
            return other if fixed == (name == "and_") else fixed
    return builder().scalar_op(name, args, bool)


def _integer_power(base: Int, exponent: Int) -> Number:
    if exponent < 0:
        return compute("pow", convert(base, float), convert(exponent, float))
    return builder().scalar_op("pow", (convert(base, int), convert(exponent, int)), int)


def _terms(size: Size) -> Terms:
    if type(size) is Sym:
        return size.terms
    return {(): size} if size else {}


def _from_terms(terms: Terms) -> Size:
    terms = {factors: weight for factors, weight in terms.items() if weight}
    return Sym(int, terms) if any(terms) else terms.get((), 0)


def _fold_integers(name: str, a: Int, b: Int) -> Int | None:
    """The result, if the forms of `a` and `b` settle it."""
    left, right = _terms(a), _terms(b)
    if name in _POLYNOMIAL:
        if len(left) * len(right) > _MOST_TERMS:
            return None
        total = {} if name == "mul" else dict(left)
        for factors, weight in right.items():
            if name != "mul":
                total[factors] = total.get(factors, 0) + (weight if name == "add" else -weight)
                continue
            for others, scale in left.items():
                product = tuple(sorted(factors + others, key=lambda atom: atom.id))
                if len(product) > _MOST_TERMS:
                    return None
                total[product] = total.get(product, 0) + weight * scale
        return _from_terms(total)
    if name in ("floordiv", "mod"):
        quotient = _exact_quotient(left, right)
        if quotient is None:
            return None
        require(b != 0, lambda: ZeroDivisionError("integer division or modulo by zero"), standalone=True)
        return quotient if name == "floordiv" else 0
    if name not in (*COMPARISONS, "min", "max"):
        return None
    low, high = bounds(b - a)
    if name in ("min", "max"):
        if low < 0 < high:
            return None
        lesser, greater = (a, b) if low >= 0 else (b, a)
        return lesser if name == "min" else greater
    if name in ("eq", "ne"):
        if low == high == 0:
            return name == "eq"
        return None if low <= 0 <= high else name == "ne"
    gap = 1 if name == "lt" else 0  # by which `b` has to exceed `a`
    if low >= gap:
        return True
    return False if high < gap else None


def _exact_quotient(dividend: Terms, divisor: Terms) -> Size | None:
    if len(divisor) != 1:
        return None
    ((atoms, scale),) = divisor.items()
    quotient = {}
    for factors, weight in dividend.items():
        rest = list(factors)
        for atom in atoms:
            if atom not in rest:
                return None
            rest.remove(atom)
        if weight % scale:
            return None
        quotient[tuple(rest)] = weight // scale
    return _from_terms(quotient)


def bounds(size: Size) -> tuple[float, float]:
    """The least and the greatest value that an integer can have, as far as its form shows."""
    low: float
    high: float
    low = high = _terms(size).get((), 0)
    for factors, weight in _terms(size).items():
        if factors:
            signed = not all(atom.scalar_type.nonnegative for atom in factors)
            low = -math.inf if signed or weight < 0 else low
            high = math.inf if signed or weight > 0 else high
    return low, high


def known(test: Bool) -> bool:
    """Whether `test` is true whatever the symbolic numbers in it turn out to be."""
    return type(test) is not Sym and bool(test)


def same(a: Number, b: Number) -> bool:
    """Whether two sizes are the same by their form. Unlike `==`, this never adds to the graph."""
    if type(a) is Sym:
        return type(b) is Sym and a.terms == b.terms
    return type(b) is not Sym and a == b


def same_shape(a: Shape, b: Shape) -> bool:
    return a is b or len(a) == len(b) and all(map(same, a, b))


def fixed_shape(shape: Iterable[Size]) -> tuple[int, ...]:
    """A shape for code that cannot work with a symbolic size. For one, it raises as `int` does."""
    return tuple(map(int, shape))


@overload
def select(test: Number, a: Int, b: Int) -> Int: ...
@overload
def select(test: Number, a: Number, b: Number) -> Number: ...
def select(test: Number, a: Number, b: Number) -> Number:
    """`a if test else b` for two numbers of one kind, without a branch."""
    if type(test) is not Sym:
        return a if test else b
    if kind_of(a) is int and same(a, b):
        return a
    return builder().scalar_op("select", (convert(test, bool), a, b), kind_of(a))


@overload
def least(a: Int, b: Int) -> Int: ...
@overload
def least(a: Number, b: Number) -> Number: ...
def least(a: Number, b: Number) -> Number:
    return compute("min", a, b)


@overload
def greatest(a: Int, b: Int) -> Int: ...
@overload
def greatest(a: Number, b: Number) -> Number: ...
def greatest(a: Number, b: Number) -> Number:
    return compute("max", a, b)


def both(a: Bool, b: Bool) -> Bool:
    return compute("and_", a, b)


def negate(test: Number) -> Bool:
    return compute("not_", test)


def require(test: Bool, error: Callable[[], Exception], standalone: bool = False) -> None:
    """Raises `error()` unless `test` holds; a symbolic test is checked when the graph runs.

    A shape rule's checks only stop native code, and the op itself then raises with the real sizes.
    `standalone` is for a check that no op repeats.
    """
    if type(test) is Sym:
        builder().check(test, error() if standalone else None)
    elif not test:
        raise error()


def note_symbols(error: BaseException) -> None:
    """Marks an error that was made while a graph was built, and after a symbolic number was turned into text."""
    vars(error)["_shows_symbols"] = True


def shows_symbols(error: BaseException) -> bool:
    """Whether its message may have symbols where that of eager mode has the numbers."""
    return "_shows_symbols" in vars(error)


def atoms_in(item: object) -> Iterator[Value]:
    """The graph values named by a number or by nested tuples or lists of numbers."""
    if type(item) is Sym:
        yield from item.atoms()
    elif isinstance(item, (tuple, list)):
        for part in item:
            if type(part) is not int:
                yield from atoms_in(part)


def substitute(item: Any, values: Mapping[Value, Any]) -> Any:
    """`item` with each graph value in it replaced by the number that `values` gives for it."""
    if type(item) is Sym:
        if item.kind is not int:
            return values[next(item.atoms())]
        return sum(math.prod((values[a] for a in factors), start=w) for factors, w in item.terms.items())
    if isinstance(item, tuple):
        return rebuilt(item, [substitute(part, values) for part in item])
    return item


def rebuilt(model: tuple[object, ...], parts: Sequence[object]) -> tuple[object, ...]:
    """A plain or named tuple of the class of `model`."""
    return tuple.__new__(type(model), parts)


def freeze(item: object) -> tuple[object, ...]:
    """A key that is equal for two attribute values only if they are interchangeable."""
    if type(item) is Sym:
        return Sym, frozenset(item.terms.items())
    if isinstance(item, tuple):
        return type(item), *[part if type(part) is int else freeze(part) for part in item]
    if isinstance(item, np.ndarray):
        return item.dtype, item.shape, item.tobytes()
    if isinstance(item, float | complex):
        return type(item), repr(item)  # tells -0.0 from 0.0
    return type(item), item
