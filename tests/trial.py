"""Runs a scenario eagerly and under `to_static(full_graph=True)`, and compares all that it saw, bit for bit."""

import contextlib
import dataclasses
import enum
import io
from collections import deque

import numpy as np

import oarlock
from bits import assert_same_bits
from oarlock.jit.calling import sharing


def parts(value):
    """The (key, child) pairs of a container, or None for anything else."""
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple | deque):
        return list(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def tensors(value):
    if isinstance(value, oarlock.Tensor):
        return [value]
    return [x for _, child in parts(value) or () for x in tensors(child)]


def snapshot(value):
    """A copy that later changes leave alone, and that keeps every type."""
    if isinstance(value, oarlock.Tensor):
        return {"tensor": np.array(value.numpy()), "stop_gradient": value.stop_gradient}
    if isinstance(value, enum.Enum | set | frozenset | type | range):
        return repr(sorted(value) if isinstance(value, set | frozenset) else value)
    if isinstance(value, np.ndarray | np.generic):
        return type(value).__name__, np.array(value)
    if value is None or isinstance(value, int | float | complex | str | bytes):
        return type(value).__name__, value
    return type(value).__name__, {key: snapshot(child) for key, child in parts(value) or ()}


def weigh(outputs):
    """One scalar that depends on every float element of `outputs`, each with its own weight."""
    total = None
    for k, out in enumerate(tensors(outputs)):
        if out.is_floating_point():
            weights = 1.5 + np.cos(np.arange(int(np.prod(out.shape))) + k)
            term = (out * oarlock.to_tensor(weights.reshape(out.shape), dtype=out.dtype)).sum()
            total = term if total is None else total + term.astype(total.dtype)
    return total


class Trial:
    """The `t` of a scenario: makes inputs, captures (or, with no backend, does not) and records."""

    def __init__(self, backend):
        self.backend, self.compiled = backend, backend is not None
        self.records, self.watched, self.leaves = {}, [], []
        self.calls = 0
        self.reruns = 0  # the calls that a scenario expects to be run again eagerly

    def x(self, values, dtype="float32"):
        """A tensor that wants a gradient."""
        self.leaves.append(oarlock.to_tensor(np.asarray(values, dtype), stop_gradient=False))
        return self.leaves[-1]

    def c(self, values, dtype="float32"):
        """A tensor that does not."""
        return oarlock.to_tensor(np.asarray(values, dtype))

    def i(self, values):
        return self.c(values, "int64")

    def jit(self, target, watch=True):
        if self.compiled:
            sharing.forget()
            target = oarlock.jit.to_static(target, backend=self.backend, full_graph=True)
        return self.watch(target) if watch else target

    def watch(self, target):
        self.watched.append(target)
        return target

    def see(self, value, label="state"):
        """Records a value that must be the same in both runs."""
        self.records[f"{len(self.records)}: call {self.calls}, {label}"] = snapshot(value)

    def call(self, fn, /, *args, **kwargs):
        """Calls, and records the result, what was printed and what became of the arguments."""
        self.calls += 1
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            out = fn(*args, **kwargs)
        self.see(out, "output")
        self.see(printed.getvalue(), "printed")
        self.see((args, kwargs), "arguments afterwards")
        return out

    def raises(self, error, text, fn, /, *args):
        """Calls, and records the message of the `error` that it must raise."""
        self.calls += 1
        try:
            fn(*args)
        except error as raised:
            if text not in str(raised) or isinstance(raised, oarlock.jit.CaptureError):
                raise
            self.see((type(raised).__name__, str(raised)), "error")
        else:
            raise AssertionError(f"{error.__name__} was not raised")

    def check(self, fn, /, *args, order=1, wrt=(), **kwargs):
        """`call`, then the gradients up to `order` for the `t.x` tensors among the arguments.

        The last order is also taken for the tensors in `wrt` and, if `fn` is a Layer, its parameters.
        """
        passed = tensors((args, kwargs))
        inputs = [x for x in self.leaves if any(x is y for y in passed)]
        out = self.call(fn, *args, **kwargs)
        loss = weigh(out)
        for k in range(1, order):
            grads = list(oarlock.grad(loss, inputs, create_graph=True))
            self.see(grads, f"gradient of order {k}")
            loss = weigh(grads)
        params = list(fn.parameters()) if isinstance(fn, oarlock.nn.Layer) else []
        self.backward(loss, inputs + params + list(wrt), f"gradient of order {order}")
        return out

    def each(self, fn, *inputs, **options):
        for values in inputs:
            self.check(fn, self.x(values), **options)

    def backward(self, loss, leaves, label="gradient"):
        leaves = list(leaves)
        for x in leaves:
            x.clear_gradient(False)
        if loss is not None and not loss.stop_gradient:
            loss.backward()
        self.see([x.grad for x in leaves], label)


def compare(scenario, backend="native", most_captures=None):
    """Runs `scenario(t)` both ways, and gives the stats of each function that it captured."""
    __tracebackhide__ = True
    trials = Trial(None), Trial(backend)
    for trial in trials:
        oarlock.seed(0)
        scenario(trial)
    assert trials[0].records
    assert_same_bits(trials[1].records, trials[0].records, "seen")
    found = [(f.forward if isinstance(f, oarlock.nn.Layer) else f).stats for f in trials[1].watched]
    for stats in found:
        assert 1 <= stats.captures <= (most_captures or stats.captures)
        assert stats.eager_calls == trials[1].reruns
    return found


def table():
    """A list, and a decorator that appends to it."""
    rows = []
    return rows, lambda row: rows.append(row) or row
