"""Random Python programs, run eagerly and captured.

python -m fuzzing.random_programs FIRST END [--calls-out]
"""

import itertools
import linecache
import random
import signal
import sys
import types
import warnings
from collections import Counter

import numpy as np

import oarlock as paddle
from oarlock.eager.core.trees import leaves_with_paths
from oarlock.testing.mismatch import shared_memory

from .thresholds import thresholds

TENSORS, NUMBERS = ["a", "b", "c"], ["k", "m"]
PROLOGUE = """\
def helper(v, limit):
    if v.sum() > limit:
        return v
    return paddle.sin(v) * box.gain

class Damp(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, v):
        ctx.save_for_backward(v)
        return v * 0.5

    @staticmethod
    def backward(ctx, grad):
        return grad * paddle.cos(ctx.saved_tensor()[0])

class Probe(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, v, options, log):
        ctx.options, ctx.log = options, log
        return v * 1

    @staticmethod
    def backward(ctx, grad):
        ctx.log.append(grad)
        return grad * ctx.options["scale"]

def hook(v, function):
    if not v.stop_gradient:
        v.register_hook(function)

def watcher(name):
    return lambda grad: seen.append((name, grad))

def descend(loss, retain):
    if not loss.stop_gradient:
        loss.sum().backward(retain_graph=retain)

def program(x, y, n):
    a, b, c, k, m, maybe, kept = x, y, x * box.weight, 0, 1, None, [y]
    rate, grown, table = 1, y[:1], dict(first=x)
    gain, mask, options, notes = 0.5, paddle.ones([3]), dict(scale=0.75), []

    def bump(v):
        nonlocal b, m
        b, m = b + v, m + 1

"""

# A program has statements of up to two of these topics.
HOOKS = [
    *["hook({name}, watcher({label}))"] * 3, "hook({leaf}, watcher({label}))", "hook({name}, lambda g: g * gain)",
    "hook({name}, lambda g: g * mask)", "hook({name}, lambda g: g * options['scale'])", "hook({name}, notes.append)",
    "hook({name}, lambda g, held=mask: g * held)", "hook({name}, lambda g: g * c.detach())",
    "{name} = Probe.apply({leaf}, options, seen)", "{name} = Probe.apply({leaf}, options, notes)",
    "gain = gain + 0.25", "gain = {leaf}.detach().tanh()", "mask[{count} % 3] = 0.25", "options['scale'] *= 1.5",
    "options = dict(scale=2.0)", "notes.append({count})",
]  # fmt: skip
SHARING = [
    "{name} = {leaf}[::-1]", "{name} = {leaf}.reshape([1, 3])[0]", "{name} = {leaf}.detach()",
    "{name} = box.rows[{count} % 2]", "{name} = {leaf}.clone()", "box.last = {leaf}", "notes.append({leaf})",
    "{name}, c = paddle.stack([{leaf}, {leaf}])", "{count} += {leaf} is {leaf}",
    "a, b = slopes({leaf} + {leaf}, [x, box.weight])", "descend(x + box.weight, True)",
    "c = paddle.tanh({leaf}); c[0] = 0.5", "box.rows[0] = {leaf}.detach()",
]  # fmt: skip
GRADIENTS = [
    "{name} = slope({leaf} * {leaf}, {name})", "{name} = slope({name}, {name})",
    "a = {leaf} * 1; b = a * a * {leaf}", "c = slope(b, a) if {test} else {leaf}", "b = slope(c, a)",
    "a, b = slopes({leaf} * {leaf}, [{name}, {name}])", "a, b = slopes([{name}, {name}], [x, box.weight])",
]  # fmt: skip
LEAVES = [
    *["{name}.stop_gradient = False"] * 3, "{name}.stop_gradient = True", "{name} = {leaf}.detach() * 0.9",
    "c = box.total * 0.8", "{name} = {leaf}.detach(); {name}.stop_gradient = False", "{count} += {name}.stop_gradient",
    "c.stop_gradient = False; c = (c - 0.1 * slope(paddle.sin(c) * {leaf}, c)).detach()",
    "b = slope(b * {leaf}, {name})", "{name} = {leaf} * {leaf}; descend({name}, True)", "{count} += {name}.is_leaf",
]  # fmt: skip
TRAINING = [
    *["descend({tensor}, {flag})"] * 3, "descend(x * box.weight, False); box.optimizer.step()", "box.optimizer.step()",
    "box.optimizer.clear_grad()", "c = {leaf} * box.weight", "box.last = box.weight.grad",
]  # fmt: skip
# Statements that no graph can hold. `dice` is a `random.Random`, and `in_python` is marked `not_to_static`.
CALLS_OUT = [
    "log.append(float(np.median({leaf}.numpy())))", "{name} = in_python({leaf})", "{name} = {leaf} * dice.random()",
    "{count} = dice.randrange(3)", "{name} = {leaf} + paddle.to_tensor(np.sort({leaf}.numpy()))",
    "rate = np.tanh({leaf}.numpy()[0]).item()", "in_python({leaf})", "{name} = {leaf} * np.float32(dice.random())",
]  # fmt: skip


