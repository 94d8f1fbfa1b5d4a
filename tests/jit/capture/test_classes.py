"""Special methods, inheritance, dataclasses, named tuples and enums, and `match` on them."""

import abc
import copy
import dataclasses
import enum
import functools
import typing

import numpy as np
from language import Lazy, Mode, Point, Vector, matches_eager
from trial import table

import oarlock as paddle

PROGRAMS, program = table()


@program
def special_methods(x):
    a = Vector(x)
    b = a + 2 * a
    if a:
        b += a
    return b.v, min(a, b).v, b(x), b[1], len(b), sorted([b, a])[0].v


@program
def text_of_an_object(x):
    a = Vector(x)
    print(a)
    a.v = x * 2
    return repr(a), f"{a}", str([a])


class Base(abc.ABC):
    scale = 2

    def __init__(self, v):
        self._v = v

    @property
    def v(self):
        return self._v * self.scale

    @v.setter
    def v(self, value):
        self._v = value if value.sum() > 0 else -value

    @abc.abstractmethod
    def step(self):
        return self.v + 1

    @classmethod
    def of(cls, v):
        return cls(v * cls.scale)

    @staticmethod
    def half(v):
        return v / 2


class Left(Base):
    def step(self):
        return super().step() * 3


class Right(Base):
    def step(self):
        return super().step() - 1 if self.v.sum() > 9 else super().step()


class Both(Left, Right):
    scale = 3

    @functools.cached_property
    def norm(self):
        return super().v.abs().sum()


@program
def inheritance_and_properties(x):
    a = Both.of(x)
    a.v = a.half(a.v)
    return a.step(), a.norm, a.norm, isinstance(a, Base), a.__class__.__name__, list(vars(a))


@program
def abstract_class_is_refused(x):
    try:
        return Base(x).v
    except TypeError:
        return x


