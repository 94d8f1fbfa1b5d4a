"""Ordinary Python in a function of one tensor: each is captured once, and equals eager mode on every path."""

import abc
import bisect
import collections
import contextlib
import copy
import dataclasses
import enum
import fractions
import functools
import heapq
import inspect
import itertools
import math
import operator
import types
import typing

import numpy as np
import pytest
from trial import compare, table

import oarlock as paddle

INPUTS = [0.5, 1.25, 0.75], [-0.5, -1.5, -0.25], [1.5, -2.25, 0.25], [3.0, 4.5, 2.5]
PROGRAMS, program = table()


# Built-in functions


@program
def min_and_max(x):
    return min(x[0], x[1]), max(x[0], x[1], x[2]), max(x), min(x, key=abs), max([], default=x), max(x[0], 1.0)


@program
def max_of_sizes_and_numbers(x):
    n = int(x.sum())
    return max(n, 1), min(n, 2.5), max((n, 0, -n)), min(len(x), n), max(range(3), key=lambda at: x[at])


@program
def any_and_all(x):
    return any(x > 1), all(x > 0), any(v < 0 for v in x), all([x[0] > 0, x[1] > 0]), not any([])


@program
def int_float_bool(x):
    return int(x[1]), float(x[0]) * 2, bool(x[0] > 0), x * int(x[0] > 0), x[0].item(), round(float(x[1]))


@program
def rounding_and_divmod(x):
    v = float(x[1])
    return round(v, 1), math.floor(v), math.ceil(x[1]), divmod(int(v), 2), pow(v, 2), abs(x), math.trunc(v)


@program
def math_functions(x):
    v = abs(float(x[0]))
    return (
        math.sqrt(v),
        math.log(v, 2),
        math.hypot(v, 1),
        math.isclose(v, 0.5),
        math.prod([v, 2]),
        math.cosh(v),
    )


@program
def methods_of_numbers(x):
    return float(x[0] * 2).is_integer(), int(x[1]).bit_length(), float(x[0]).real


@program
def sums(x):
    return sum(x), sum([x, x * 2], x), sum(v * v for v in x if v > 0), sum([[1], [2]], []), sum(x > 0)


@program
def sum_of_floats(x):
    return (
        sum([0.1] * 10),
        sum(0.1 for _ in range(10)),
        sum(float(v) * 0.1 for v in x),
        sum([1e16, float(x[0]), -1e16]),
    )


@program
def sorted_tensors(x):
    return sorted(x), sorted([x[0], x[1]], reverse=True), sorted(range(3), key=lambda at: -x[at])


@program
def sorted_numbers_from_tensors(x):
    values = [float(v) for v in x]
    values.sort()
    return values, sorted([("b", x[0]), ("a", x[1])], key=operator.itemgetter(0))


@program
def sorted_by_many_tensors(x):
    return paddle.stack(sorted([*x, *(x * -0.7)]))


@program
def zip_enumerate_reversed(x):
    pairs = [(at, a * b) for at, (a, b) in enumerate(zip(x, reversed(x)), 1)]
    return pairs, list(zip(*pairs)), dict(zip("abc", x))


@program
def map_and_filter(x):
    return (
        list(map(abs, x)),
        list(map(operator.mul, x, x)),
        list(filter(lambda v: v > 0, x)),
        tuple(map(float, x)),
    )


@program
def iter_and_next(x):
    items = iter([x, x * 2])
    return next(items), next(items), next(items, None), next((v for v in x if v < 0), x[0])


@program
def tolist(x):
    a, b, c = x.tolist()
    return x * a + b, c


@program
def type_tests(x):
    y = x if x.sum() > 0 else None
    n = int(x[0])
    return (
        isinstance(y, paddle.Tensor),
        type(n) is int,
        isinstance(n, (str, float)),
        callable(y),
        type(x).__name__,
    )


@program
def the_operator_module(x):
    pair = types.SimpleNamespace(a=x, b=x * 2)
    return operator.attrgetter("b")(pair), operator.methodcaller("sum")(x), operator.neg(x), operator.gt(x, 0)


@program
def itertools_functions(x):
    steps = list(itertools.accumulate(x, lambda a, b: a * b if a > 0 else b))
    pairs = [a * b for a, b in itertools.product(x, [1, 2])] + [a - b for a, b in itertools.pairwise(x)]
    return steps, pairs, list(itertools.chain([x], (x,))), list(itertools.islice(itertools.cycle([x, 1]), 3))


