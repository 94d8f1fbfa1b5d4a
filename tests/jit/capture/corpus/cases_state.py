"""Side effects, and everything that can change between two calls. The danger here is silence."""

import types

import numpy as np
from corpus.names import BIG, MIX, NEG, POS, SMALL, F, case, data

TEMPERATURE = 1.0


def activation(x):
    return F.tanh(x)


def tempered(x):
    return activation(x / TEMPERATURE)


@case("inplace", max_captures=1)
def write_into_argument(t):
    def f(cache, k, x):
        cache[k] = x
        cache.add_(F.ones_like(cache))
        return cache.sum(0)

    g, cache = t.jit(f), t.c(np.zeros((3, 3)))
    for k, x in [(0, POS), (2, NEG), (0, BIG)]:
        t.call(g, cache, t.i(k), t.c(x))


@case("inplace", max_captures=1)
def setitem_in_loop_with_gradient(t):
    def f(x, n):
        out = F.zeros([4, 3])
        for k in range(n):
            x = F.sin(x) + 0.2
            out[k] = x
        return out

    g = t.jit(f)
    for n in (2, 4, 1):
        t.check(g, t.x(MIX), t.i(n))


@case("inplace", max_captures=2)
def same_tensor_twice(t):
    def f(a, b):
        a.add_(F.ones_like(a))
        return a * b

    g, x = t.jit(f), t.c(MIX)
    t.call(g, t.c(POS), t.c(NEG))
    t.call(g, x, x)
    t.call(g, t.c(BIG), t.c(NEG))


@case("inplace", max_captures=1)
def constant_made_inside_is_fresh(t):
    def f(x):
        total = F.tensor([1.0, 2.0, 3.0])
        total.add_(x)
        return total, F.zeros([2])

    g = t.jit(f)
    first = t.call(g, t.c(POS))
    first[1].add_(t.c([5.0, 5.0]))
    t.call(g, t.c(NEG))
    t.see(first)


@case("inplace", max_captures=1)
def write_through_a_view(t):
    def f(x):
        y = x * 2
        row = y[0]
        row.add_(F.ones_like(row))
        y[1] = 0.0
        return y, row

    g = t.jit(f)
    for seed in range(2):
        t.call(g, t.c(data(seed, 3, 2)))


@case("effect")
def python_counter_on_self(t):
    class Warmup(F.Layer):
        def __init__(self):
            super().__init__()
            self.steps = 0

        def forward(self, x):
            self.steps += 1
            return x * min(1.0, self.steps / 3)

    layer = Warmup()
    g = t.jit(layer)
    for _ in range(5):
        t.each(g, POS)
        t.see(layer.steps)


