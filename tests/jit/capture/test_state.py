"""State that changes between calls is never stale, and side effects happen as often as in eager mode."""

import collections
import contextvars
import dataclasses
import enum
import functools
import linecache
import logging
import os
import threading
import time
import types
import warnings

import numpy as np
import pytest
from trial import compare, table

import oarlock as paddle
from oarlock import nn

SCENARIOS, scenario = table()
UP, DOWN = [0.5, 1.25, 0.75], [-0.5, -1.5, -0.25]
CALLS = 0


def after_each(t, function, *changes):
    """Calls the captured function before and after each change."""
    captured = t.jit(function)
    for change in (lambda: None, *changes):
        change()
        t.each(captured, UP, DOWN)


def setter(obj, name, value):
    return lambda: setattr(obj, name, value)


@scenario
def global_written_in_a_branch(t):
    global CALLS
    CALLS = 0

    def f(x):
        global CALLS
        if x.sum() > 0:
            CALLS += 1
        return x * CALLS

    after_each(t, f, lambda: globals().update(CALLS=10))
    t.see(CALLS)


@scenario
def global_deleted_twice(t):
    def f(x):
        global PASSING
        try:
            del PASSING
        except NameError:
            return -x
        return x

    after_each(t, f, lambda: globals().update(PASSING=1))


@scenario
def attributes_of_a_tuple(t):
    class Pair(collections.namedtuple("Pair", "first second")):
        pass

    def f(x):
        pair.calls += 1
        made = Pair(x, pair.first)
        made.scale = pair.scale
        kept.append(made)
        return x * pair.scale

    pair, kept = Pair(1, 2), []
    pair.scale, pair.calls = 2.0, 0
    after_each(t, f, setter(pair, "scale", 3.0))
    t.see([pair.calls, [made.scale for made in kept]])


@scenario
def fields_of_a_built_in_tuple(t):
    holder = types.SimpleNamespace(now=time.gmtime(0))
    after_each(
        t, lambda x: x * holder.now.tm_sec, *[setter(holder, "now", time.gmtime(n)) for n in (1, 2, 3)]
    )


@scenario
def a_field_that_stays_on_its_class(t):
    @dataclasses.dataclass
    class Options:
        scale: float
        turns: int = dataclasses.field(default=2, init=False)

    after_each(t, lambda x: (x * Options(2.0).turns, vars(Options(2.0))))


@scenario
def members_of_a_frozenset(t):
    class Term:
        weight = 2.0

    terms = frozenset([term := Term()])
    after_each(t, lambda x: x * sum(each.weight for each in terms), setter(term, "weight", 3.0))


@scenario
def a_changing_number_that_the_function_needs(t):
    def f(x):
        return {at: getattr(holder, f"w{at}") * x for at in range(holder.depth)}

    holder = types.SimpleNamespace(depth=1, w0=2.0, w1=3.0, w2=5.0, w3=7.0)
    after_each(t, f, *[setter(holder, "depth", depth) for depth in (2, 3, 4)])


@scenario
def a_partial_made_in_a_branch(t):
    def f(x):
        if x.sum() > 0:
            step = functools.partial(paddle.scale, x * 2, bias=1.0)
        else:
            step = functools.partial(paddle.scale, x, bias=2.0)
        return step(3.0)

    after_each(t, f)


@scenario
def builtin_shadowed_later(t):
    after_each(
        t, lambda x: x * round(2.6), lambda: globals().update(round=int), lambda: globals().pop("round")
    )


@scenario
def equal_values_of_other_types(t):
    box = types.SimpleNamespace(v=1)
    values = True, 1.0, np.float32(1), np.int64(1), 0.0, -0.0, (1,), (1.0,), frozenset([1]), frozenset([True])
    after_each(t, lambda x: (x, repr(box.v)), *[setter(box, "v", value) for value in values])


