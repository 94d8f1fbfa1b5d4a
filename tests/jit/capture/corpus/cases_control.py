"""Control flow and shapes that depend on tensor values."""

from corpus.names import BIG, MIX, NEG, POS, SMALL, F, case, data


@case("basic", max_captures=1)
def straight_line(t):
    def f(x, w):
        return F.tanh(F.matmul(x, w)).sum(0) * 2 + 1

    g = t.jit(f)
    for seed in range(3):
        t.check(g, t.x(data(seed, 2, 3)), t.x(data(seed + 9, 3, 4)))


@case("basic", max_captures=1)
def small_mlp(t):
    class Net(F.Layer):
        def __init__(self):
            super().__init__()
            self.blocks = F.LayerList([F.linear(3, 3, seed) for seed in range(3)])

        def forward(self, x):
            for block in self.blocks:
                x = x + F.tanh(block(x))
            return x

    t.each(t.jit(Net()), data(0, 2, 3), data(1, 2, 3))


@case("branch", max_captures=1)
def elif_ladder(t):
    def f(x):
        total = x.sum()
        if total > 5:
            y = x / total
        elif total > 1:
            y = x * x
        elif total > 0:
            y = F.exp(x)
        else:
            y = -x
        return y + 1

    t.each(t.jit(f), POS, BIG, NEG, SMALL, POS)


@case("branch", max_captures=1)
def ternary_and_or_not(t):
    def f(x, y):
        a = x * y if x.sum() > 0 and not y.sum() > 0 else x + y
        return F.sin(a) if x.max() > 2 or y.min() < -1 else a

    g = t.jit(f)
    for x, y in [(POS, NEG), (POS, POS), (NEG, POS), (BIG, SMALL)]:
        t.check(g, t.x(x), t.x(y))


@case("branch", max_captures=1)
def chained_comparison(t):
    def f(x):
        if 0.1 < x.mean() <= 2 < x.sum():
            return x * 3
        return x - 1

    t.each(t.jit(f), POS, BIG, NEG, [0.2, 0.3, 0.4])


@case("branch", max_captures=1)
def short_circuit_protects_index(t):
    def f(x, k):
        if k < 3 and x[k] > 0:
            return x * x[k]
        return x * 0.5

    g = t.jit(f)
    for k in (0, 1, 7, 2):
        t.check(g, t.x(MIX), t.i(k))


@case("branch", max_captures=1)
def many_independent_branches(t):
    """2**24 paths: the graph has to merge after each branch, not enumerate them."""

    def f(x):
        y = x[0]
        for k in range(24):
            if x[k] > 0:
                y = y * 0.9 + x[k]
            else:
                y = F.sin(y) - x[k]
        return y

    t.each(t.jit(f), data(0, 24), data(1, 24), data(2, 24))


def squash(h):
    if F.abs(h).max() > 2:
        return F.tanh(h)
    return h


@case("branch", max_captures=1)
def branch_in_sublayer_callee(t):
    class Cell(F.Layer):
        def __init__(self):
            super().__init__()
            self.fc = F.linear(3, 3, 1)

        def forward(self, x):
            return squash(self.fc(x))

    t.each(t.jit(F.Sequential(Cell(), F.linear(3, 2, 2))), [SMALL], [BIG], [NEG])


@case("loop", max_captures=1)
def while_until_small(t):
    def f(x):
        while (x * x).sum() > 0.5:
            x = x * 0.6
        return x

    t.each(t.jit(f), POS, BIG, SMALL)


@case("loop", max_captures=1)
def range_of_tensor_with_continue(t):
    def f(x, n):
        total = F.zeros_like(x)
        for k in range(1, n):
            if k % 3 == 0:
                continue
            total = total + F.sin(x * k)
        return total

    g = t.jit(f)
    for n in (5, 2, 0, 8):
        t.check(g, t.x(POS), t.i(n))


@case("loop", max_captures=1)
def python_for_break_else(t):
    def f(x):
        for rate in (0.5, 0.25, 0.125):
            x = x * rate
            if x.sum() < 0.5:
                break
        else:
            x = x + 100
        return x * rate

    t.each(t.jit(f), SMALL, POS, BIG, [40.0, 50.0, 60.0])


@case("loop", max_captures=1)
def return_from_nested_loops(t):
    def f(x, n):
        for i in range(n):
            for j in range(i + 1):
                x = x * 1.25 + 0.01 * j
                if x.sum() > 12:
                    return x - i
        return -x

    g = t.jit(f)
    for x, n in [(POS, 2), (POS, 6), (BIG, 3), (NEG, 0)]:
        t.check(g, t.x(x), t.i(n))


@case("loop", max_captures=1)
def while_true_newton(t):
    def f(a):
        root = a * 0.5 + 0.5
        while True:
            better = 0.5 * (root + a / root)
            if F.abs(better - root).max() < 1e-3:
                break
            root = better
        return better

    t.each(t.jit(f), POS, BIG, SMALL, [1.0, 1.0, 1.0])


