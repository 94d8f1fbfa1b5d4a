"""Random functions of one example, with control flow, under `oarlock.func`.

`vmap` is compared with a loop, bit for bit. Each way to a derivative is compared with `paddle.grad` in eager mode.

    python -m fuzzing.transforms FIRST END [SHARE]

Only one program in SHARE also gets a composition of transforms, which takes most of the time.
"""

import collections
import linecache
import math
import random
import sys
import textwrap
import traceback
import warnings

import numpy as np

import oarlock as paddle
from bits import assert_same_bits
from oarlock import func
from oarlock.jit.func import compiling
from oarlock.jit.transforms.functional import mapping

from .thresholds import thresholds

VECTORS, EXAMPLES = "abc", 5
HEAD = """\
def f(x, n, w, m):
    a, b, c = x * w, paddle.sin(x) + w, x
    s, t, k, kept = x.sum(), 0.5, 1, [x]
    flag = x[1] > 0
"""


class Writer:
    """`a`, `b` and `c` have 3 elements, `s` is a 0-d tensor, `t` a float and `k` an int. `n` varies by example.

    `flag` is a test that several branches may share.
    """

    def __init__(self, seed):
        self.rng, self.loops = random.Random(seed), 0
        self.has_lists = self.rng.random() < 0.2
        self.shares_tests = self.rng.random() < 0.4

    def pick(self, *options):
        option = self.rng.choice(options)
        return option() if callable(option) else option

    def vector(self, depth=2):
        if not depth or self.rng.random() < 0.15:
            return self.pick(*VECTORS, *VECTORS, "x", "w")
        u, v = self.vector(depth - 1), self.vector(depth - 1)
        return self.pick(
            f"paddle.sin({u})",
            f"paddle.tanh({u} * {v})",
            f"({u} + {v}) * 0.5",
            f"paddle.cos({u} * {self.scalar(0)})",
            f"paddle.tanh({u} @ m)",
            f"paddle.tanh(m @ {u})",
            f"({u} * t)",
            f"paddle.where({u} > 0.1, {u}, {v} * 0.3)",
            f"paddle.roll({u}, 1)",
            f"paddle.concat([({u})[1:], ({v})[:1]])",
            f"paddle.stack([({u})[2], {self.scalar(0)}, ({v})[k % 3]])",
            f"paddle.nn.functional.softmax({u})",
            f"paddle.cumsum({u}) * 0.3",
            f"({u})[paddle.argsort(x + w)]",
            f"({u} - {v} * 0.5).detach()",
            f"m[n % 3] * {u}",
            f"paddle.nn.functional.layer_norm({u} + x * w, [3], epsilon=0.1)",
            f"paddle.linalg.solve(m @ m.T + paddle.eye(3, dtype=m.dtype), {u})",
            "paddle.full([3], t, x.dtype)",
            f"func.checkpoint(lambda z: paddle.sin(z * w) * z)({u})",
        )

    def scalar(self, depth=1):
        if not depth:
            return self.pick("s", "s", "x[0]", "w[1]", "a[k % 3]")
        u = self.vector(depth)
        return self.pick(
            f"({u}).mean()", f"paddle.sin({u} @ {self.vector(0)})", f"({u})[1]", f"paddle.logsumexp({u})"
        )

    def test(self, depth=1):
        if self.shares_tests and self.rng.random() < 0.7:
            return self.pick("flag", "flag", "not flag")
        bound = round(self.rng.uniform(-0.5, 0.5), 3)
        simple = [f"{self.scalar(1)} > {bound}", f"x[{self.rng.randrange(3)}] < {bound}"] * 2
        simple += [f"w[0] > {bound}", "n % 2 == 0", "k > 2", f"t > {abs(bound)}"]
        if depth and self.rng.random() < 0.2:
            return f"({self.test(0)} {self.pick('and', 'or', 'and not')} {self.test(0)})"
        return self.pick(*simple)

    def assignment(self):
        name, other = self.rng.sample(VECTORS, 2)
        options = [f"{name} = {self.vector()}"] * 6 + [
            f"s = {self.scalar()}",
            f"{name}, {other} = {other}, {name}",
            f"{name} = {other}",
            f"{name} = {self.vector(1)} if {self.test(0)} else {other}",
            f"{name} = {other} * 1; {name}[{self.pick('0', 'k % 3', 'n % 3')}] = {self.scalar(0)}",
            f"k = {self.pick('k + 1', '(k * 3 + int(n)) % 5', 'k // 2 + int(x[1] > 0)')}",
            f"t = {self.pick('math.cos(float(x[2]) + t)', '(abs(t) + 0.3) ** -0.2', 'min(t / (k + 1), 0.4)')}",
            # A square root that is NaN for the examples that do not use it.
            f"root = paddle.sqrt({other}[0] - 0.2)\nif {other}[0] > 0.3:\n    {name} = {name} * root",
            f"if {other}[1] > 0.1:\n    s = paddle.log({other}[1] * (w[2] * w[2] + 1))",
            "if n < 3:\n    s = s * 0.5 + w[n]",
        ]
        if self.has_lists:
            options += [f"kept.append({other})"] * 3 + [
                f"{name} = kept[-1]",
                f"{name} = paddle.stack(kept).mean(0)",
            ]
        if self.shares_tests:
            options += [f"flag = {self.scalar(0)} > 0.05"]
            options += [f"{name} = {self.vector(1)} if flag else {self.vector(1)}"] * 8
        return self.pick(*options)

    def block(self, depth, in_loop):
        return "\n".join(self.statement(depth, in_loop) for _ in range(self.rng.randint(1, 3)))

    def statement(self, depth, in_loop):
        inner = lambda in_loop: textwrap.indent(self.block(depth - 1, in_loop), "    ")
        chance = self.rng.random()
        if not depth or chance < 0.45:
            return self.assignment()
        if chance < 0.6:
            otherwise = f"\nelse:\n{inner(in_loop)}" if self.rng.random() < 0.5 else ""
            return f"if {self.test()}:\n{inner(in_loop)}{otherwise}"
        if chance < 0.72:
            jump = self.pick("break", "continue", self.result) if in_loop else self.result()
            return f"if {self.test()}:\n    {jump}"
        return self.loop(inner(True))

    def loop(self, body):
        self.loops += 1
        turn = f"i{self.loops}"
        return self.pick(
            f"for {turn} in range(n):\n{body}",
            f"for {turn} in range({self.pick(2, 'int(w[0] > 0) + 2')}):\n{body}",
            f"{turn} = 0\nwhile {turn} < 4 and {self.test(0)}:\n    {turn} += 1\n{body}",
            f"{turn} = x[0] * x[0] + 0.3\nwhile {turn} < 2:\n    {turn} = {turn} * 1.9\n{body}",
        )

    def result(self):
        return f"return {self.vector(1)} * a + {self.pick('b', 'c', 'b * s', 'c * t')}"

    def program(self):
        inner = textwrap.indent(self.block(1, False), "    ")
        control = f"if {self.test()}:\n{inner}" if self.rng.random() < 0.4 else self.loop(inner)
        parts = [self.block(2, False), control]
        self.rng.shuffle(parts)
        return HEAD + textwrap.indent("\n".join([*parts, self.result()]), "    ") + "\n"


