"""What Python looks up behind the scenes is guarded like any other read, or refused."""

import abc
import collections
import contextlib
import decimal
import enum
import functools
import inspect
import io
import itertools
import json
import logging
import types
import typing
import weakref

import numpy as np
import pytest
from trial import compare, table

import oarlock as paddle
from oarlock.jit import CaptureError, CaptureWarning, to_static

# Each gives a function without arguments, and changes that each alter its answer.
CHANGING, changing = table()


def setter(obj, name, value):
    return lambda: setattr(obj, name, value)


def plain_class():
    return type("Plain", (), {})


@changing
def protocol():
    @typing.runtime_checkable
    class Scaled(typing.Protocol):
        scale: float

    obj = plain_class()()
    return lambda: isinstance(obj, int | Scaled), setter(obj, "scale", 2.0)


@changing
def class_registered_later():
    first, second, kind = abc.ABCMeta("First", (), {}), abc.ABCMeta("Second", (), {}), plain_class()
    read = lambda: (isinstance(kind(), first), issubclass(kind, (int, second)))
    return read, lambda: first.register(kind), lambda: second.register(kind)


@changing
def instance_check_of_a_metaclass():
    class Sign(type):
        def __instancecheck__(cls, obj):
            return obj.k > 0

    positive, obj = Sign("Positive", (), {}), types.SimpleNamespace(k=1)
    return lambda: isinstance(obj, positive), setter(obj, "k", -1)


@changing
def code_reloaded_in_place():
    class Model:
        size = property(lambda self: 1)
        of_class = classmethod(lambda cls: 1)
        static = staticmethod(lambda _: 1)

    functions, model = (Model.size.fget, Model.of_class.__func__, Model.static), Model()
    changes = [setter(function, "__code__", (lambda _: 2).__code__) for function in functions]
    return lambda: (model.size, model.of_class(), model.static(0)), *changes


@changing
def special_methods_added_later():
    kind = plain_class()
    obj, changes = kind(), [setter(kind, name, lambda *_: 5) for name in ("__getattr__", "__call__")]
    return lambda: (getattr(obj, "k", 0), callable(obj)), *changes


@changing
def subclass_defined_later():
    base, kept = plain_class(), []
    return lambda: len(base.__subclasses__()), lambda: kept.append(type("Derived", (base,), {}))


@changing
def missing_member_of_an_enum():
    options = types.SimpleNamespace(default="A")

    class Mode(enum.Enum):
        A, B = 1, 2

        @classmethod
        def _missing_(cls, value):
            return cls[options.default]

    return lambda: (Mode(7), Mode(2)), setter(options, "default", "B")


@changing
def numpy_function_exchanged():
    options = types.SimpleNamespace(reduce=np.sum)
    return lambda: options.reduce([1.0, 2.0]), setter(options, "reduce", np.mean)


@changing
def weak_reference():
    kept = [plain_class()()]
    parent = weakref.ref(kept[0])
    return lambda: getattr(parent(), "k", 0), setter(kept[0], "k", 2)


@changing
def level_of_a_logger():
    logging.getLogger(__name__).setLevel(logging.WARNING)
    read = lambda: logging.getLogger(__name__).isEnabledFor(logging.DEBUG)
    return read, lambda: logging.getLogger(__name__).setLevel(logging.DEBUG)


@pytest.mark.parametrize("make", CHANGING, ids=lambda make: make.__name__)
def test_a_change_is_seen(make):
    read, *changes = make()
    captured = to_static(read, backend="reference", full_graph=True)
    for change in changes:
        before = captured()
        assert before == read()
        change()
        assert captured() == read() != before


class Count(int):
    pass


class Name(str):
    pass


READ_BY_C = {
    "truth": (lambda v: 1 if v else 0, decimal.Decimal(1), decimal.Decimal(0)),
    "index": (lambda v: [1, 2][v], Count(0), Count(1)),
    "range": (lambda v: len(range(v)), np.array(1), np.array(2)),
    "islice": (lambda v: list(itertools.islice("abc", v)), Count(1), Count(2)),
    "repeat": (lambda v: list(itertools.repeat("a", v)), Count(1), Count(2)),
    "key": (lambda v: {"a": 1, "b": 2}[v], Name("a"), Name("b")),
    "attribute": (lambda v: getattr(types.SimpleNamespace(a=1, b=2), v), Name("a"), Name("b")),
    "reversed": (lambda v: list(reversed(v)), np.array([1, 2]), np.array([3, 4])),
    "keyword": (lambda v: list(itertools.combinations(iterable=v, r=1)), [1], [2]),
    "deque": (lambda v: collections.deque(iterable=v), [1], [2]),
    "receiver": (lambda v: v(1), [1].__contains__, [2].__contains__),
    "method": (lambda v: v(1), (2).__add__, (2).__sub__),
}