class Writer:
    """Every loop ends within a few turns, and values stay bounded often enough for the bits to mean something."""

    def __init__(self, seed):
        self.random, self.names = random.Random(seed), itertools.count()
        self.budget = self.random.randint(3, 10)
        self.topics = self.random.sample(
            [HOOKS, SHARING, GRADIENTS, LEAVES, TRAINING], self.random.choice([0, 1, 1, 1, 2])
        )

    def pick(self, *options):
        """Chooses a template, and fills each `{kind}` in it afresh."""
        text = self.random.choice(options)
        while "{" in text:
            before, _, rest = text.partition("{")
            kind, _, after = rest.partition("}")
            text = before + getattr(self, kind)() + after
        return text

    def name(self):
        return self.random.choice(TENSORS)

    def count(self):
        return self.random.choice(NUMBERS)

    def leaf(self):
        return self.pick(*["{name}"] * 6, "x", "y", "box.weight", "box.total", "kept[-1]")

    def tensor(self):
        return self.pick(
            "{leaf}", "{leaf}", "{leaf} + {leaf}", "{leaf} * {leaf}", "{leaf} * {leaf}", "paddle.tanh({leaf})",
            "paddle.sin({leaf}) * {leaf}", "{leaf} - {leaf} * box.gain", "{leaf} * SCALE", "{leaf} * {count}",
            "{leaf}.detach() * {leaf}", "helper({leaf}, {limit})", "({leaf} if {test} else {leaf})",
            "{leaf} * {leaf}.sum()", "({leaf} if maybe is None else maybe * {leaf})",
        )  # fmt: skip

    def label(self):
        return str(next(self.names))

    def flag(self):
        return self.random.choice(["True", "False"])

    def limit(self):
        return self.random.choice(["-0.5", "0.0", "0.4", "1.0"])

    def simple(self):
        return self.pick(
            "{name}.sum() > {limit}", "{name}.sum() > {limit}", "{name}[0] < {limit}", "{count} % 2 == 0",
            "n > {count}", "box.flag", "len(kept) > 2",
        )  # fmt: skip

    def test(self):
        return self.pick(
            *["{simple}"] * 4, "not {simple}", "({simple} and {simple})", "({simple} or {simple})"
        )

    def block(self, depth, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            lines += self.statement(depth, in_loop)
        return [f"    {line}" for line in lines]

    def statement(self, depth, in_loop):
        self.budget -= 1
        roll, inner = self.random.random(), lambda loop=in_loop: self.block(depth + 1, loop)
        if depth > 2 or self.budget < 0 or roll < 0.45:
            return [self.effect()]
        if roll < 0.62:
            return [
                self.pick("if {test}:"),
                *inner(),
                *(["else:", *inner()] if self.random.random() < 0.5 else []),
            ]
        if roll < 0.74:
            jumps = ["break", "continue"] * 2 * in_loop + [
                "return {tensor}, {leaf}, (k, notes)",
                "raise ValueError('stop')",
                "raise ValueError('stop at %s' % [{count}, {leaf}[0].item()])",
            ]
            return [self.pick("if {test}:"), "    " + self.pick(*jumps)]
        if roll < 0.8:
            clause = self.random.choice(["finally:", "except ValueError:"])
            return ["try:", *inner(), clause, "    " + self.effect()]
        if roll < 0.82:
            return ["with paddle.no_grad():", *inner()]
        turn = f"i{next(self.names)}"
        if roll < 0.92:
            head = [f"for {turn} in " + self.pick("range(n):", "range(n):", "range(2):")]
        else:
            head = [f"{turn} = 0", f"while {turn} < 3 and " + self.pick("{test}:"), f"    {turn} += 1"]
        return [*head, *inner(True), *(["else:", *inner()] if self.random.random() < 0.15 else [])]

    def effect(self):
        if self.topics and self.random.random() < 0.55:
            return self.pick(*self.random.choice(self.topics))
        return self.pick(
            *["{name} = {tensor}"] * 14, "a, b = b, {tensor}", "b, c = c, b", "{count} += 1", "maybe = {tensor}",
            "kept.append({tensor})", "{name} = paddle.stack(kept).sum(0)", "box.total = ({tensor}).detach()",
            "box.calls += 1", "log.append({count})", "box.buffer.add_({leaf}.detach())",
            "{name} = {leaf} * box.buffer.clone()", "{name} = {leaf} * box.buffer",
            "c = c + 0; c[1] = {leaf}[0]",
            "rate = rate * 0.75; {name} = {leaf} * rate", "rate = float({leaf}.sum())", "bump({leaf})",
            "grown = paddle.concat([grown, {leaf}[1:]]); {name} = {leaf} * grown.mean()",
            "table['second'] = {tensor}", "{name} = table.get('second', table['first'])",
            "{name} = {leaf} * {leaf}[{count} % 3]", "{name} = {leaf} + paddle.rand([3])",
            "{name} = Damp.apply({leaf})",
            "{name} = {leaf} * max({leaf}.sum(), {leaf}[0])", "{name} = kept.pop() if len(kept) > 1 else {leaf}",
            "{name} = sum([v * {leaf} for v in kept if v[0] > 0], {leaf})",
            "c = {leaf} * 1; c[:2].add_({leaf}[1:])",
            "{name} = slope({leaf} * {leaf} * paddle.sin(x), x)",
        )  # fmt: skip

    def program(self):
        body = []
        while self.budget > 0:
            body += self.statement(0, False)
        body.append(self.pick("return {tensor} + a * b, {name}, (k, notes)"))
        return PROLOGUE + "".join(f"    {line}\n" for line in body)


def slope(y, x):
    (found,) = paddle.grad(y, x, create_graph=True, allow_unused=True)
    return y if found is None else found


def slopes(y, xs):
    return [
        x if found is None else found
        for x, found in zip(xs, paddle.grad(y, xs, None, True, allow_unused=True))
    ]


def _bits(value):
    if isinstance(value, paddle.Tensor):
        array = value.numpy()
        return value.stop_gradient, np.where(np.isnan(array), np.nan, array).tolist().__repr__()
    return [_bits(part) for part in value] if isinstance(value, list | tuple) else repr(value)


def _gradients(outputs, sources, order, rng):
    """Each order differentiates a weighted sum of the one before, which also uses the sources directly."""
    for level in range(1, order + 1):
        terms = [
            out * paddle.to_tensor(rng.uniform(0.5, 1.5, 3).astype("float32"))
            for out in outputs
            if out is not None
        ]
        total = sum(terms, sources[0] * 0.3).sum()
        outputs = paddle.grad(total, sources, create_graph=level < order, allow_unused=True)
        yield outputs


def _observed(values):
    """The bits of some values, and which of the tensors among them share memory."""
    return _bits(values), shared_memory(dict(leaves_with_paths(values, "")))


def observe(source, seed, wrap):
    """Everything that can be seen of four calls, between which the outside state changes."""
    rng, filename = np.random.default_rng(seed), f"<program {seed}>"
    linecache.cache[filename] = len(source), None, source.splitlines(True), filename
    new = lambda stop=False: paddle.to_tensor(rng.uniform(-1, 1, 3).astype("float32"), stop_gradient=stop)
    box = types.SimpleNamespace(gain=0.5, flag=True, calls=0, total=new(True), buffer=new(True), last=None)
    box.rows = paddle.stack([new(True), new(True)])
    namespace = {"__name__": "fuzzed", "paddle": paddle, "box": box, "log": [], "seen": [], "SCALE": 0.75}
    namespace |= {"slope": slope, "slopes": slopes, "np": np, "dice": random.Random(seed)}

    @paddle.jit.not_to_static
    def in_python(v):
        namespace["log"].append((box.calls, box.total.tolist(), paddle.rand([]).item()))
        box.calls += 1
        return v * box.gain

    namespace["in_python"] = in_python
    exec(compile(source, filename, "exec"), namespace)
    paddle.seed(seed)
    program, seen = wrap(namespace["program"]), []
    change, order = rng.integers(8), 1 + seed % 3
    for call in range(4):
        box.weight = paddle.nn.Parameter(new())
        if "optimizer" in source:
            box.optimizer = paddle.optimizer.SGD(0.25, [box.weight])
        x, y, results = new(), new(stop=seed % 5 == 0), []
        try:
            results += program(x, y, paddle.to_tensor(int(rng.integers(4))))
            results += _gradients(results[:2], [x, y, box.weight], order, rng)
        except paddle.jit.CaptureError:
            raise
        except (ValueError, RuntimeError) as error:
            seen.append(str(error) if str(error).startswith("stop") else type(error).__name__)
            if "cannot be done again eagerly" in str(error):
                raise paddle.jit.CaptureError("an op fails after a hook with create_graph=True") from None
        state = [box.calls, box.total, box.buffer, box.rows, box.last, namespace["log"], namespace["seen"]]
        seen.append(_observed([results, state, [(v, v.grad) for v in (x, y, box.weight)]]))
        if call == 1 and change < 3:
            box.flag, box.gain, namespace["SCALE"] = change != 0, 0.5 - (change == 1), 0.75 + (change == 2)
    return seen, program


def with_calls_out(seed):
    """The program of this seed, with a few more statements anywhere in it."""
    writer = Writer(seed)
    lines = writer.program()[len(PROLOGUE) :].splitlines(True)
    for _ in range(writer.random.randint(1, 3)):
        goes_on = [
            line.lstrip().startswith(("el", "except", "finally", "case", "nonlocal")) for line in lines
        ]
        at = writer.random.choice([at for at, line in enumerate(lines) if line.strip() and not goes_on[at]])
        lines.insert(at, f"{lines[at].removesuffix(lines[at].lstrip())}{writer.pick(*CALLS_OUT)}\n")
    return PROLOGUE + "".join(lines)


def check(seed, source=None, calls_out=False):
    """Raises `CaptureError` if the program is refused. With `calls_out` it may have graph breaks instead."""
    source = source or (with_calls_out(seed) if calls_out else Writer(seed).program())
    expected, _ = observe(source, seed, lambda function: function)
    with thresholds(are_low=seed % 2):
        actual, captured = observe(source, seed, paddle.jit.to_static(full_graph=not calls_out))
    for step, (want, got) in enumerate(itertools.zip_longest(expected, actual)):
        body = source[len(PROLOGUE) :]
        assert got == want, f"seed {seed}, observation {step}:\n{body}\neager    {want}\ncaptured {got}"
    errors = sum(type(want) is str for want in expected)
    assert calls_out or captured.stats.eager_calls <= errors, f"seed {seed} fell back"
    return captured.stats


class TooSlow(BaseException):
    """Gradients of gradients in loops can grow without bound, in eager mode too."""


def _give_up(*_):
    raise TooSlow


def main(seeds, calls_out):
    counts = Counter(programs=len(seeds), differ=0)
    warnings.filterwarnings("ignore", r"backward\(\) reaches no tensor")
    warnings.filterwarnings("ignore", category=paddle.jit.CaptureWarning)
    signal.signal(signal.SIGPROF, _give_up)
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, 20)
        try:
            stats = check(seed, calls_out=calls_out)
            counts.update(
                {"calls with a graph break": stats.graph_breaks, "native calls": stats.native_calls}
            )
        except paddle.jit.CaptureError as error:
            counts[f"refused: {error.cause[:90]}"] += 1
        except TooSlow:
            counts["too slow"] += 1
            print(f"seed {seed} is too slow", flush=True)
        except Exception as error:
            counts["differ"] += 1
            print(
                f"seed {seed}: {type(error).__name__}: {str(error).partition(chr(10))[0][:150]}", flush=True
            )
    signal.setitimer(signal.ITIMER_PROF, 0)
    for name, count in sorted(counts.items()):
        print(f"{count:7} {name}")
    return counts["differ"] > 0


if __name__ == "__main__":
    sys.exit(main(range(int(sys.argv[1]), int(sys.argv[2])), "--calls-out" in sys.argv))