def function_of(source, seed):
    name, scope = f"<transforms {seed}>", {"paddle": paddle, "math": math, "func": func}
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), scope)
    return scope["f"]


def leaves(*tensors):
    return [paddle.to_tensor(x.numpy(), stop_gradient=False) for x in tensors]


def slopes(y, inputs):
    """By the tape, and zeros for what is unused."""
    found = paddle.grad(y, inputs, create_graph=True, allow_unused=True)
    return [paddle.zeros_like(x) if slope is None else slope for x, slope in zip(inputs, found)]


def assert_close(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        assert np.isfinite(want.numpy()).all(), "the program should have finite derivatives"
        np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-7, atol=1e-8)


class Case:
    """Every program gets `check_vmap` and `check_jvp`, and one of `MORE`."""

    def __init__(self, seed, source=None):
        self.source = source or Writer(seed).program()
        self.f, rng = function_of(self.source, seed), np.random.default_rng(seed)
        normal = lambda *shape: paddle.to_tensor(rng.normal(size=shape) * 0.7)
        self.xs, self.w, self.m = normal(EXAMPLES, 3), normal(3), normal(3, 3)
        self.ns = paddle.to_tensor(rng.permutation(EXAMPLES))
        self.u, self.v = normal(3), (normal(3), normal(3), normal(3, 3))
        self.dims = (0, 0, None, None)
        self.batch = self.xs, self.ns, self.w, self.m

    def loop(self, function, xs, w, m):
        found = [function(xs[at], self.ns[at], w, m) for at in range(EXAMPLES)]
        return (
            [paddle.stack(part) for part in zip(*found)]
            if isinstance(found[0], tuple)
            else paddle.stack(found)
        )

    def loss(self, x, n, w, m):
        return (self.f(x, n, w, m) * self.u).sum()

    def by_tape(self, x, n, w, m):
        inputs = leaves(x, w, m)
        return tuple(slopes(self.loss(inputs[0], n, *inputs[1:]), inputs))

    def tangent(self, x, n, w, m):
        return func.jvp(lambda x, w, m: self.loss(x, n, w, m), (x, w, m), self.v)[1]

    def check_vmap(self):
        assert_same_bits(
            func.vmap(self.f, self.dims)(*self.batch), self.loop(self.f, self.xs, self.w, self.m)
        )

    def check_jvp(self, backend="CINN"):
        along = lambda *example: sum((g * v).sum() for g, v in zip(self.by_tape(*example), self.v))
        alone = self.loop(
            paddle.jit.to_static(self.tangent, backend=backend, full_graph=True), self.xs, self.w, self.m
        )
        assert_close([alone], [self.loop(along, self.xs, self.w, self.m)])
        return alone

    def vmap_of_jvp(self):
        assert_same_bits(func.vmap(self.tangent, self.dims)(*self.batch), self.check_jvp())

    def vmap_of_grad(self):
        gradient = func.grad(self.loss, (0, 2, 3))
        found = func.vmap(gradient, self.dims)(*self.batch)
        assert_same_bits(found, self.loop(gradient, self.xs, self.w, self.m))
        assert_close(found, self.loop(self.by_tape, self.xs, self.w, self.m))

    def _orders(self, batched, count, xs, w, m):
        y, found = (batched(xs, w, m) * self.u).sum(), []
        for _ in range(count):
            found += slopes(y, [xs, w, m])
            y = sum((g * v).sum() for g, v in zip(found[-3:], self.v))
        return found

    def _from_outside(self, count, chunk=None):
        mapped = lambda xs, w, m: func.vmap(self.f, self.dims, chunk_size=chunk)(xs, self.ns, w, m)
        inputs = leaves(self.xs, self.w, self.m)
        found = self._orders(mapped, count, *inputs)
        assert_close(found, self._orders(lambda *args: self.loop(self.f, *args), count, *inputs))
        return found, lambda: paddle.jit.to_static(self._orders)(mapped, count, *inputs)

    def gradient_from_outside(self):
        found, captured = self._from_outside(1)
        assert_same_bits(captured(), found)

    def gradient_of_chunks(self):
        self._from_outside(1, chunk=2)

    def second_order_from_outside(self):
        self._from_outside(2)

    def grad_and_jvp_of_vmap(self):
        total = lambda xs, w, m: func.vmap(self.loss, self.dims)(xs, self.ns, w, m).sum()
        x, w, m = self.loop(self.by_tape, self.xs, self.w, self.m)
        expected, tangents = [x, w.sum(0), m.sum(0)], (self.xs.cos(), *self.v[1:])
        assert_close(func.grad(total, (0, 1, 2))(self.xs, self.w, self.m), expected)
        along = sum((g * v).sum() for g, v in zip(expected, tangents))
        assert_close([func.jvp(total, (self.xs, self.w, self.m), tangents)[1]], [along])

    def vmap_of_vmap(self):
        inner, ws = func.vmap(self.f, self.dims), paddle.stack([self.w, -self.w, self.u])
        found = func.vmap(inner, (None, None, 0, None))(self.xs, self.ns, ws, self.m)
        assert_same_bits(found, paddle.stack([self.loop(self.f, self.xs, w, self.m) for w in ws]))

    def _hessian(self, x, n, w, m):
        (x,) = leaves(x)
        (slope,) = slopes(self.loss(x, n, w, m), [x])
        return paddle.stack([slopes(slope[at], [x])[0] for at in range(3)])

    def hessian(self):
        assert_close([func.vmap(func.hessian(self.loss), self.dims)(*self.batch)], [self._hessians()])

    def reverse_twice(self):
        assert_close(
            [self.loop(func.jacrev(func.grad(self.loss)), self.xs, self.w, self.m)], [self._hessians()]
        )

    def laplacian(self):
        found = func.vmap(func.laplacian(self.loss), self.dims)(*self.batch)
        assert_close([found], [self._hessians().diagonal(0, 1, 2).sum(1)])

    def _hessians(self):
        return self.loop(self._hessian, self.xs, self.w, self.m)


