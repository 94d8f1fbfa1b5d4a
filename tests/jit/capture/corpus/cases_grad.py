"""Gradients: through control flow, to higher order, custom, and hooked."""

from corpus.names import BIG, MIX, NEG, POS, SMALL, F, case, data


@case("grad", max_captures=1)
def untaken_branch_would_be_nan(t):
    def f(x):
        if x.min() > 0:
            y = F.sqrt(x) * F.log(x)
        else:
            y = x * x
        return y

    t.each(t.jit(f), POS, NEG, [0.0, 1.0, 2.0])


@case("grad", max_captures=1)
def several_forwards_then_one_backward(t):
    def f(x, w):
        while x.sum() > 1:
            x = F.tanh(x * w)
        return x * w

    g, w = t.jit(f), t.x([0.6, 0.5, 0.7])
    xs = [t.x(BIG), t.x(SMALL), t.x(POS)]
    a, b, c = [t.call(g, x, w) for x in xs]
    t.backward((c * 3 + a * b).sum(), xs + [w])


@case("grad", max_captures=1)
def unused_expert_gets_no_gradient(t):
    """None, not zeros: momentum and weight decay would move a parameter with a zero gradient."""

    class Router(F.Layer):
        def __init__(self):
            super().__init__()
            self.a, self.b = F.linear(3, 2, 0), F.linear(3, 2, 1)

        def forward(self, x):
            return self.a(x) if x.sum() > 0 else self.b(x)

    net = Router()
    g = t.jit(net)
    for x in (POS, NEG):
        t.each(g, [x])
        t.see([p.grad is None for p in net.parameters()], "gradient is None")


@case("grad", max_captures=1)
def detach_straight_through(t):
    def f(x):
        hard = F.cast(x > 0.3, F.float32)
        soft = F.tanh(x)
        return soft + F.detach(hard - soft), F.detach(x) * x

    t.each(t.jit(f), POS, MIX)


@case("higher", max_captures=1)
def third_order_from_outside(t):
    def f(x):
        return F.sin(x) * F.tanh(x) + x * x * x * x

    t.each(t.jit(f), POS, MIX, order=3)


@case("higher", max_captures=1)
def second_order_through_branch(t):
    def f(x):
        if x.sum() > 0:
            return F.exp(x * 0.5) * x
        return F.cos(x) * x

    t.each(t.jit(f), POS, NEG, order=2)


@case("higher", max_captures=1)
def third_order_through_while(t):
    def f(x):
        y = F.sin(x)
        while y.sum() > 0.6:
            y = F.sin(y * x) * 0.6
        return y

    t.each(t.jit(f), POS, SMALL, [1.2, 1.4, 1.3], order=3)


@case("higher", max_captures=1)
def pde_residual_inside(t):
    class Poisson(F.Layer):
        def __init__(self):
            super().__init__()
            self.a, self.b = F.linear(1, 4, 0), F.linear(4, 1, 1)

        def forward(self, x):
            u = self.b(F.tanh(self.a(x)))
            du = F.grad(u.sum(), x, create_graph=True)[0]
            ddu = F.grad(du.sum(), x, create_graph=True)[0]
            residual = ddu + F.sin(x)
            return (residual * residual).sum()

    t.each(t.jit(Poisson()), data(0, 5, 1), data(1, 5, 1))


@case("higher", max_captures=1)
def gradient_descent_inside_loop(t):
    def energy(x):
        return (x * x * x * x).sum() * 0.05 + (x * x).sum()

    def f(x):
        while energy(x) > 0.5:
            x = x - 0.1 * F.derivative(energy, x)
        return x

    t.each(t.jit(f), POS, SMALL, BIG)


@case("custom", max_captures=1)
def pylayer_with_its_own_gradient(t):
    class Reverse(F.PyLayer):
        @staticmethod
        def forward(ctx, x):
            y = F.tanh(x)
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx, dy):
            (y,) = F.saved(ctx)
            return -2 * dy * y

    def f(x):
        return Reverse.apply(x * 2) + x

    t.each(t.jit(f), POS, MIX)


@case("custom", max_captures=1)
def pylayer_inside_loop(t):
    class Damp(F.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * 0.5

        @staticmethod
        def backward(ctx, dy):
            (x,) = F.saved(ctx)
            return dy * F.cos(x)

    def f(x):
        while x.sum() > 1:
            x = Damp.apply(x)
        return x * 3

    t.each(t.jit(f), POS, BIG, SMALL)


@case("custom")
def layer_hook_added_then_removed(t):
    net = F.Sequential(F.linear(3, 3, 0), F.linear(3, 2, 1))
    g = t.jit(net)
    t.each(g, [POS])
    handle = F.post_hook(net[0], lambda layer, inputs, output: output * 10)
    t.each(g, [POS])
    handle.remove()
    t.each(g, [POS])


@case("custom", max_captures=1)
def tensor_hook_inside(t):
    def shrink(grad):
        return grad * 0.25

    def f(x):
        h = F.sin(x)
        h.register_hook(shrink)
        return h * h + x

    t.each(t.jit(f), POS, MIX)


@case("grad", max_captures=1)
def one_output_with_respect_to_another(t):
    def f(x):
        hidden = F.tanh(x)
        return hidden, (hidden * hidden * x).sum()

    g = t.jit(f)
    for x in (POS, MIX):
        hidden, y = t.call(g, t.x(x))
        t.see(list(F.grad(y, [hidden])))


@case("grad", max_captures=1)
def independent_outputs_go_backward_separately(t):
    def f(a, b):
        return F.sin(a).sum(), F.exp(b).sum()

    a, b = t.x(POS), t.x(MIX)
    first, second = t.call(t.jit(f), a, b)
    t.backward(first, [a])
    t.backward(second, [b])