@scenario
def class_changed(t):
    class A:
        k = 2

        def f(self, x):
            return x * self.k

    class B(A):
        pass

    b = B()
    after_each(
        t,
        lambda x: b.f(x),
        setter(A, "k", 3),
        setter(B, "k", 4),
        setter(b, "k", 5),
        setter(B, "k", property(lambda self: 6)),
        setter(B, "f", lambda self, x: -x),
        setter(b, "__class__", A),
        setter(b, "f", paddle.tanh),
        setter(b, "__dict__", {"k": 7}),
    )


@scenario
def base_class_replaced(t):
    class A:
        k = 2

    class Other:
        k = 3

    class B(A):
        pass

    after_each(t, lambda x: x * B().k, setter(B, "__bases__", (Other,)))


@scenario
def state_on_a_metaclass(t):
    class Meta(type):
        k = 2

        @property
        def scale(cls):
            return cls.factor

        def __getitem__(cls, at):
            return cls.factor * at

    class A(metaclass=Meta):
        factor = 2

    after_each(t, lambda x: (x * A.scale, A.k, A[2]), setter(A, "factor", 3), setter(Meta, "k", 5))


@scenario
def class_attribute_as_a_counter(t):
    class A:
        made = 0

        def __init__(self):
            type(self).made += 1

    after_each(t, lambda x: x * A().made, setter(A, "made", 20))
    t.see(A.made)


@scenario
def function_changed(t):
    def g(x, k=2, *, b=1):
        return x * k + b + g.extra

    def other(x, k=2, *, b=1):
        return x - k - g.extra

    g.extra = 0
    after_each(
        t,
        lambda x: g(x),
        setter(g, "__defaults__", (3,)),
        lambda: g.__kwdefaults__.update(b=5),
        setter(g, "extra", 4),
        setter(g, "__code__", other.__code__),
    )


@scenario
def mutable_default(t):
    def f(x, seen=[]):  # noqa: B006
        seen.append(1)
        return x * len(seen)

    after_each(t, f)


@scenario
def slots_and_descriptors(t):
    class Doubled:
        def __get__(self, obj, kind):
            return obj.raw * 2

        def __set__(self, obj, value):
            obj.raw = value

    class A:
        __slots__ = ("raw", "maybe")
        v = Doubled()

    a = A()
    a.v = 1

    def f(x):
        if x.sum() > 0:
            a.v += 1
        return x * a.v * getattr(a, "maybe", 1)

    after_each(t, f, setter(a, "maybe", 3), setter(a, "raw", 0), lambda: delattr(a, "maybe"))
    t.see(a.raw)


@scenario
def enum_member_with_state(t):
    class Mode(enum.Enum):
        A = [1]

    Mode.A.scale = 2
    f = lambda x: x * Mode.A.scale * Mode.A.value[0]
    after_each(t, f, setter(Mode.A, "scale", 3), lambda: Mode.A.value.insert(0, 5))


@scenario
def containers_changed(t):
    d, s, q, items = {"a": 1}, {1}, collections.deque([1]), [[1], 2]

    def f(x):
        return x, list(d.items()), d.get("b"), 2 in s, sorted(s), q[-1], items == [[1], 2], str(items), f"{d}"

    changes = lambda: d.update(b=2), lambda: d.update(a=d.pop("a")), lambda: s.add(2), lambda: q.append(4)
    after_each(t, f, *changes, lambda: items[0].append(3))


@scenario
def views_of_a_dict(t):
    d = {"a": 1}
    values, proxy = d.values(), types.MappingProxyType(d)
    after_each(
        t, lambda x: (x * sum(values), len(values), proxy["a"], dict(proxy)), lambda: d.update(a=2, b=3)
    )


@scenario
def live_view_made_inside(t):
    d = {"a": 1}

    def f(x):
        values = d.values()
        d["a"] += 1
        return x * sum(values)

    after_each(t, f)


@scenario
def outside_containers_written(t):
    log, q, s = [], collections.deque(maxlen=3), set()
    counts, cache = collections.defaultdict(int), collections.OrderedDict(a=1, b=2)

    def f(x):
        if x.sum() > 0:
            log.append(x.sum())
            counts["up"] += 1
        q.append(x.detach())
        s.add(len(s) % 3)
        cache["a"] = cache.pop("a") + 1
        return sum(q)

    after_each(t, f, log.clear, counts.clear)
    t.see((log, q, s, counts, cache))


