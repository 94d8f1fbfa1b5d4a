"""A program under test. Its `repr` is its reproducer."""

import linecache
import zlib
from typing import NamedTuple

import numpy as np
from op_table import REGISTRY, apply, strided

import oarlock as paddle
from oarlock.eager.core import views
from oarlock.runtime.dtypes import as_dtype
from wrappers import traced_as_is

_SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-40, 3e38]


class Input(NamedTuple):
    """`values` is "plain", "positive", "special", a bound for indices, or `(op, sample, operand)`."""

    shape: tuple
    dtype: str
    values: object = "plain"
    layout: str = "dense"  # or "strided", or "broadcast"
    needs_grad: bool = False
    passed: str = (
        ""  # if given, the argument is this view of a tensor that the caller computes from the input
    )

    def array(self, rng, resized):
        dtype = as_dtype(self.dtype).numpy
        if isinstance(self.values, tuple):
            name, number, at = self.values
            return np.asarray(REGISTRY[name].samples[number].makers[at](rng, dtype))
        shape = [resized.get(size, size) for size in self.shape]
        if isinstance(self.values, int):
            return rng.integers(0, max(resized.get(self.values, self.values), 1), shape).astype(dtype)
        drawn = rng.uniform(0.25 if self.values == "positive" else -1.5, 1.5, shape)
        if dtype.kind == "b":
            return np.asarray(drawn > 0)
        special = _SPECIAL
        if dtype.kind in "iu":
            drawn, special = np.int64(drawn * 4), [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, -1]
        if self.values == "special":
            drawn = np.where(rng.random(shape) < 0.25, rng.choice(special, shape), drawn)
        if dtype.kind == "c":
            drawn = drawn + 1j * rng.uniform(-1, 1, shape)
        with np.errstate(all="ignore"):
            return np.asarray(drawn).astype(dtype)

    def tensor(self, rng, resized):
        array = self.array(rng, resized)
        if self.layout == "broadcast" and array.ndim and array.size:
            x = paddle.to_tensor(array[:1]).expand(array.shape)
        else:
            x = strided(array) if self.layout == "strided" else paddle.to_tensor(array)
        x = x.detach()
        x.stop_gradient = not self.needs_grad
        return x

    def declared_shape(self, open_sizes):
        is_sample = isinstance(self.values, tuple)
        return [None if size in open_sizes and not is_sample else size for size in self.shape]


class Program(NamedTuple):
    """`body` is that of a function of `inputs`, which returns a list of tensors.

    The sizes that are keys of `resized` are declared open, and the second call has the values in their place.
    """

    body: str
    inputs: dict
    order: int = 0
    modes: tuple = ("captured", "inside", "static", "saved")
    resized: dict = {}
    low_thresholds: bool = False
    summed: bool = False  # whether gradients are those of one number
    reused: bool = False  # whether the leaves have a further use, which shows how their sums are grouped
    beforehand: str = ""  # what the caller does to the bases of its arguments, once it has taken the views
    afterwards: str = ""  # what the caller does to the list of results, `r`

    def __repr__(self):
        inputs = "".join(f"        {name!r}: {given},\n" for name, given in self.inputs.items())
        rest = ", ".join(
            f"{name}={getattr(self, name)!r}" for name in self._fields[2:] if getattr(self, name)
        )
        return f'Program(\n    """\n{self.body.strip()}\n""",\n    {{\n{inputs}    }},\n    {rest},\n)'

    def arguments(self, call):
        """New tensors for the first or the second call. An input's values do not depend on the other inputs."""
        return [
            given.tensor(
                np.random.default_rng([zlib.crc32(name.encode()), call]), self.resized if call else {}
            )
            for name, given in self.inputs.items()
        ]

    def function(self):
        return self._defined(self.body.strip().splitlines(), namespace())

    def caller(self, function):
        """A function that calls `function`, and gives its results and then the bases of its arguments."""
        bases = {
            name: given.passed.format(f"{name}_base") for name, given in self.inputs.items() if given.passed
        }
        if not (bases or self.afterwards):
            return function
        lines = [f"{name}_base = {name} * 1.1" for name in bases]
        lines += [f"given = [{', '.join(bases.get(name, name) for name in self.inputs)}]"]
        lines += [*self.beforehand.splitlines(), "r = callee(*given)"]
        lines += [
            *self.afterwards.splitlines(),
            f"return r + [{', '.join(f'{name}_base' for name in bases)}]",
        ]
        return self._defined(lines, namespace() | {"callee": function})

    def _defined(self, lines, scope):
        source = "\n    ".join([f"def program({', '.join(self.inputs)}):", *lines]) + "\n"
        path = f"<program {zlib.crc32(source.encode())}>"
        linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
        exec(compile(source, path, "exec"), scope)
        return scope["program"]


def sample(name, number, *operands):
    """An op of the registry, with the attributes of one of its samples."""
    op = REGISTRY[name]
    call = views.view if op.shares and len(operands) == 1 else apply  # as the public functions do
    return call(op, *operands, **op.samples[number].attrs)


def namespace():
    """What a program's text may use."""
    scope = {"paddle": paddle, "F": paddle.nn.functional, "sample": traced_as_is(sample)}
    return scope | {"__name__": "fuzzed", "inf": np.inf, "nan": np.nan}