@program
def more_itertools_functions(x):
    groups = [(key, list(group)) for key, group in itertools.groupby([1, 3, 2], key=lambda n: n % 2)]
    chained = list(itertools.chain.from_iterable([v, -v] for v in x))
    return groups, chained, list(itertools.zip_longest(x, "a")), list(itertools.starmap(pow, [(x, 2)]))


@program
def islice_of_an_endless_generator(x):
    def powers(y):
        while True:
            yield y
            y = y * x

    return list(itertools.islice(powers(x), 3))


@program
def reduce_and_partial(x):
    scale = functools.partial(paddle.scale, scale=2.0)
    return functools.reduce(lambda a, b: a if a > b else b, x), scale(x), functools.reduce(operator.add, x, 1)


@program
def heaps_and_bisection(x):
    heap = []
    for rank, v in zip([2, 0, 1], x):
        heapq.heappush(heap, (rank, v))
    order = [1, 3]
    bisect.insort(order, 2)
    return heapq.heappop(heap), heap, order, bisect.bisect([0.0, 1.0], float(x[0]))


@program
def numpy_on_constants(x):
    table = np.linspace(0, 1, 3, dtype="float32")
    table[0] = 4
    return x * paddle.to_tensor(table) / np.sqrt(x.shape[0]), int(np.prod(x.shape)), table


@program
def copies(x):
    state = {"a": [x * 2], "n": 1}
    shallow, deep = copy.copy(state), copy.deepcopy({"n": [1, 2]})
    shallow["n"] += 1
    deep["n"].append(3)
    return state, shallow, deep


@program
def numpy_on_sizes(x):
    y = x[x < 3.5]
    return y / np.sqrt(y.shape[0]), y * float(np.log(len(y) + 1))


@program
def lambda_keys_and_dict_extremes(x):
    scores = {"a": x[0], "b": x[1], "c": x[2]}
    best = max(scores, key=scores.get)
    return best, scores[best], sorted(scores.items(), key=lambda kv: -kv[1])[0]


@program
def fraction(x):
    return x * float(fractions.Fraction(1, 2))


# Functions


@program
def closures_and_nonlocal(x):
    total, count = x * 0, 0

    def add(v):
        nonlocal total, count
        if v > 0:
            total, count = total + v, count + 1

    for v in x:
        add(v)
    return total, count


@program
def closures_in_a_loop(x):
    late = [lambda: x * k for k in range(3)]  # noqa: B023
    early = [lambda k=k: x * k for k in range(3)]
    return [f() for f in late + early]


@program
def function_chosen_by_a_tensor(x):
    if x.sum() > 0:

        def f(y):
            return y * 2
    else:
        f = paddle.tanh
    return f(x)


@program
def every_kind_of_parameter(x):
    def f(a, /, b=2, *rest, c, d=4, **more):
        return a * b + c * d + sum(rest) + sum(more.values())

    return f(x, c=1), f(*[x, 1, 2], **{"c": x, "e": 3})


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(function(*args, **kwargs))

    return wrapper


@program
def decorators(x):
    @twice
    def step(y: paddle.Tensor) -> paddle.Tensor:
        return y * 2 if y.sum() < 3 else y - 1

    @paddle.no_grad()
    def frozen(y):
        return y * 3

    return step(x), step.__name__, frozen(x)


@functools.singledispatch
def size_of(value):
    return 1


@size_of.register
def _(value: list):
    return sum(map(size_of, value))


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@program
def dispatch_and_caches(x):
    return x * size_of([x, [x, 2]]) * fibonacci(6)


@program
def recursion(x):
    def walk(tree):
        if isinstance(tree, dict):
            return {key: walk(value) for key, value in tree.items()}
        return tree * 2 if tree.sum() > 0 else -tree

    return walk({"a": x, "b": {"c": x[0]}})


@program
def generators(x):
    def inner(y):
        sent = yield y
        yield y * (sent or 1)
        return y + 1

    def outer():
        last = yield from inner(x)
        yield last if last.sum() > 0 else -last

    steps = inner(x)
    return list(outer()), next(steps), steps.send(3)


@program
def generator_with_a_branch_between_yields(x):
    def steps(y):
        for _ in range(3):
            if y.sum() > 2:
                y = y / 2
            yield y

    return sum(steps(x))