@case("loop", max_captures=2)
def rows_enumerate_zip(t):
    def f(xs, gates):
        h = F.zeros_like(xs[0])
        for k, (row, gate) in enumerate(zip(xs, gates), 1):
            h = F.tanh(h * gate + row / k)
        return h

    g = t.jit(f)
    for seed, n in [(0, 4), (1, 4), (2, 2)]:
        t.check(g, t.x(data(seed, n, 3)), t.x(data(seed + 5, n)))


@case("loop", max_captures=1)
def over_a_thousand_iterations(t):
    def f(x, n):
        k = 0
        while k < n:
            x = x * 0.9995 + 0.0001
            k += 1
        return x

    g = t.jit(f)
    for n in (3, 1200, 40):
        t.check(g, t.x(POS, "float64"), t.i(n))


@case("list", max_captures=1)
def append_then_stack(t):
    def f(x, n):
        states = []
        for _ in range(n):
            x = F.tanh(x) + 0.3
            states.append(x)
        return F.stack(states)

    g = t.jit(f)
    for n in (3, 1, 6):
        t.check(g, t.x(MIX), t.i(n))


@case("list", max_captures=1)
def append_only_some(t):
    def f(xs):
        kept = [xs[0]]
        for row in xs:
            if row.sum() > 0:
                kept.append(row * 2)
        return F.concat(kept) / len(kept)

    t.each(t.jit(f), [POS, NEG, BIG], [NEG, NEG, MIX], [POS, POS, POS])


@case("list", max_captures=1)
def read_back_from_history(t):
    def f(x):
        history = [x, x * 1.5]
        while history[-1].sum() < 12:
            history.append(history[-1] + history[-2])
        last = history.pop()
        return last * history[-1]

    t.each(t.jit(f), POS, BIG, SMALL)


@case("list", max_captures=1)
def greedy_decoder(t):
    class Decoder(F.Layer):
        def __init__(self):
            super().__init__()
            self.table = F.param(data(3, 5, 3))
            self.out = F.linear(3, 5, 4)

        def forward(self, h):
            tokens, score = [], 0.0
            for _ in range(6):
                logits = self.out(h)
                token = logits.argmax()
                tokens.append(token)
                score = score + logits.max()
                if token >= 3:
                    break
                h = F.tanh(h + self.table[token])
            return F.stack(tokens), score

    t.each(t.jit(Decoder()), POS, NEG, MIX, [2.0, -1.0, -3.0], [-2.0, 3.0, 1.0])


@case("carried", max_captures=1)
def defined_in_one_branch(t):
    def f(x):
        large = x.sum() > 2
        if large:
            scale = x.max()
            x = x / scale
        y = F.sin(x)
        if large:
            y = y * scale
        return y

    t.each(t.jit(f), SMALL, BIG, NEG, POS)


@case("carried", max_captures=1)
def python_scalars_in_loop(t):
    def f(x):
        steps, rate, clipped = 0, 1, False
        while x.sum() > 0.2:
            x = x * 0.5
            steps += 1
            rate = rate / 3
            if steps > 4:
                clipped = True
        return x * rate + steps, steps, clipped

    g = t.jit(f)
    for x in (POS, SMALL, BIG):
        t.check(g, t.x(x, "float64"))


@case("carried", max_captures=1)
def none_until_first_iteration(t):
    def f(x, n):
        velocity = None
        for _ in range(n):
            velocity = F.sin(x) if velocity is None else 0.5 * velocity + F.sin(x)
            x = x - 0.1 * velocity
        return x

    g = t.jit(f)
    for n in (3, 0, 1):
        t.check(g, t.x(POS), t.i(n))


@case("carried", max_captures=1)
def shape_grows_in_loop(t):
    def f(x):
        while x.sum() < 9:
            x = F.concat([x, x[-2:] * 1.5])
        return x / x.shape[0]

    t.each(t.jit(f), POS, BIG, SMALL)


@case("carried", max_captures=1)
def branches_differ_in_rank(t):
    def f(x):
        if x.sum() > 0:
            y = F.stack([x, x * x])
        else:
            y = x.sum()
        return y * 2

    t.each(t.jit(f), POS, NEG, BIG)


@case("dynshape", max_captures=1)
def boolean_mask(t):
    def f(x):
        picked = x[x > 0]
        return picked * picked, picked.sum()

    t.each(t.jit(f), POS, MIX, [-1.0, 2.0, -3.0])


@case("dynshape", max_captures=1)
def branch_on_masked_length(t):
    def f(x):
        picked = x[x > 0.3]
        if picked.shape[0] == 0:
            return x.sum() * 0.1
        return picked.sum() / picked.shape[0]

    t.each(t.jit(f), POS, NEG, MIX)


@case("dynshape", max_captures=1)
def slice_by_tensor_length(t):
    def f(x, n):
        return F.concat([x[n:], x[:n] * 2]), x[:n].mean()

    g = t.jit(f)
    for n in (2, 5, 1):
        t.check(g, t.x(data(n, 6)), t.i(n))