class Attributes(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


@program
def attribute_hooks(x):
    config = Attributes(a=x)
    config.b = config.a * Lazy().key
    return config, hasattr(Lazy(), "other"), getattr(Lazy(), "other", x)


class Countdown:
    def __init__(self, n):
        self.n = n

    def __iter__(self):
        return self

    def __next__(self):
        if self.n == 0:
            raise StopIteration
        self.n -= 1
        return self.n


@program
def iterator_class(x):
    steps = Countdown(4)
    return next(steps), [x * n for n in steps], list(Countdown(2)), next(steps, None)


@dataclasses.dataclass
class State:
    v: paddle.Tensor
    steps: int = 0
    history: list = dataclasses.field(default_factory=list)
    scale: dataclasses.InitVar[float] = 1.0

    def __post_init__(self, scale):
        self.v = self.v * scale


@dataclasses.dataclass(frozen=True, slots=True, order=True)
class Key:
    rank: int
    name: str = "k"


@program
def dataclass_in_a_loop(x):
    state = State(x, scale=2.0)
    while state.v.abs().sum() > 1:
        state.history.append(state.v)
        state.v, state.steps = state.v / 2, state.steps + 1
    return state


@program
def dataclass_functions(x):
    state = dataclasses.replace(State(x), steps=2, scale=3.0)
    names = [field.name for field in dataclasses.fields(state)]
    return (
        state,
        names,
        dataclasses.asdict(Key(1)),
        dataclasses.astuple(Key(2)),
        dataclasses.is_dataclass(state),
    )


@program
def dataclass_comparisons(x):
    key = Key(int(x[0]))
    return key == Key(0), key < Key(1), {Key(1): x}[Key(1)], repr(key), key


@program
def named_tuples(x):
    point = Point(x)
    if x.sum() > 0:
        point = point._replace(a=x * 3, b=1.5)
    return point, point.product(), point._asdict(), Point._make([x, 1.0]), point._fields, point[::-1]


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 3


@program
def enums(x):
    mode = Mode.UP if x.sum() > 0 else Mode.DOWN
    level = Level.HIGH if x[0] > 1 else Level.LOW
    names = [member.name for member in Mode]
    return mode, mode.apply(x), mode.name, mode.sign, Mode(2), Mode["UP"], level + 1, mode == Mode.UP, names


@program
def enum_as_a_key(x):
    mode = Mode.UP if x.sum() > 0 else Mode.DOWN
    return {Mode.UP: x, Mode.DOWN: -x}[mode], mode in (Mode.UP,), mode in {Mode.DOWN}, f"{mode}"


@program
def enum_classes(x):
    return (
        x,
        Level(3),
        Level.LOW < Level.HIGH,
        x * Level.HIGH,
        len(Mode),
        Mode.UP in Mode,
        str(Mode.UP),
        [*Mode.__members__],
    )


class Named:
    """Each operator says that it was the one that ran."""

    def __add__(self, other):
        return "add"

    def __radd__(self, other):
        return "radd"

    def __rmul__(self, other):
        return "rmul", other

    def __rmod__(self, other):
        return "rmod"

    def __str__(self):
        return "named"


class Inherits(Named):
    __array_ufunc__ = None


class Overrides(Named):
    def __radd__(self, other):
        return "overridden"


class Real(float):
    def __radd__(self, other):
        return "radd"


@program
def order_in_which_operators_are_tried(x):
    try:
        same_class = Named() * Named()
    except TypeError:
        same_class = None
    subclasses = Named() + Inherits(), Named() + Overrides(), Real(1) + Real(2), 2.0 + Real(1)
    built_in = "%s" % Named(), "a" * Named(), [1] + Named(), np.float64(2) * Named(), np.ones(2) * Inherits()  # noqa: UP031
    return x, same_class, subclasses, built_in


class Fallback:
    __slots__ = ("unset",)

    @property
    def failing(self):
        raise AttributeError("failing")

    def __getattr__(self, name):
        return name.upper()


@program
def getattr_follows_a_descriptor_that_finds_nothing(x):
    return x, Fallback().failing, getattr(Fallback(), "unset", None)


class Box(typing.Generic[typing.AnyStr]):
    def __init__(self, value):
        self.value = value

    def times(self, k):
        return self.value * k

    doubled = functools.partialmethod(times, 2)

    @functools.singledispatchmethod
    def plus(self, other):
        return self.value + other

    @plus.register
    def _(self, other: list):
        return self.value + sum(other)


@program
def generic_classes_and_method_descriptors(x):
    box = Box[str](x)
    return box.doubled(), box.plus(1), box.plus([x, x]), box.__orig_class__ == Box[str], list[int]([x])


class ReturnsFromInit:
    def __init__(self):
        return 1


@program
def constructors_that_fail(x):
    failures = 0
    for make in (lambda: Named(x), ReturnsFromInit):
        try:
            make()
        except TypeError:
            failures += 1
    return x, failures


@dataclasses.dataclass(slots=True)
class Settings:
    sizes: list
    rate: float


class Forgetful:
    def __init__(self):
        self.kept, self.cache = [1], [2]

    def __getstate__(self):
        return {"kept": self.kept}


@program
def copies_of_objects(x):
    settings = Settings([1], float(x[0]))
    shallow, deep = copy.copy(settings), copy.deepcopy(settings)
    settings.sizes.append(2)
    return x, shallow, deep, dataclasses.asdict(settings), vars(copy.copy(Forgetful())), copy.copy(np.ones(2))


class Halving:
    def __init__(self, x):
        self.x = x

    def __iter__(self):
        return self

    def __next__(self):
        if self.x.abs().max() < 0.3:
            raise StopIteration
        self.x = self.x / 2
        return self.x


class Rows:
    def __init__(self, x):
        self.x = x

    def __getitem__(self, at):
        if at >= len(self.x):
            raise IndexError(at)
        return self.x[at] * 2


@program
def iterator_classes_that_a_tensor_ends(x):
    return sum(Halving(x)), [at for at, _ in enumerate(Halving(x))], list(Rows(x[x > 0.6]))


@program
def copies_of_what_a_tensor_has_chosen(x):
    state = Settings([x], 0.5)
    while state.sizes[0].abs().sum() > 1:
        state = copy.copy(state)
        state.sizes = [state.sizes[0] / 2]
    either, key = ([x], (1, 2)) if x.sum() > 0 else (state, "key")
    return state, copy.copy(either), hash(key) == hash((1, 2)), copy.deepcopy([x.dtype, Mode.__name__])


class Incremented(property):
    def __get__(self, obj, kind=None):
        return super().__get__(obj, kind) + 1


class Renamed(property):
    pass


class Sized(type):
    def __len__(cls):
        return 0


class WithProperties(metaclass=Sized):
    incremented = Incremented(lambda self: self.value)
    renamed = Renamed(lambda self: self.value, lambda self, value: setattr(self, "value", value * 2))


@program
def subclasses_of_property(x):
    obj = WithProperties()
    obj.renamed = x
    return obj.incremented, obj.renamed, bool(obj), bool(WithProperties)


@program
def match_on_numbers(x):
    match int(x[0]):
        case 0:
            return x
        case 1 | 2 if x[1] > 0:
            return x * 2
        case n:
            return x * n


@program
def match_on_structure(x):
    out = []
    for item in ({"op": "neg", "arg": x, "more": 1}, [x, 1, 2], Point(x), State(x), Key(3), Mode.UP, x, None):
        match item:
            case {"op": "neg", "arg": v, **rest}:
                out.append((-v, rest))
            case Point(a, b=2.0) | State(a, steps=0) if a.sum() > 0:
                out.append(a * 2)
            case [v, *others]:
                out.append((v, others))
            case Key(rank):
                out.append(rank)
            case paddle.Tensor(ndim=1) as v:
                out.append(v + 1)
            case _:
                out.append(x)
    return out


@program
def match_on_tests(x):
    match bool(x[0] > 0), bool(x[1] > 0):
        case True, True:
            return x
        case True, False:
            return x * 2
    return -x


test_program_matches_eager = matches_eager(PROGRAMS)
