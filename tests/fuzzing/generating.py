"""Draws a program a statement at a time, and runs each in eager mode to learn whether it fits and what it gives."""

import ast
import contextlib
import math
import random
import warnings
from typing import NamedTuple

import numpy as np
from op_table import DTYPES, INEXACT

import oarlock as paddle

from . import aliasing, vocabulary
from .programs import Input, Program, namespace

ENTRIES = vocabulary.FUNCTIONS | vocabulary.SAMPLES
_SIZES = (1, 2, 2, 3, 3, 3, 5, 5, 17)  # few, so that kernels recur
_ALGEBRA_SHAPES = [(3, 5), (5, 5), (17, 17), (35, 17), (2, 3, 17), (4, 1, 6), (2, 3, 4, 5), (2, 70), (3, 300)]
_TALL_SHAPES = [(1100, 5), (1280, 17)]  # several tiles of a band, and several blocks of a sum
_MOST_ELEMENTS = 50_000
_ERRORS = (TypeError, ValueError, IndexError, ZeroDivisionError)  # that a program may end with


class Operand(NamedTuple):
    """Prints as its text."""

    text: str
    shape: list = []
    dtype: str = ""

    @property
    def ndim(self):
        return len(self.shape)

    def __repr__(self):
        return self.text


class Draft(random.Random):
    """A program so far. `names` are the variables in reach, and `scope` has their values."""

    text = Operand

    def __init__(self, seed, is_dense_algebra=False):
        super().__init__(seed)
        self.is_dense_algebra, self.rng = is_dense_algebra, np.random.default_rng(seed)
        self.inputs, self.names, self.lines, self.scope = {}, [], [], namespace()
        self.depth = self.count = 0

    def size(self):
        return 0 if self.random() < 0.03 else self.choice(_SIZES)

    def axis(self, x):
        return self.randrange(-x.ndim, x.ndim) if x.ndim else self.choice([0, -1])

    def peek(self, text):
        value = eval(text, self.scope)
        return Operand(text, list(value.shape), value.dtype.label)

    def new(self, shape, dtype, values=None):
        """A further input."""
        if math.prod(shape) > 4 * _MOST_ELEMENTS:
            raise ValueError("not a small tensor")
        name = f"x{len(self.inputs)}"
        values = self.choice(["plain"] * 4 + ["positive", "special"]) if values is None else values
        layout = self.choice(["dense"] * 5 + ["strided", "strided", "broadcast"])
        needs_grad = dtype in INEXACT and self.random() < 0.8
        self.inputs[name] = Input(tuple(shape), dtype, values, layout, needs_grad)
        self.scope[name] = self.inputs[name].tensor(self.rng, {})
        return self.peek(name)

    def operand(self, shape, dtype):
        known = [x for x in map(self.peek, {*self.names, *self.inputs}) if x[1:] == (list(shape), dtype)]
        return self.choice(sorted(known)) if known and self.random() < 0.7 else self.new(shape, dtype)

    def like(self, x, exactly=False):
        """Something that mostly broadcasts with `x`, and mostly has its dtype."""
        if exactly or self.random() < 0.6:
            return self.operand(x.shape, x.dtype)
        shape = [self.choice([1, size, size]) for size in x.shape][self.randint(0, x.ndim) :]
        mixes = not self.is_dense_algebra and self.random() < 0.2
        return self.operand(shape, self.choice(DTYPES) if mixes else x.dtype)

    def subject(self, afresh):
        if self.names and not afresh:
            return self.peek(self.choice([*self.names[-1:] * 4, *self.names]))
        if self.is_dense_algebra:
            shape = self.choice(_TALL_SHAPES if self.random() < 0.15 else _ALGEBRA_SHAPES)
            return self.new(shape, self.choice(["float32"] * 7 + ["float64"]))
        shape = [self.size() for _ in range(self.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 4, 4, 5]))]
        return self.new(shape, "float32" if self.random() < 0.5 else self.choice(DTYPES))

    def _emit(self, line):
        self.lines.append("    " * self.depth + line)

    def _assign(self, name, text):
        exec(f"{name} = {text}", self.scope)
        self._emit(f"{name} = {text}")

    def _fresh_name(self):
        self.count += 1
        return f"v{self.count}"

    def _try(self, text):
        if not isinstance(ast.parse(text).body[0], ast.Expr):
            exec(text, self.scope)
            return self._emit(text)
        value = eval(text, self.scope)
        if isinstance(value, list | tuple):
            at = self.randrange(len(value))
            value, text = value[at], f"{text}[{at}]"
        if not isinstance(value, paddle.Tensor) or math.prod(value.shape) > _MOST_ELEMENTS:
            raise ValueError("not a small tensor")
        self.names.append(name := self._fresh_name())
        self.scope[name] = value
        self._emit(f"{name} = {text}")

    def add(self, entry, tries=4, may_raise=False):
        """Appends one use of `entry`, and says whether any fitted."""
        for attempt in range(tries):
            inputs, text = dict(self.inputs), None
            try:
                text = entry(self, self.subject(afresh=attempt > 3))
                self._try(text)
                return True
            except Exception as error:
                if may_raise and text and isinstance(error, _ERRORS):
                    self._emit(f"raising = {text}" if " = " not in text else text)
                    self.scope["raising"] = None
                    return True
                self.inputs = inputs
        return False

    def step(self):
        chance = self.random()
        if chance < 0.12 and self.names:
            self.add(self.choice(vocabulary.WRITES))
        elif chance < 0.22 and self.names and self.depth < 2:
            self.choice([self._branch, self._loop])()
        elif self.is_dense_algebra or chance < 0.4:
            self.add(self.choice(vocabulary.ALGEBRA))
        else:
            self.add(self.choice(vocabulary.IDIOMS if chance < 0.65 else list(ENTRIES.values())))

    @contextlib.contextmanager
    def _block(self, header):
        names = list(self.names)
        self._emit(header)
        self.depth += 1
        yield
        self.depth -= 1
        self.names = names

    def _result_like(self, x, steps):
        """Some steps, and the text of something that they give which can take the place of `x`."""
        before = len(self.names)
        for _ in range(steps):
            self.step()
        for y in map(self.peek, reversed(self.names[before:])):
            if y.dtype == x.dtype and (y.shape == x.shape or (y.ndim == x.ndim and self.random() < 0.3)):
                return y.text
            if y.dtype == x.dtype != "bool":
                return f"{x} + {y}.sum().astype({x.dtype!r})"
        return x.text

    def _test(self):
        x = self.subject(afresh=False)
        is_summed = x.dtype.startswith("float") and self.random() < 0.3
        return f"{x}.sum() > 0" if is_summed else self.new([], "bool").text

    def _branch(self):
        x, name = self.subject(afresh=False), self._fresh_name()
        for header in (f"if {self._test()}:", "else:"):
            with self._block(header):
                self._assign(name, self._result_like(x, self.randint(0, 2)))
        self.names.append(name)

    def _loop(self):
        name, kind = self._fresh_name(), self.choice(["plain"] * 4 + ["break", "list"])
        self._assign(name, self.subject(afresh=False).text)
        self.names.append(name)
        if kind == "list":
            self._assign(f"{name}s", f"[{name} * 1]")
        with self._block(f"for _ in range({self.new([], 'int64', 4)}):"):
            if kind == "break":
                with self._block(f"if {self._test()}:"):
                    self._emit("break")
            self._assign(name, self._result_like(self.peek(name), self.randint(1, 2)))
            if kind == "list":
                self._emit(f"{name}s.append({name} * 1)")
        if kind == "list":
            self._assign(name, f"paddle.stack({name}s)")

    def finish(self, **settings):
        """Returns every value that nothing uses, and now and then one that something does."""
        words = [word.id for word in ast.walk(ast.parse("\n".join(self.lines))) if isinstance(word, ast.Name)]
        results = [name for name in self.names[:-1] if words.count(name) == 1 or self.random() < 0.15]
        results += self.names[-1:] + ["raising"] * ("raising" in words)
        inputs = {name: given for name, given in self.inputs.items() if name in words}
        return Program("\n".join([*self.lines, f"return [{', '.join(results)}]"]), inputs, **settings)