@program
def generator_left_by_a_tensor(x):
    def steps(y):
        for _ in range(4):
            y = y * 2
            yield y

    for y in steps(x):
        if y.sum() > 8:
            break
    return y


@program
def generator_that_yields_on_a_tensor(x):
    def positive(values):
        for v in values:
            if v > 0:
                yield v

    total = x[0] * 0
    for v in positive(x):
        total = total + v
    return total, list(positive(x))


@program
def generator_that_a_tensor_ends(x):
    def halves(y):
        while y.abs().sum() > 1:
            y = y / 2
            yield y

    return paddle.stack(list(halves(x)))


@program
def walrus_and_comprehensions(x):
    squares = {at: y for at in range(3) if (y := x[at] * x[at]) is not None}
    grid = [[a * b for a in x] for b in (1, 2)]
    if (total := x.sum()) > 0:
        total = total * y
    return squares, grid, total, {n % 2 for n in range(5)}


@program
def star_unpacking(x):
    first, *rest = x
    (a, b), c = x[:2], [*rest, first]
    a, b = b, a
    del first
    return a, b, c, {**{"k": a}, "l": b}


@program
def imports_inside(x):
    import math as m
    import os.path
    from functools import reduce

    return x * m.pi, reduce(operator.add, x), os.path.join("a", "b")


@program
def endless_generator_left_by_a_tensor(x):
    def doubled(y):
        while True:
            y = y * 2
            yield y

    for count, y in enumerate(doubled(x)):
        if y.abs().sum() > 100:
            return y, count


@program
def generator_closed_by_a_break(x):
    log = []

    def steps(y):
        try:
            for k in range(20):
                yield from (y * k, y * -k)
        finally:
            log.append("closed")

    for y in steps(x):
        if y[0] < -3:
            continue
        if y[0] > 4:
            break
    else:
        y = x
    return y, log


@program
def generator_resumed_after_a_break(x):
    steps = (lambda: (yield from range(5)))()
    for k in steps:
        if k == 1:
            break
    return x * next(steps), list(steps)


@program
def generator_expression_resumed_after_a_break(x):
    steps = (x * k for k in range(5))
    for _ in zip(range(2), steps):
        pass
    return next(steps), list(steps)


@program
def signature_of_a_function(x):
    def f(a, b=2):
        return a * b

    return (
        f(x),
        list(inspect.signature(f).parameters),
        "y" in inspect.signature(Vector(x).__call__).parameters,
    )


@program
def keyword_arguments_that_depend_on_a_tensor(x):
    options = {"scale": 2.0} if x.sum() > 0 else {"scale": 3.0, "bias": 1.0}
    return paddle.scale(x, **options)


@program
def star_of_a_chosen_sequence(x):
    dims = [3, 1] if x.sum() > 0 else [1, 1, 3]
    return x.reshape([*dims]), paddle.maximum(*((x, -x) if x[0] > 1 else (x, x)))


@program
def star_of_a_grown_list(x):
    found = [v for v in x if v < 3.5]
    first, *rest = found
    return paddle.stack([*found, x[0]]), first, rest


@program
def none_or_default(x):
    best = None
    for v in x:
        if best is None or v > best:
            best = v
    mask = x if x[0] > 0 else None
    return best, mask or 1 if mask is None else 2, [1, 2][x[0] > 0], "ab"[int(x[0] > 0)]


@program
def while_else_and_chained(x):
    n = 0
    while 0 <= n < 2 < x.abs().sum():
        n += 1
        if x[n] < -2:
            break
    else:
        n = -n
    return x * n, n


@program
def annotated(x):
    y: paddle.Tensor = x * 2
    z: int
    z = 3
    return (
        y * z,
        isinstance(y, paddle.Tensor | None),
        isinstance([y], typing.Sequence),
        isinstance({}, collections.abc.Mapping),
    )


@program
def variable_deleted_on_one_path(x):
    y = x * 2
    if x.sum() > 0:
        del y
    try:
        return y
    except UnboundLocalError:
        return x


# Classes