MORE = [
    Case.vmap_of_grad,
    Case.gradient_from_outside,
    Case.vmap_of_jvp,
    Case.second_order_from_outside,
    Case.grad_and_jvp_of_vmap,
    Case.vmap_of_vmap,
    Case.hessian,
    Case.reverse_twice,
    Case.laplacian,
    Case.gradient_of_chunks,
]


def check(seed, source=None, more=True):
    compiling._kept.clear()  # or the methods of `Case` would seem to be functions whose code keeps changing
    case = Case(seed, source)
    with warnings.catch_warnings(), thresholds(are_low=seed // len(MORE) % 2):
        warnings.simplefilter("error")  # a fallback to Python must not pass
        case.check_vmap()
        case.check_jvp("CINN" if more else "reference")  # the same graph, without the time to compile it
        if more:
            MORE[seed % len(MORE)](case)


def main(first, end, share):
    counts, as_loop = collections.Counter(), mapping.Mapped.as_loop

    def counted(*args):
        counts["vmaps that became a loop"] += 1
        return as_loop(*args)

    mapping.Mapped.as_loop = counted
    for seed in range(first, end):
        counts["programs"] += 1
        try:
            check(seed, more=seed // len(MORE) % share == 0)
        except Exception:
            counts["failures"] += 1
            print(f"seed {seed}\n{Writer(seed).program()}{traceback.format_exc(limit=-4)}", flush=True)
    print(dict(counts))
    return counts["failures"] > 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 1))