def generate(seed):
    """Every third seed is aliasing or dense algebra. The others go through `ENTRIES`, with more statements around."""
    if seed % 9 in (0, 3):
        return aliasing.generate(seed)._replace(low_thresholds=seed % 4 < 2)
    d = Draft(seed, is_dense_algebra=seed % 3 == 0)
    paddle.seed(seed)
    with warnings.catch_warnings(action="ignore"):
        for _ in range(d.randint(2, 5) if d.is_dense_algebra else d.randint(0, 1)):
            d.step()
        if not d.is_dense_algebra:
            d.add(list(ENTRIES.values())[(seed - seed // 3) % len(ENTRIES)], tries=400)
        for _ in range(d.randint(0, 2)):
            d.step()
        while not d.names:
            d.step()
        if d.random() < 0.05:
            d.add(
                d.choice(vocabulary.IDIOMS + vocabulary.ALGEBRA + [d.choice(list(ENTRIES.values()))]), 1, True
            )
    sizes = sorted({size for given in d.inputs.values() for size in given.shape})
    is_open = sizes and d.random() < (0.2 if d.is_dense_algebra else 0.4)
    opened = d.sample(sizes, d.randint(1, min(len(sizes), 2))) if is_open else []
    return d.finish(
        order=d.choice([0, 1, 1, 1, 1, 1, 2, 2, 3]),
        modes=(*d.sample(["captured", "inside", "static", "saved"], d.choice([1, 1, 2])), "fused"),
        resized={size: d.choice([0, 1, 4, 4, 19, size]) for size in opened},
        low_thresholds=d.random() < (0.8 if d.is_dense_algebra else 0.3),
        summed=d.random() < 0.15,
        reused=d.random() < 0.5,
    )