class Vector:
    __slots__ = ("v", "__tag")

    def __init__(self, v):
        self.v, self.__tag = v, 2

    def __add__(self, other):
        return Vector(self.v + other.v * self.__tag)

    def __rmul__(self, k):
        return Vector(k * self.v)

    def __iadd__(self, other):
        self.v = self.v + other.v
        return self

    def __lt__(self, other):
        return self.v.sum() < other.v.sum()

    def __bool__(self):
        return bool(self.v.sum() > 0)

    def __getitem__(self, at):
        return self.v[at]

    def __len__(self):
        return len(self.v)

    def __call__(self, y):
        return self.v * y

    def __repr__(self):
        return f"Vector({self.v.sum().item():.2f})"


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


class Lazy:
    def __getattr__(self, name):
        if name.startswith("k"):
            return len(name)
        raise AttributeError(name)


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


class Point(typing.NamedTuple):
    a: paddle.Tensor
    b: float = 2.0

    def product(self):
        return self.a * self.b


@program
def named_tuples(x):
    point = Point(x)
    if x.sum() > 0:
        point = point._replace(a=x * 3, b=1.5)
    return point, point.product(), point._asdict(), Point._make([x, 1.0]), point._fields, point[::-1]


class Mode(enum.Enum):
    UP = 1
    DOWN = 2

    def apply(self, v):
        return v + self.value if self is Mode.UP else v - self.value

    @property
    def sign(self):
        return 1 if self is Mode.UP else -1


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


# match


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


# Exceptions and context managers


class Diverged(ArithmeticError):
    def __init__(self, value):
        super().__init__("diverged")
        self.value = value


@program
def handlers(x):
    log = []
    try:
        try:
            if x.sum() > 5:
                raise Diverged(x * 2)
            if x.sum() < -1:
                raise KeyError("low")
        except (KeyError, IndexError) as error:
            raise ValueError("wrapped") from error
        else:
            log.append(1)
        finally:
            log.append(2)
    except Diverged as error:
        return error.value, log, str(error)
    except ValueError as error:
        return x, log, repr(error.__cause__)
    return -x, log, ""


@program
def errors_from_python_itself(x):
    out = []
    for attempt in (lambda: {}["k"], lambda: [][0], lambda: None.v, lambda: int("x"), lambda: x.reshape([2])):
        try:
            attempt()
        except Exception as error:
            out.append((type(error), str(error)))
    return out


@program
def division_by_a_zero_from_a_tensor(x):
    try:
        return x * (1 / int(x[0]))
    except ZeroDivisionError:
        return x


@program
def index_from_a_tensor_out_of_range(x):
    try:
        return [x, -x][int(x[0])]
    except IndexError:
        return x * 0


@program
def finally_and_jumps(x):
    for v in x:
        try:
            if v < 0:
                continue
            if v > 2:
                break
            x = x + v
        finally:
            x = x * 2
    return x


@program
def name_of_an_error_is_deleted(x):
    error = None
    try:
        raise ValueError
    except ValueError as error:  # noqa: F841
        pass
    try:
        return error
    except NameError:
        return x


@contextlib.contextmanager
def logged(log, name):
    log.append(name)
    try:
        yield len(log)
    finally:
        log.append(f"/{name}")


@program
def generator_context_managers(x):
    log = []
    with logged(log, "a") as depth, logged(log, "b"), contextlib.nullcontext(3) as k:
        if x.sum() > 0:
            return x * depth * k, log
    return x, log


@program
def error_through_a_generator_context_manager(x):
    log = []
    try:
        with logged(log, "a"):
            if x.sum() > 0:
                raise ValueError
    except ValueError:
        x = -x
    return x, log


@program
def suppress_and_exit_stack(x):
    log = []
    with contextlib.suppress(KeyError):
        if x.sum() > 0:
            raise KeyError
        x = x * 2
    with contextlib.ExitStack() as stack:
        stack.enter_context(logged(log, "a"))
        stack.callback(log.append, "done")
    return x, log


@program
def gradient_modes(x):
    with paddle.no_grad():
        y = x * 2 if x.sum() > 0 else x * 3
        with paddle.enable_grad():
            z = x * y
    return y, z, paddle.is_grad_enabled()


@contextlib.contextmanager
def forgiving(log):
    try:
        yield
    except KeyError:
        log.append(1)
    else:
        log.append(2)


@program
def generator_context_manager_that_handles(x):
    log = []
    for k in range(3):
        with forgiving(log):
            if x[k] < 0:
                raise KeyError
            if x[k] > 4:
                break
            x = x + 1
    return x, log


