"""What built-in code is given: iterators, subclasses of containers, callbacks and objects that have been changed."""

# ruff: noqa: UP030, UP031, UP032

import collections
import dataclasses
import decimal
import heapq
import logging
import operator
import re
import typing
import weakref

import numpy as np
import pytest
from trial import table

import oarlock as paddle
from wrappers import assert_same_as_eager

CASES, case = table()
X = paddle.to_tensor(1.0)


class Config:
    def __init__(self, gain):
        self.gain = gain


@case
def counter_on_wrapper(wrap):
    @wrap
    def f(x):
        f.calls = getattr(f, "calls", 0) + 1
        return x * f.calls

    return [f(X).item() for _ in range(3)], f.calls


@case
def flag_on_wrapper(wrap):
    @wrap
    def f(x):
        return x * getattr(f, "gain", 1.0)

    a = f(X).item()
    f.gain = 3.0
    return a, f(X).item()


@case
def weak_proxy_getattr(wrap):
    c = Config(3.0)
    p = weakref.proxy(c)
    return wrap(lambda x: x * getattr(p, "gain", 1.0))(X).item()


class Scaled(dict):
    def __getitem__(self, key):
        return dict.__getitem__(self, key) * 2


@case
def format_of_dict_subclass(wrap):
    d = Scaled(a=1)
    return wrap(lambda x: (x + 1, "%(a)s" % d, "{0[a]}".format(d)))(X)[1:]


class Rev(list):
    def __iter__(self):
        return iter(self[::-1])


@case
def list_subclass_in_join(wrap):
    r = Rev("abc")
    return wrap(lambda x: (x + 1, "".join(r)))(X)[1:]


@case
def union_with_text_copies_lists(wrap):
    @wrap
    def f(x, n):
        losses = []
        record = {"losses": losses} | {"name": f"step{n}"}
        losses.append(1)
        return x + 1, record

    return [f(X, n)[1] for n in range(5)]


@case
def union_with_text_copies_outside(wrap):
    history = []
    f = wrap(lambda x: {"history": history} | {"name": f"{x.item():.1f}"})
    return f(X)["history"] is history


@case
def heap_with_text_copies_objects(wrap):
    heap = []

    @wrap
    def f(x):
        info = {}
        heapq.heappush(heap, (1, f"{x.item():.1f}", info))
        info["done"] = True
        return x + 1

    f(X)
    return heap


@case
def cast_with_text(wrap):
    @wrap
    def f(x):
        names = [f"{x.item():.1f}"]
        other = typing.cast(list, names)
        names.append("b")
        return other

    return f(X)


@case
def cast_of_generator(wrap):
    @wrap
    def f(x):
        it = typing.cast(typing.Iterator, (v for v in (1.0, 2.0)))
        return x * sum(it) + sum(it)

    return f(X).item()


@case
def format_of_class_attribute(wrap):
    class Cfg:
        lr = 1

    f, out = wrap(lambda x: (x + 1, "{c.lr}".format(c=Cfg))), []
    for Cfg.lr in (1, 2):
        out.append(f(X)[1])
    return out


@case
def decimal_context(wrap):
    f, out = wrap(lambda x: x * float(decimal.Decimal(1) / 3)), []
    for prec in (2, 5):
        with decimal.localcontext(prec=prec):
            out.append(f(X).item())
    return out


@case
def errstate_inside(wrap):
    @wrap
    def f(x):
        with np.errstate(divide="raise"):
            try:
                return x * float(np.log(np.float64(x.item() - 1)))
            except FloatingPointError:
                return x * 7

    return f(paddle.to_tensor(2.0)).item(), f(X).item()


class Meter:
    def __float__(self):
        return 0.5