@pytest.mark.parametrize("name", READ_BY_C)
def test_a_value_that_c_code_reads_is_guarded(name):
    use, *values = READ_BY_C[name]
    captured = to_static(use, backend="reference", full_graph=True)
    assert [captured(value) for value in values] == [use(value) for value in values]
    assert use(values[0]) != use(values[1])


def test_a_cached_function_runs_in_the_callers_gradient_mode():
    def scenario(t):
        weight = t.x([1.0])
        doubled = functools.cache(lambda: weight * 2)
        t.call(t.jit(paddle.no_grad()(lambda: doubled())))

    compare(scenario, "reference")


def test_a_log_record_names_the_line_and_the_error():
    def scenario(t):
        logger, records = logging.Logger("capture"), []
        logger.addFilter(records.append)

        def step(x):
            logger.warning("sum %.1f", x.sum())
            try:
                raise KeyError("k")
            except KeyError:
                logger.exception("failed")

        t.call(t.jit(step), t.c([1.0, 2.0]))
        t.see(
            [
                (r.getMessage(), r.pathname, r.lineno, r.funcName, r.exc_info and r.exc_info[0])
                for r in records
            ]
        )

    compare(scenario, "reference")


def test_print_follows_a_redirection_inside_the_function():
    def scenario(t):
        buffer = io.StringIO()

        def report(x):
            with contextlib.redirect_stdout(buffer):
                print(x.sum().item())

        t.call(t.jit(report), t.c([1.0, 2.0]))
        t.see(buffer.getvalue())

    compare(scenario, "reference")


@pytest.mark.parametrize(
    "take", [lambda it: next(it), lambda it: next(iter(it)), lambda it: [*zip("a", it)][0][1]]
)
def test_a_refused_generator_from_outside_is_left_as_it_was(take):
    batches = (k for k in range(5))
    step = to_static(lambda x: x * take(batches), backend="reference")
    with pytest.warns(CaptureWarning, match="from outside"):
        assert [step(paddle.ones([1])).item() for _ in range(3)] == [0, 1, 2]


class Finalised:
    def __del__(self):
        pass


class Unit:
    def __rmul__(self, other):
        return other


def without_gradients():
    with paddle.no_grad():
        yield 2


def swallows_everything(x):
    try:
        yield x.numpy()
    except:  # noqa: E722
        yield x


def cleans_up_after_a_check(x):
    try:
        assert x.sum() > 0
        yield x
    finally:
        print("done")


def accumulates(x):
    total = np.zeros(2)
    total += x.sum().item()


def resumes_what_a_wrapper_advanced(x):
    numbers = iter(range(5))
    for k in itertools.islice(numbers, 4):
        if x.sum() * k > 4:
            break
    return list(numbers)


def zips_a_growing_list(x):
    items = [x, x]
    for _ in zip(items, "abc"):
        if x.sum() > 0:
            items.append(x)


POLYNOMIAL, ERROR = np.polynomial.Polynomial([1.0, 2.0]), KeyError()
REFUSED = {
    "__del__": lambda x: Finalised() and x,
    "left unfinished": lambda x: x * next(without_gradients()),
    "each element": lambda x: np.ones(2) * Unit(),
    "cannot be guarded": lambda x: x * float(POLYNOMIAL(2.0)),
    "numpy": lambda x: list(swallows_everything(x)),
    "step by step": lambda x: list(zip(cleans_up_after_a_check(x), "ab")),
    "iterator is advanced": resumes_what_a_wrapper_advanced,
    "list changes its length": zips_a_growing_list,
    "`iadd` needs": accumulates,
    "`fill` needs": lambda x: np.zeros(2).fill(x.sum().item()),
    "`add` needs": lambda x: np.add(1, x.sum().item(), out=np.zeros(2)),
    "exception from outside": lambda x: ERROR.add_note("again"),
    "json.Encoder": lambda x: json.dumps({}),
    "_getframe": lambda x: len(inspect.stack()),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_followed_is_refused(cause):
    with pytest.raises(CaptureError, match=cause):
        to_static(REFUSED[cause], full_graph=True)(paddle.ones([3]))
    assert paddle.is_grad_enabled()