@program
def generator_context_manager_in_a_tensor_loop(x):
    log = []
    while x.abs().sum() > 1:
        with forgiving(log), paddle.amp.auto_cast(enable=False):
            assert x.sum() < 100
            x = x / 2
    return x, log


@program
def message_with_a_number(x):
    try:
        raise ValueError("bad", float(x[0]))
    except ValueError as error:
        return str(error), error.args[1], f"{error!r}"


@program
def notes_and_bare_raise(x):
    try:
        try:
            if x.sum() > 0:
                raise KeyError("k")
        except KeyError as error:
            error.add_note("n")
            raise
    except LookupError as error:
        return -x, error.__notes__
    return x, []


# Containers


@program
def dict_methods(x):
    d = dict.fromkeys("ab", x) | {"c": x * 2}
    d.update(d=-x)
    d.setdefault("e", []).append(d.pop("a"))
    d |= {"b": x + 1}
    del d["c"]
    return (
        d,
        d.popitem(),
        d.get("z"),
        list(d.items()),
        "b" in d,
        d.keys() & {"b"},
        list(reversed(d)),
        d.copy(),
    )


@program
def dict_whose_keys_depend_on_a_tensor(x):
    d = {"a": x}
    if x.sum() > 0:
        d["b"] = x * 2
    return d, d.get("b", x), len(d), "b" in d, sum(d.values()), [key for key in d]


@program
def dict_looked_up_by_a_tensor(x):
    d = {0: x, 1: x * 2}
    n = int(x[0])
    return d.get(n, -x), n in d, d[n % 2], {True: 1, False: 2}[bool(x[1] > 0)]


@program
def dict_looked_up_by_a_chosen_string(x):
    name = "up" if x.sum() > 0 else "down"
    d = {"up": x, "down": -x}
    d[name] = d[name] * 2
    return d, d.get(name), {name: 1}, name in {"up"}, name.upper(), len(name), getattr(Mode, name.upper())


@program
def other_dicts(x):
    groups, counts = collections.defaultdict(list), collections.Counter("aab")
    ordered = collections.OrderedDict(a=1, b=2)
    for name, v in zip("aba", x):
        groups[name].append(v)
        counts[name] += 1
    ordered.move_to_end("a")
    return groups, counts, counts.most_common(1), ordered, collections.ChainMap({"a": x}, {"b": 1})["a"]