@scenario
def least_recently_used(t):
    cache = collections.OrderedDict(a=1, b=2, c=3)

    def f(x):
        cache.move_to_end(next(iter(cache)))
        key, value = cache.popitem(last=False)
        cache[key + "!"] = value
        return x * value

    after_each(t, f)
    t.see(cache)


@scenario
def numpy_arrays(t):
    a = np.ones(3, "float32")
    f = lambda x: (
        x * paddle.to_tensor(a),
        x * float(a[0]),
        x + paddle.to_tensor(a * 2),
        a.sum(),
        [*a],
        len(a),
    )
    after_each(t, f, lambda: a.fill(2))


@scenario
def objects_with_their_own_equality(t):
    @dataclasses.dataclass(unsafe_hash=True)
    class Config:
        k: int

    config, table = Config(1), {Config(1): 2, Config(2): 3}
    f = lambda x: (x * table[config], config == Config(1), [config] == [Config(2)], str(config))
    after_each(t, f, setter(config, "k", 2))


@scenario
def text_that_reads_other_state(t):
    box = types.SimpleNamespace(name="a")

    class Named:
        def __repr__(self):
            return box.name

    named = Named()
    after_each(t, lambda x: (x, str(named), f"{[named]}", str(box)), setter(box, "name", "b"))


@scenario
def printing_changed_state(t):
    box, items = types.SimpleNamespace(n=0), []

    def f(x):
        box.n += 1
        items.append(box.n % 2)
        print(box, items)
        return x

    after_each(t, f)


@scenario
def comparisons_that_read_other_state(t):
    sign = [1]

    class Item:
        def __init__(self, k):
            self.k = k

        def __lt__(self, other):
            return self.k * sign[0] < other.k * sign[0]

        def __eq__(self, other):
            return sign[0] > 0

    items = [Item(1), Item(2)]
    f = lambda x: (x * sorted(items)[0].k, items.index(items[1]), items[:1] == items[1:])
    after_each(t, f, lambda: sign.insert(0, -1))


@scenario
def partial_and_bound_method(t):
    box = types.SimpleNamespace(f=functools.partial(paddle.scale, scale=2.0), get={"k": 1}.get)
    f = lambda x: box.f(x) * box.get("k")
    after_each(t, f, lambda: box.f.keywords.update(scale=3.0), lambda: box.get.__self__.update(k=4))


@scenario
def cached_function_and_property(t):
    k = [2]
    lookup = functools.cache(lambda: k[0])

    class A:
        @functools.cached_property
        def v(self):
            return k[0]

    a = A()
    after_each(
        t, lambda x: x * lookup() * a.v, lambda: k.insert(0, 3), lookup.cache_clear, lambda: delattr(a, "v")
    )


@scenario
def environment_variable(t):
    f = lambda x: (
        x * int(os.environ.get("OARLOCK_TEST_SCALE", "2")) + len(os.getenv("OARLOCK_TEST_SCALE", ""))
    )
    after_each(
        t, f, lambda: os.environ.update(OARLOCK_TEST_SCALE="3"), lambda: os.environ.pop("OARLOCK_TEST_SCALE")
    )


@scenario
def thread_local_and_context_variable(t):
    local, variable = threading.local(), contextvars.ContextVar("k", default=1)
    local.k = 2
    after_each(t, lambda x: x * local.k * variable.get(), setter(local, "k", 3), lambda: variable.set(5))


@scenario
def closure_that_leaves(t):
    def f(x):
        count = 0

        def step():
            nonlocal count
            count += 1
            return x * 2 * count

        step()
        return step

    captured = t.jit(f)
    first, second = captured(t.x(UP)), captured(t.x(DOWN))
    t.see((first(), first(), second(), first.__qualname__))