@case("effect", max_captures=1)
def buffer_updated_in_one_branch(t):
    class Peak(F.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("peak", F.ones([1]))

        def forward(self, x):
            top = F.detach(x).max().reshape([1])
            if top > self.peak:
                self.peak = top
            return x / self.peak

    layer = Peak()
    g = t.jit(layer)
    for x in (SMALL, POS, NEG, BIG, POS):
        t.each(g, x)
        t.see(layer.peak)


@case("effect")
def append_to_outer_list(t):
    log = []

    def f(x):
        y = F.tanh(x)
        log.append(y.sum())
        return y

    g = t.jit(f)
    for x in (POS, NEG, MIX):
        t.call(g, t.c(x))
        t.see(log)


@case("effect", max_captures=1)
def method_mutates_object_in_branch(t):
    class Meter:
        def __init__(self):
            self.total = t.c(SMALL)

        def add(self, x):
            self.total = self.total + x

    meter = Meter()

    def f(x):
        if x.sum() > 0:
            meter.add(x)
        return x + meter.total

    g = t.jit(f)
    for x in (POS, NEG, BIG, NEG):
        t.call(g, t.c(x))
        t.see(meter.total)


@case("effect", max_captures=1)
def fresh_random_numbers(t):
    def f(x):
        return x + F.rand([16]), x + F.rand([16])

    g, x = t.jit(f), t.c(np.zeros(16))
    draws = [F.numpy(y).tobytes() for _ in range(3) for y in g(x)]
    t.see(len(set(draws)), "distinct draws")


@case("stale")
def global_read_by_callee(t):
    global TEMPERATURE

    def f(x):
        return tempered(x) + 1

    g = t.jit(f)
    for TEMPERATURE in (1.0, 4.0, 0.5, 1.0):  # noqa: B007
        t.each(g, POS)


@case("stale")
def global_function_rebound(t):
    global activation

    def f(x):
        return tempered(x) * 2

    g = t.jit(f)
    t.each(g, POS)
    activation = F.sin
    t.each(g, POS)


@case("stale")
def closure_cell_rebound(t):
    scale, offset = 2.0, t.c(POS)

    def f(x):
        return x * scale + offset

    g = t.jit(f)
    t.each(g, MIX)
    scale = -1.0
    t.each(g, MIX)
    offset = t.c(BIG)
    t.each(g, MIX)


@case("stale")
def nested_config_mutated(t):
    config = types.SimpleNamespace(loss={"weights": [1.0, 0.5]})

    def f(x):
        terms = [w * x ** (k + 1) for k, w in enumerate(config.loss["weights"])]
        return sum(terms) + config.loss.get("bias", 0.0)

    g = t.jit(f)
    t.each(g, POS)
    config.loss["weights"][1] = 3.0
    t.each(g, POS)
    config.loss["weights"].append(-1.0)
    t.each(g, POS)
    config.loss["bias"] = 7.0
    t.each(g, POS)


@case("stale")
def class_attribute_then_shadowed(t):
    class Net(F.Layer):
        slope = 0.5

        def forward(self, x):
            return x * self.slope

    layer = Net()
    g = t.jit(layer)
    t.each(g, POS)
    Net.slope = 2.0
    t.each(g, POS)
    layer.slope = -1.0
    t.each(g, POS)


@case("stale")
def train_eval_switch(t):
    net = F.Sequential(F.linear(3, 3, 0), F.BatchNorm1D(3), F.Dropout(1.0))
    g = t.jit(net)
    for seed, (norm, drop) in enumerate([(1, 1), (0, 0), (1, 0), (0, 0)]):
        net.train() if norm else net.eval()
        net[2].train() if drop else net[2].eval()
        t.call(g, t.c(data(seed, 4, 3)))
        t.see(list(net.state_dict().values()))


@case("stale")
def parameter_and_sublayer_replaced(t):
    class Net(F.Layer):
        def __init__(self):
            super().__init__()
            self.gain = F.param(POS)
            self.head = F.linear(3, 2, 0)

        def forward(self, x):
            return self.head(x * self.gain)

    net = Net()
    g = t.jit(net)
    t.each(g, [MIX])
    net.gain = F.param(BIG)
    t.each(g, [MIX])
    net.head = F.linear(3, 4, 1)
    t.each(g, [MIX])


@case("stale", max_captures=1)
def optimizer_steps_between_calls(t):
    net = F.Sequential(F.linear(3, 3, 0), F.linear(3, 1, 1))
    g, optimizer = t.jit(net), F.sgd(net, 0.05)
    for seed in range(4):
        t.each(g, data(seed, 2, 3))
        optimizer.step()


@case("stale")
def numpy_array_mutated(t):
    weights = np.array(POS, "float32")

    def f(x):
        return x * F.tensor(weights)

    g = t.jit(f)
    t.each(g, MIX)
    weights[1] = -4.0
    t.each(g, MIX)


@case("stale")
def attribute_read_only_in_untaken_branch(t):
    config = types.SimpleNamespace(penalty=2.0)

    def f(x):
        if x.sum() < 0:
            x = x * config.penalty
        return x + 1

    g = t.jit(f)
    t.each(g, POS)
    config.penalty = 5.0
    t.each(g, POS, NEG)
    config.penalty = 0.5
    t.each(g, NEG)


@case("signature")
def equal_python_values_of_different_type(t):
    def f(x, k):
        return (x if k is True else x * k + 1), type(k).__name__

    g = t.jit(f)
    for k in (1, 1.0, True, 2, 1):
        t.call(g, t.i([1, 2, 3]), k)


@case("signature", max_captures=4)
def shape_and_dtype_change(t):
    def f(x):
        return x.sum(-1) / x.shape[-1] + len(x.shape)

    g = t.jit(f)
    for shape, dtype in [((3,), "float32"), ((5,), "float32"), ((2, 5), "float32"), ((3,), "float64")] * 2:
        t.check(g, t.x(data(0, *shape), dtype))


@case("signature")
def stop_gradient_and_grad_mode_change(t):
    def f(x, w):
        return F.tanh(x * w)

    g = t.jit(f)
    with F.no_grad():
        t.see(F.needs_grad(t.call(g, t.x(POS), t.x(MIX))))
    t.check(g, t.x(POS), t.x(MIX))
    t.see(F.needs_grad(t.call(g, t.c(POS), t.c(MIX))))
    t.check(g, t.c(POS), t.x(MIX))
    t.check(g, t.x(POS), t.c(MIX))


@case("signature")
def function_argument_changes(t):
    def scaler(factor):
        return lambda x: x * factor

    def f(x, fn):
        return fn(x) + 1

    g = t.jit(f)
    for factor in (2.0, 3.0, 4.0):
        t.check(g, t.x(POS), scaler(factor))
    t.check(g, t.x(POS), F.sin)


@case("signature")
def object_argument_mutated(t):
    class Options:
        def __init__(self, depth):
            self.depth = depth

    def f(x, options):
        for _ in range(options.depth):
            x = F.sin(x) * 2
        return x

    g, options = t.jit(f), Options(1)
    t.check(g, t.x(POS), options)
    options.depth = 3
    t.check(g, t.x(POS), options)
    t.check(g, t.x(POS), Options(2))