class Outputs(collections.OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        setattr(self, key, value)


@program
def subclass_of_an_ordered_dict(x):
    outputs = Outputs(a=x * 2)
    if x.sum() > 0:
        outputs["b"] = x
    return outputs, outputs.a, getattr(outputs, "b", None)


@program
def sets(x):
    seen = {1, 2}
    seen.add(3)
    seen -= {1}
    seen.update([5], (6,))
    seen.discard(9)
    return seen, seen | {7}, seen <= {2}, frozenset(seen), int(x[0]) in seen, sorted(seen), len(seen)


@program
def deques(x):
    window = collections.deque(maxlen=2)
    for v in x:
        window.append(v if v > 0 else -v)
    window.rotate()
    window.appendleft(window.pop() * 2)
    return window, sum(window), window[0], len(window), list(window)


@program
def list_methods(x):
    items = [x, x * 2]
    items.insert(0, -x)
    items[1:2] = [x + 1, x + 2]
    items += (x,)
    items.reverse()
    del items[0]
    numbers = [3, 1, 2] * 2
    numbers.remove(1)
    return items.pop(1), items.copy(), numbers.index(2), numbers.count(3), numbers == [3], [x] * int(x[0] > 0)


@program
def numbers_that_grow_in_a_loop(x):
    sizes, pairs = [], []
    while x.abs().sum() > 1:
        x = x / 2
        sizes.append(float(x[0]))
        pairs += ((len(sizes), x),)
    return sizes, pairs, max(sizes), sizes[-1], sizes[::-1], len(pairs), sum(v for _, v in pairs)


@program
def tensor_from_a_grown_list(x):
    found = [at for at in range(3) if x[at] < 3.5]
    return paddle.to_tensor(found), x[found], 1 in found, sorted(found, reverse=True), found.index(found[-1])


@program
def changes_to_a_grown_list(x):
    items = [v for v in x if v < 3.5]
    items.insert(0, x.sum())
    items[-1] = items[0] * 2
    first = items.pop(0)
    return first, items + [first], items.copy(), bool(items), items[1:]


@program
def stack_that_a_tensor_empties(x):
    pending, total = [x], x * 0
    while pending:
        y = pending.pop()
        if y.abs().sum() > 3:
            pending += [y / 2, y / 3]
        else:
            total = total + y
    return total


@program
def shapes_as_lists(x):
    y = x[x > 0]
    shape = y.shape + [1]
    return (
        y.reshape(shape),
        shape == [3, 1],
        tuple(y.shape),
        math.prod(y.shape),
        len(y),
        y.shape[0] in (0, 3),
        y.size(0),
    )


@program
def tuple_that_grows_in_a_branch(x):
    out = (x,)
    if x.sum() > 0:
        out += (x * 2,)
    return out, out[-1], len(out), sum(out)


@program
def cast_keeps_identity(x):
    items = [x]
    typing.cast(list[paddle.Tensor], items).append(x)
    return items


@program
def objects_as_keys(x):
    a, b = Lazy(), Lazy()
    d = dict.fromkeys([a, b], x)
    return d[a], a in {a, b} - {b}, len({a, b, a}), [a, b].index(b), (a, 1) == (a, 1), hash(a) == hash(a)


@program
def histogram(x):
    counts = [0] * 4
    for v in x:
        counts[min(int(abs(v)), 3)] += 1
    return counts, counts.index(max(counts))


@program
def user_containers(x):
    d, items = collections.UserDict(a=x), collections.UserList([x])
    items.append(d["a"] * 2)
    return dict(d), list(items), paddle.stack(list(items)), "a" in d


@program
def slices_and_ellipsis(x):
    n = int(x[0] > 0)
    items = [x, x * 2, x * 3]
    return items[n:], x[..., n:], x[slice(n, None)], items[: n + 1][-1], (1, 2, 3)[n:]


# Containers that a loop replaces on some turns


@program
def list_replaced_unless_the_loop_breaks(x):
    cache = [(x, x * 2) for _ in range(2)]
    while x.abs().sum() > 0.5:
        if x[0] > 3:
            break
        x, cache = x / 2, [(paddle.concat([key, x]), value + x) for key, value in cache]
    return x, cache


@program
def containers_replaced_on_some_turns(x):
    best, state, turns = {"x": x, "at": [0]}, Vector(x), 0
    while x.abs().sum() > 0.25:
        x, turns = x * -0.5, turns + 1
        if x[0] > 0:
            best = {"x": best["x"] + x, "at": [turns]}
        elif x[1] > 0:
            best, state = {"x": x, "at": best["at"]}, Vector(state.v * x)
    return best, state.v


@program
def list_replaced_on_some_turns_and_changed_on_others(x):
    pair = [x, x + 1]
    while x.abs().sum() > 0.25:
        x = x * -0.5
        if x[0] > 0:
            pair = [pair[1], x]
        pair[0] = pair[0] * 3
    return pair


# Text


@program
def strings(x):
    v = float(x[0])
    text = f"{v:.2f}|{x[1].item():>8}|{len(x)!r}" + "%d %s" % (int(v), "a") + "{:.1f}".format(v)  # noqa: UP031, UP032
    return text, str(int(v)), text.split("|")[0], ", ".join(f"{float(v):.1f}" for v in x), len(text)


@program
def printing(x):
    print("start", x.shape, sep=":")
    for at, v in enumerate(x):
        if v > 0:
            print(f"{at} is {v.item():.2f}", end=";")
    while x.abs().sum() > 2:
        x = x / 2
        print(x, [x.sum()], {"n": float(x[0])})
    return x


@program
def printing_what_changes_later(x):
    items, y = [1], x.detach() * 1
    print(items, y)
    items.append(2)
    y[0] = 7
    print(items, y, f"{x[0]}", f"{x=}")
    return y


@program
def text_built_in_a_loop(x):
    text = ""
    while x.abs().sum() > 1:
        x, text = x / 2, text + ("+" if x[1] > 0 else "-")
    return text, text == "++", "-" in text


@program
def text_of_layers_and_dtypes(x):
    old = "%s" % Vector(x), "{0.v.shape}".format(Vector(x))  # noqa: UP030, UP031, UP032
    return x, old, str(paddle.nn.ReLU()), str(x.dtype), f"{x.shape}", str(Point(1))


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_program_matches_eager(function):
    compare(lambda t: t.each(t.jit(function), *INPUTS), "reference", most_captures=1)
