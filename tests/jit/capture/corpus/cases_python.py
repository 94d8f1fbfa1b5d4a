"""The Python that model authors write: containers, syntax, exceptions."""

import collections
import contextlib
import functools

from corpus.names import BIG, MIX, NEG, POS, SMALL, F, case

Moments = collections.namedtuple("Moments", "mean spread")


def residual(weight):
    def decorate(fn):
        @functools.wraps(fn)
        def wrapper(x, *args, **kwargs):
            return x + weight * fn(x, *args, **kwargs)

        return wrapper

    return decorate


@case("structure", max_captures=1)
def nested_containers_in_and_out(t):
    def f(batch):
        a, (b, c) = batch["a"], batch["rest"]
        stats = Moments(a.mean(), (b * c).sum())
        return {"stats": stats, "single": [a + b], "tag": batch["tag"] + "!", "none": None, "n": 3}

    g = t.jit(f)
    for a in (POS, NEG):
        t.check(g, {"a": t.x(a), "rest": (t.x(MIX), t.x(BIG)), "tag": "train"})


@case("structure", max_captures=1)
def dataclass_in_and_out(t):
    @F.dataclass
    class Particle:
        position: object
        velocity: object

    def f(p):
        velocity = p.velocity - 0.1 * F.sin(p.position)
        return Particle(p.position + 0.1 * velocity, velocity)

    g = t.jit(f)
    for x in (POS, NEG):
        t.check(g, Particle(t.x(x), t.x(MIX)))


@case("structure", max_captures=1)
def dict_updated_in_loop(t):
    def f(x):
        state = {"x": x, "total": F.zeros_like(x), "mode": "halve"}
        while state["x"].sum() > 1:
            for key in ("x", "total"):
                state[key] = state[key] * 0.5
            if state["mode"] == "halve":
                state.update(total=state["total"] + state["x"])
        return state

    t.each(t.jit(f), POS, SMALL, BIG)


@case("syntax")
def star_args_and_defaults(t):
    def f(x, /, *others, scale=2.0, **named):
        for other in others:
            x = x + other
        for key, value in named.items():
            x = x * value + len(key)
        return x * scale

    g = t.jit(f)
    t.check(g, t.x(POS))
    t.check(g, t.x(POS), t.x(NEG), t.x(MIX), scale=0.5)
    t.check(g, t.x(POS), gain=t.x(BIG))
    t.check(g, t.x(POS), g=t.x(BIG))


@case("syntax", max_captures=1)
def comprehensions_and_generators(t):
    def powers(x, n):
        term = x
        for _ in range(n):
            yield term
            term = term * x

    def f(x):
        k = 10
        terms = {k: p / (k + 1) for k, p in enumerate(powers(x, 4)) if k != 2}
        first, *rest = [terms[k] * s for k in sorted(terms) for s in (1, -0.5)]
        return first * k + sum(F.sin(r) for r in rest)

    t.each(t.jit(f), POS, NEG)


@case("syntax", max_captures=1)
def two_lambdas_on_one_line(t):
    up, down = (lambda x: x * 2 if x.sum() > 0 else x), (lambda x: x / 2 if x.sum() > 0 else -x)
    t.each(t.jit(down), POS, NEG)
    t.each(t.jit(lambda x: down(up(x) + 0.1)), POS, NEG)


@case("syntax", max_captures=1)
def decorated_functions(t):
    @residual(0.5)
    def inner(x, shift):
        return F.tanh(x + shift)

    @residual(2.0)
    @residual(-0.25)
    def f(x):
        return functools.partial(inner, shift=0.3)(x)

    t.each(t.jit(f), POS, NEG)


@case("syntax", max_captures=1)
def super_inside_branch(t):
    class Base(F.Layer):
        def __init__(self):
            super().__init__()
            self.w = F.param(MIX)

        def forward(self, x):
            return x * self.w

    class Child(Base):
        def forward(self, x):
            if x.sum() > 0:
                x = super().forward(x)
            return F.tanh(x)

    t.each(t.jit(Child()), POS, NEG)