@scenario
def warnings_and_logging(t):
    class Keep(logging.Handler):
        def emit(self, record):
            t.see(record.getMessage())

    logger = logging.Logger("steps")
    logger.addHandler(Keep())

    def f(x):
        if x.sum() > 0:
            warnings.warn("positive", stacklevel=1)
            logger.warning("sum %.2f", float(x.sum()))
        return x

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        after_each(t, f, lambda: logger.setLevel(logging.ERROR))
    t.see([str(warning.message) for warning in caught])


@scenario
def effects_before_an_error(t):
    log = []

    def f(x):
        log.append("before")
        if x.sum() < 0:
            raise AssertionError(f"the sum is {float(x.sum())}")
        log.append("after")
        return x

    captured = t.jit(f)
    t.raises(AssertionError, "the sum is", captured, t.x(DOWN))
    t.reruns = 1  # for the value in its message
    t.each(captured, UP)
    t.see(log)


@scenario
def layers_chosen_by_a_tensor(t):
    class Experts(nn.Layer):
        def __init__(self):
            super().__init__()
            self.listed = nn.LayerList([nn.Linear(3, 3) for _ in range(3)])
            self.named = nn.LayerDict({"up": nn.Linear(3, 3), "down": nn.Tanh()})
            self.scales = nn.ParameterList([self.create_parameter([3]) for _ in range(3)])
            self.chain = nn.Sequential(nn.Tanh(), nn.Linear(3, 3), nn.ReLU())

        def forward(self, x):
            at = x.argmax()
            y = self.listed[at](x) * self.scales[int(at)] + self.chain[at](x)
            for layer in self.listed[1:]:
                y = layer(y)
            for k in range(at):
                y = self.listed[k](y)
            return self.named["up" if x.sum() > 0 else "down"](y)

    net = t.jit(Experts())
    t.each(net, UP, DOWN, [2.0, 0.0, 0.0])
    net.listed.append(nn.Linear(3, 3))
    net.named["down"] = nn.Sigmoid()
    t.each(net, UP, DOWN)


@scenario
def layer_inspects_itself(t):
    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Linear(3, 3), nn.Dropout(0.5)
            self.register_buffer("seen", paddle.zeros([3]))

        def forward(self, x):
            for _, layer in self.named_children():
                x = layer(x)
            self.seen = self.seen + x.detach()
            self.last = x
            return x + sum((p * p).sum() for p in self.parameters()), list(self.state_dict())

    net = t.jit(Net())
    for change in (net.train, net.eval, setter(net, "c", nn.Linear(3, 3)), lambda: delattr(net, "a")):
        change()
        t.each(net, UP, DOWN)
        t.see((net.seen, net.last))


@scenario
def layer_made_inside(t):
    def f(x):
        return nn.Sequential(nn.ReLU(), nn.Softmax())(x) + nn.MSELoss()(x, x * 2)

    after_each(t, f)


@scenario
def mode_switched_inside(t):
    net = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.5))

    def f(x):
        net.eval()
        y = net(x)
        net.train()
        return y + net(x)

    after_each(t, f, net.eval)
    t.see(net[1].training)


@scenario
def captured_functions_inside_one_another(t):
    k = [2]
    inner = t.jit(lambda x: x * k[0] if x.sum() > 0 else x, watch=False)
    net = t.jit(nn.Linear(3, 3), watch=False)
    after_each(t, lambda x: net(inner(x)), lambda: k.insert(0, 3))


@scenario
def notebook_cells(t):
    namespace = {"__name__": "__main__", "paddle": paddle}

    def run(number, text):
        name = f"<ipython-input-{number}-0123>"
        linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
        exec(compile(text, name, "exec"), namespace)

    run(1, "def g(x):\n    return paddle.tanh(x) if x.sum() > 0 else -x\n")
    run(2, "import math\nk = 2\ndef f(x):\n    return g(x) * math.sqrt(k)\n")
    after_each(t, namespace["f"], lambda: run(3, "k = 3"), lambda: run(4, "g = lambda x: x * x"))


@pytest.mark.parametrize("run", SCENARIOS, ids=lambda run: run.__name__)
def test_scenario_matches_eager(run):
    compare(run, "reference")