class Keep(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = []

    def emit(self, record):
        self.lines.append(record.getMessage())


def logger_with():
    log = logging.Logger("a")
    h = Keep()
    log.addHandler(h)
    return log, h


@case
def log_float_of_object(wrap):
    log, h = logger_with()
    m = Meter()

    @wrap
    def f(x):
        log.info("%.2f", m)
        return x + 1

    f(X)
    return h.lines


@case
def log_of_counter(wrap):
    log, h = logger_with()
    c = collections.Counter(a=1)

    @wrap
    def f(x):
        log.info("seen %s at %d", c, 1)
        return x + 1

    f(X)
    return h.lines


class Metrics(dict):
    def __str__(self):
        return "metrics!"


@case
def log_of_dict_subclass(wrap):
    log, h = logger_with()
    c = Metrics(a=1)

    @wrap
    def f(x):
        log.info(c)
        return x + 1

    f(X)
    return h.lines


@case
def percent_of_counter(wrap):
    c, m = collections.Counter(a=1), Metrics(a=1)
    return wrap(lambda x: (x + 1, "%s %s" % (c, m), "{} {}".format(c, m)))(X)[1:]


class Tee:
    def __init__(self):
        self.parts = []

    def write(self, s):
        self.parts.append(s)


@case
def print_to_object_then_read(wrap):
    tee = Tee()

    @wrap
    def f(x):
        print("a", file=tee)
        return x * len(tee.parts)

    return [f(X).item() for _ in range(2)]


@case
def print_to_own_object(wrap):
    @wrap
    def f(x):
        tee = Tee()
        print("a", file=tee)
        return x + 1, tee.parts

    return f(X)[1]


@case
def methodcaller_outside(wrap):
    shape = [2, 1]
    m = operator.methodcaller("reshape", shape)
    f = wrap(lambda x: m(x))
    a = f(paddle.ones([2])).shape
    shape.reverse()
    return a, f(paddle.ones([2])).shape


@dataclasses.dataclass
class Pair:
    a: object


@case
def bool_of_varying_zip(wrap):
    f = wrap(lambda x, n: x * (2 if zip(range(n), range(n)) else 1))
    return [f(X, n).item() for n in (3, 2, 1, 0)]


@case
def class_annotations(wrap):
    class C:
        a: int

    f = wrap(lambda x: x * len(C.__annotations__))
    a = f(X).item()
    C.__annotations__["b"] = int
    return a, f(X).item()


@case
def exception_str_with_object(wrap):
    @wrap
    def f(x, p):
        try:
            raise ValueError(p)
        except ValueError as e:
            return x + 1, str(e)

    return [f(X, Pair(v))[1] for v in "ab"]


@case
def recarray(wrap):
    r = np.rec.array([(1.0,)], dtype=[("g", "f8")])
    return wrap(lambda x: x * (2 if hasattr(r, "g") else 1))(X).item()


class Trainer:
    def __init__(self, meter):
        self.meter = meter

    def __str__(self):
        return f"seen={self.meter.gain}"


@case
def format_reads_object_written_by_alias(wrap):
    meter = Config(0)
    trainer = Trainer(meter)

    @wrap
    def f(x):
        meter.gain += 1
        return "{} {}".format(trainer, x.item())

    return [f(X) for _ in range(3)]


class Mean:
    def __init__(self):
        self.total = paddle.to_tensor(0.0)

    def __str__(self):
        return f"{self.total.item()}"


@case
def format_reads_tensor_written_in_place(wrap):
    m = Mean()

    @wrap
    def f(x):
        m.total.add_(x)
        return "{} {}".format(m, x.item())

    return [f(X) for _ in range(3)]


@case
def log_list_reads_object_written_by_alias(wrap):
    log, h = logger_with()
    p = Pair(Pair(0))
    inner = p.a

    @wrap
    def f(x):
        inner.a += 1
        log.info("%s", [p])
        return x + 1

    f(X)
    f(X)
    return h.lines


class Slotted(dict):
    __slots__ = ("scale",)


@case
def slot_of_dict_subclass(wrap):
    d = Slotted()
    d.scale = 2.0

    @wrap
    def f(x):
        d.scale = 3.0
        return x * d.scale

    return f(X).item(), d.scale, dict(d)


class Lazy:
    __slots__ = ("a", "b")

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return 7.0


@case
def slots_with_getattr(wrap):
    o = Lazy()

    @wrap
    def f(x):
        o.a = 1.0
        return x + 1

    f(X)
    try:
        return Lazy.b.__get__(o)
    except AttributeError:
        return None


@case
def sub_with_callback(wrap):
    @wrap
    def f(x):
        seen = []
        re.sub(r"\d", lambda m: seen.append(1) or "x", f"{x.item()}")
        return x * len(seen)

    return f(X).item()


@case
def fromkeys_text(wrap):
    @wrap
    def f(x):
        shared = [f"{x.item()}"]
        d = dict.fromkeys("ab", shared)
        shared.append(1)
        return d

    return f(X)


class Loose(dict):
    def __eq__(self, other):
        return True


@case
def nested_eq_of_dict_subclass(wrap):
    a, b = Loose(a=1), Loose(a=2)
    return wrap(lambda x: x * (2 if [a] == [b] else 1))(X).item()


@case
def array_strides_and_flags(wrap):
    f = wrap(lambda x, a: x * paddle.to_tensor(a.ravel("K")).astype("float32"))
    a = np.arange(4.0).reshape(2, 2)
    return f(X, a).tolist(), f(X, np.asfortranarray(a)).tolist()


@case
def iterators_of_varying_len_are_not_ranges(wrap):
    f = wrap(
        lambda x, n: (
            x
            * (2 if isinstance(reversed(range(n)), collections.abc.Iterator) else 1)
            * (3 if isinstance(iter(range(n)), collections.abc.Sized) else 1)
        )
    )
    return [f(X, n).item() for n in range(1, 5)]


@case
def reversed_dict_written(wrap):
    @wrap
    def f(x):
        d = {"a": 1, "b": 2}
        out = []
        for _, v in reversed(d.items()):
            d["a"] = 5
            out.append(v)
        return x + 1, out

    return f(X)[1]


@case
def list_iter_in_traced_partially(wrap):
    @wrap
    def f(x):
        it = iter([1.0, 2.0, 3.0])
        a = np.fromiter(it, float, count=2)
        return x * sum(it) + a[0]

    return f(X).item()


@case
def iterable_check_consumes(wrap):
    @wrap
    def f(x):
        g = (v for v in (1.0, 2.0))
        return x * sum(g) if np.iterable(g) else x

    return f(X).item()


@case
def repr_of_zip_consumes(wrap):
    @wrap
    def f(x):
        g = zip((1.0, 2.0), (3.0, 4.0))
        assert "zip" in f"{g}"
        return x * sum(a for a, b in g)

    return f(X).item()


@case
def iterator_compared_with_string(wrap):
    def total(x, weights):
        if weights == "auto":
            return x
        return x * sum(weights)

    return wrap(lambda x: total(x, (v for v in (1.0, 2.0))))(X).item()


REFUSED = [
    weak_proxy_getattr,
    union_with_text_copies_outside,
    heap_with_text_copies_objects,
    format_of_class_attribute,
    decimal_context,
    errstate_inside,
    log_float_of_object,
    methodcaller_outside,
    exception_str_with_object,
    recarray,
    format_reads_object_written_by_alias,
    format_reads_tensor_written_in_place,
    slot_of_dict_subclass,
    sub_with_callback,
    fromkeys_text,
    list_iter_in_traced_partially,
]


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
@pytest.mark.parametrize("run", CASES, ids=lambda run: run.__name__)
def test_it_does_what_it_does_eagerly(run):
    assert_same_as_eager(run, run in REFUSED)