@case("syntax", max_captures=1)
def private_names_and_properties(t):
    class Net(F.Layer):
        def __init__(self):
            super().__init__()
            self.__gain = 1.5
            self.log_w = F.param(POS)

        @property
        def w(self):
            return F.exp(self.log_w)

        def __mix(self, x):
            return x * self.w

        def forward(self, x):
            return self.__mix(x) * self.__gain

    t.each(t.jit(Net()), POS, NEG)


def fold(node):
    if isinstance(node, F.Tensor):
        return node
    left, right = node
    return F.tanh(fold(left) - 0.5 * fold(right))


@case("syntax", max_captures=2)
def recursion_over_a_tree(t):
    g = t.jit(fold)
    t.check(g, ((t.x(POS), t.x(NEG)), t.x(MIX)))
    t.check(g, (t.x(POS), (t.x(NEG), t.x(MIX))))
    t.check(g, ((t.x(BIG), t.x(SMALL)), t.x(POS)))


@case("syntax", max_captures=3)
def match_statement(t):
    def f(x, spec):
        match spec:
            case ("scale", factor) if x.sum() > 0:
                return x * factor
            case ("scale", _):
                return x * 0.1
            case {"shift": amount}:
                x = x + amount
            case _:
                x = F.tanh(x)
        return x

    g = t.jit(f)
    for spec in [("scale", 3.0), {"shift": 2.0}, "other"]:
        t.check(g, t.x(POS), spec)
        t.check(g, t.x(NEG), spec)


@case("syntax", max_captures=1)
def walrus_in_conditions(t):
    def f(x):
        while (norm := F.sqrt((x * x).sum())) > 1:
            x = x / (0.5 * norm + 0.75)
        if (top := x.max()) > 0:
            x = x + top
        return x * norm

    t.each(t.jit(f), BIG, SMALL, NEG)


@case("syntax", max_captures=1)
def nonlocal_written_in_loop(t):
    def f(x):
        total = F.zeros_like(x)

        def add(value):
            nonlocal total
            total = total + value

        while x.sum() > 1:
            add(x * x)
            x = x * 0.5
        add(x)
        return total

    t.each(t.jit(f), BIG, SMALL, POS)


@case("syntax", max_captures=1)
def no_grad_and_own_context_manager(t):
    settings = {"gain": 1.0}

    @contextlib.contextmanager
    def gain(value):
        old, settings["gain"] = settings["gain"], value
        try:
            yield
        finally:
            settings["gain"] = old

    def f(x):
        with F.no_grad():
            scale = F.abs(x).max()
        with gain(3.0):
            y = x / scale * settings["gain"]
        return y + x * settings["gain"]

    t.each(t.jit(f), POS, MIX)
    t.see(settings)


@case("exception", max_captures=1)
def assert_on_tensor(t):
    def f(x):
        assert (x > 0).all(), "needs positive input"
        return F.log(x)

    g = t.jit(f)
    t.each(g, POS)
    t.raises(AssertionError, "needs positive input", g, t.x(MIX))
    t.each(g, BIG)


@case("exception", max_captures=1)
def raise_in_branch(t):
    def f(x):
        if x.max() > 4:
            raise OverflowError("activation too large")
        return F.exp(x)

    g = t.jit(f)
    t.each(g, POS)
    t.raises(OverflowError, "activation too large", g, t.x(BIG))
    t.each(g, NEG)


@case("exception", max_captures=1)
def try_finally_with_early_return(t):
    options, last = {"gain": 2.0}, {}

    def f(x):
        try:
            shift = options["shift"]
        except KeyError:
            shift = 0.25
        try:
            if x.sum() < 0:
                return x * options["gain"]
            x = x + shift
        finally:
            last["x"] = F.detach(x)
        return x * x

    g = t.jit(f)
    for x in (POS, NEG, BIG):
        t.call(g, t.x(x))
        t.see(last)
