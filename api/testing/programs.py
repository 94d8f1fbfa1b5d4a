"""Gradients of static programs against numerical Jacobians, and against eager mode.

Each check works on a clone of the program and in a scope of its own, so it changes neither of the user's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import oarlock
from oarlock import static
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.mode import eagerly
from oarlock.jit.static.operations import declared_shape
from oarlock.jit.static.scope import as_array
from oarlock.jit.static.tracer import building
from oarlock.jit.static.values import Value
from oarlock.static.backward import as_list, builder_of

from .mismatch import Mismatch, index_of, same_draws, slopes, widened, worst_miss

Values = Value | Sequence[Value]


def _flat(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(widened(array).ravel() for array in arrays)])


class _Subject:
    """A program, the numbers of its inputs, and the tower of gradients that is built on it."""

    def __init__(self, x: Values, y: Values, place: Any, program: Any, feeds: Mapping[str, Any]) -> None:
        self.rng, self.executor, self.scope = np.random.default_rng(0), static.Executor(place), static.Scope()
        source = program._builder if program is not None else builder_of("a gradient check", as_list(y))
        self.program = source.view.clone()
        self.builder = self.program._builder
        self.inputs, self.outputs = self.own(x), self.own(y)
        self._fill_scope()
        self.feeds, self.rewind = dict(feeds), same_draws()
        for value in self.inputs:
            if value._data not in self.builder.keys.variables or not value.dtype.differentiable:
                raise ValueError(
                    f"x must hold floating-point inputs or parameters of the program, not {value!r}"
                )
            self.builder.set_needs_grad(value._data, True)
            self.supply(value, self.feeds.get(value.name, self.scope.var(value.name).array))

    def own(self, values: Values) -> list[Any]:
        """The clone's values for the original's."""
        present = [value for value in as_list(values) if value is not None]
        if present:
            builder_of("a gradient check", present)
        return [
            None if v is None else Value._of(self.builder, self.builder.key_of(v)) for v in as_list(values)
        ]

    def _fill_scope(self) -> None:
        """Parameters that the user's scope lacks are initialised here."""
        variables = self.builder.keys.variables.values()
        held = {v.name: found.array for v in variables if (found := static.global_scope().find_var(v.name))}
        for startup in {v.startup for v in variables if v.startup and held.get(v.name) is None}:
            self.executor.run(startup.view, scope=self.scope)
        for name, array in held.items():
            if array is not None:
                self.scope.store(name, array)

    def supply(self, value: Value, given: Any) -> None:
        """Without `given`, the numbers are random."""
        kind = value_in(value).tensor_type
        if given is None:
            if -1 in declared_shape(kind):
                raise ValueError(f"{value.name!r} has an open size, so its numbers have to be given")
            given = self.rng.uniform(0.5, 1.5, kind.shape)
        self.feeds[value.name] = as_array(np.asarray(given).astype(kind.dtype.numpy), kind, repr(value.name))

    def run(
        self, values: Sequence[Value], changed: Mapping[str, np.ndarray] | None = None
    ) -> list[np.ndarray]:
        self.rewind()
        feeds = {**self.feeds, **(changed or {})}
        return self.executor.run(self.program, feeds, list(values), scope=self.scope, use_prune=True)

    def shapes(self) -> list[Any]:
        """Those of the outputs."""
        declared = [declared_shape(value._latest.tensor_type) for value in self.outputs]
        return (
            [array.shape for array in self.run(self.outputs)] if any(-1 in s for s in declared) else declared
        )

    def cotangents(self, given: Any, title: str) -> list[Value]:
        """A fed variable for each output. `given` may hold their numbers, or the variables themselves."""
        entries, shapes, made = as_list(given) or [None] * len(self.outputs), self.shapes(), []
        if len(entries) != len(self.outputs):
            raise ValueError(f"{title} has {len(entries)} entries for {len(self.outputs)} values")
        for output, shape, entry in zip(self.outputs, shapes, entries):
            if isinstance(entry, Value):
                (value,) = self.own(entry)
                entry = self.feeds.get(value.name, self.scope.var(value.name).array)
            else:
                with building(self.builder):
                    value = static.data(f"{title}_{len(self.feeds)}", list(shape), output.dtype)
            self.builder.set_needs_grad(value._data, True)
            self.supply(value, self.rng.uniform(0.5, 1.5, shape) if entry is None else entry)
            made.append(value)
        return made

    def climb(self, given: Any, title: str) -> list[Any]:
        """Makes the gradients the outputs, and adds their cotangents to the inputs. Gives one for each input."""
        cotangents = self.cotangents(given, title)
        found = (
            static.gradients(self.outputs, self.inputs, cotangents)
            if cotangents
            else [None] * len(self.inputs)
        )
        self.inputs, self.outputs = self.inputs + cotangents, [grad for grad in found if grad is not None]
        return found

    def check(
        self, grads: Sequence[Any], cotangents: Sequence[str], order: int, eps: float, tolerance: Any
    ) -> None:
        """`grads` are the gradients of the outputs, weighted by the inputs named in `cotangents`."""
        results, fetched = self.run(self.outputs), [grad for grad in grads if grad is not None]
        zeros = {name: np.zeros_like(result) for name, result in zip(cotangents, results)}
        self.feeds |= zeros
        places = [(at, flat) for at, result in enumerate(results) for flat in range(result.size)]
        columns: list[Any] = []
        for at, flat in places:
            unit = np.zeros_like(results[at])
            unit.flat[flat] = 1
            found = iter(self.run(fetched, {cotangents[at]: unit}))
            columns.append([None if grad is None else next(found).ravel() for grad in grads])
        for position, value in enumerate(self.inputs):
            x, name = self.feeds[value.name], value.name
            rows = list(slopes(lambda moved: _flat(self.run(self.outputs, {name: moved})), x, eps))  # noqa: B023
            numerical = np.reshape(rows, (x.size, len(places)))
            parts = [np.zeros(x.size) if column[position] is None else column[position] for column in columns]
            analytical = np.reshape(parts, (len(places), x.size)).T
            if (miss := worst_miss(analytical, numerical, *tolerance)) is not None:
                row, column = divmod(miss, len(places))
                at, flat = places[column]
                output = f"output {at}" if order == 1 else f"gradient {at} of order {order - 1}"
                raise Mismatch(
                    f"Jacobian mismatch for {output} at {index_of(flat, results[at].shape)} with respect to "
                    f"input {position} ({name!r}) at {index_of(row, x.shape)}, on {self.executor.place}: "
                    f"analytical {analytical[row, column]}, numerical {numerical[row, column]}"
                )

    def check_own(self, order: int, eps: float, tolerance: Any) -> None:
        cotangents = self.cotangents(None, "probe")
        if cotangents:
            grads = static.gradients(self.outputs, self.inputs, cotangents)
            self.check(grads, [value.name for value in cotangents], order, eps, tolerance)


def _verdict(check: Callable[[], None], raise_exception: bool) -> bool:
    try:
        check()
    except Mismatch:
        if raise_exception:
            raise
        return False
    return True


def _started(x: Values, y: Values, x_init: Any, place: Any, program: Any) -> _Subject:
    inputs, arrays = as_list(x), as_list(x_init)
    if x_init is not None and len(arrays) != len(inputs):
        raise ValueError(f"x_init has {len(arrays)} arrays for the {len(inputs)} values in x")
    builder_of("a gradient check", inputs)
    return _Subject(x, y, place, program, {value.name: array for value, array in zip(inputs, arrays)})


def grad_check(
    x: Values,
    y: Values,
    fetch_list: Values | None = None,
    feeds: Mapping[str, Any] | None = None,
    place: Any = None,
    program: static.Program | None = None,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Checks the whole Jacobian of a static program against central differences, on a clone of the program.

    Args:
        x: The program's inputs to differentiate with respect to: a value or a list. Use float64.
        y: Its outputs: a value or a list.
        fetch_list: Gradients that the program has already, one for each of `x`, to check instead. The cotangent of
            output `i` must be the input `"dys_i"`.
        feeds: Arrays by input name. Other inputs take their numbers from the scope, or else at random.
        place: The device to run on.
        program: The program, by default that of `y`.
        eps: The step of the differences.
        atol: The absolute tolerance.
        rtol: The relative tolerance.
        raise_exception: Whether a mismatch raises `Mismatch`.

    Returns:
        Whether they agree.

    Example:
        >>> import oarlock as paddle
        >>> with paddle.pir_utils.IrGuard():
        ...     x = paddle.static.data("x", [3], "float64")
        ...     paddle.testing.grad_check(x, x.tanh())
        True
    """
    subject = _Subject(x, y, place, program, feeds or {})
    if fetch_list is None:
        return _verdict(lambda: subject.check_own(1, eps, (atol, rtol)), raise_exception)
    grads, names = subject.own(fetch_list), [f"dys_{at}" for at in range(len(subject.outputs))]
    if len(grads) != len(subject.inputs) or not all(map(subject.program.global_block().has_var, names)):
        raise ValueError(f"fetch_list must hold a gradient for each of x, weighted by the inputs {names}")
    return _verdict(lambda: subject.check(grads, names, 1, eps, (atol, rtol)), raise_exception)


def double_grad_check(
    x: Values,
    y: Values,
    x_init: Any = None,
    y_grads: Any = None,
    place: Any = None,
    program: static.Program | None = None,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """`grad_check` of the first gradients, with respect to `x` and to the cotangents of `y`.

    `x_init` has an array for each of `x`, and `y_grads` the cotangents. Both are random by default. The other arguments
    are those of `grad_check`.

    Example:
        >>> import oarlock as paddle
        >>> with paddle.pir_utils.IrGuard():
        ...     x = paddle.static.data("x", [3], "float64")
        ...     paddle.testing.double_grad_check(x, x.tanh())
        True
    """
    subject = _started(x, y, x_init, place, program)
    subject.climb(y_grads, "y_grads")
    return _verdict(lambda: subject.check_own(2, eps, (atol, rtol)), raise_exception)


def triple_grad_check(
    x: Values,
    y: Values,
    x_init: Any = None,
    y_grads: Any = None,
    x_grads_grads: Any = None,
    place: Any = None,
    program: static.Program | None = None,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Like `double_grad_check`, for the second gradients. `x_grads_grads` are the cotangents of the first.

    Example:
        >>> import oarlock as paddle
        >>> with paddle.pir_utils.IrGuard():
        ...     x = paddle.static.data("x", [3], "float64")
        ...     paddle.testing.triple_grad_check(x, x.tanh())
        True
    """
    subject = _started(x, y, x_init, place, program)
    subject.climb(y_grads, "y_grads")
    subject.climb(x_grads_grads, "x_grads_grads")
    return _verdict(lambda: subject.check_own(3, eps, (atol, rtol)), raise_exception)


def _compare(title: str, eager: Any, found: Any, tolerance: Any) -> None:
    """None, for a gradient that is absent, equals zeros."""
    if eager is None and found is None:
        return
    expected = np.zeros_like(found) if eager is None else eager.numpy()
    actual = np.zeros_like(expected) if found is None else found
    if actual.shape != expected.shape:
        raise Mismatch(
            f"Shape mismatch for {title}: static {list(actual.shape)}, eager {list(expected.shape)}"
        )
    if (flat := worst_miss(actual, expected, *tolerance)) is not None:
        raise Mismatch(
            f"Static and eager mismatch for {title} at {index_of(flat, actual.shape)}: "
            f"static {actual.flat[flat]}, eager {expected.flat[flat]}"
        )


def _against_eager(func: Callable[..., Any], subject: _Subject, order: int, tolerance: Any) -> None:
    count, levels = len(subject.inputs), [subject.outputs]
    levels += [subject.climb(None, f"cotangent_{n}") for n in range(1, order + 1)]
    arrays = iter(subject.run([value for level in levels for value in level if value is not None]))
    levels = [[None if value is None else next(arrays) for value in level] for level in levels]
    with eagerly():
        subject.rewind()
        tensors = [
            oarlock.to_tensor(subject.feeds[value.name], stop_gradient=False) for value in subject.inputs
        ]
        eager = as_list(func(tensors[:count]))
        if len(eager) != len(levels[0]):
            raise ValueError(f"func gives {len(eager)} tensors for the {len(levels[0])} values in y")
        for at, pair in enumerate(zip(eager, levels[0])):
            _compare(f"output {at}", *pair, tolerance)
        for n, (below, level) in enumerate(zip(levels, levels[1:]), 1):
            targets = [tensor for tensor, array in zip(eager, below) if array is not None]
            seeds = [pair for pair in zip(targets, tensors[count:]) if pair[0] is not None]
            eager = [None] * count
            if seeds:
                outputs, weights = [out.clone() for out, _ in seeds], [weight for _, weight in seeds]
                eager = oarlock.grad(outputs, tensors[:count], weights, create_graph=True, allow_unused=True)
            for at, (value, *both) in enumerate(zip(subject.inputs, eager, level)):
                _compare(
                    f"the gradient of order {n} of input {at} ({value.name!r})", both[0], both[1], tolerance
                )
            count += len(targets)


def double_grad_check_for_dygraph(
    func: Callable[..., Any],
    x: Values,
    y: Values,
    x_init: Any = None,
    place: Any = None,
    program: static.Program | None = None,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Compares a program's `y` and its gradients, to the second order, with those of an eager function.

    `func` takes a list with a tensor for each of `x`. The other arguments are those of `double_grad_check`.

    Example:
        >>> import oarlock as paddle
        >>> with paddle.pir_utils.IrGuard():
        ...     x = paddle.static.data("x", [3], "float64")
        ...     paddle.testing.double_grad_check_for_dygraph(lambda xs: xs[0].tanh(), x, x.tanh())
        True
    """
    subject = _started(x, y, x_init, place, program)
    return _verdict(lambda: _against_eager(func, subject, 2, (atol, rtol)), raise_exception)


def triple_grad_check_for_dygraph(
    func: Callable[..., Any],
    x: Values,
    y: Values,
    x_init: Any = None,
    place: Any = None,
    program: static.Program | None = None,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Like `double_grad_check_for_dygraph`, to the third order.

    Example:
        >>> import oarlock as paddle
        >>> with paddle.pir_utils.IrGuard():
        ...     x = paddle.static.data("x", [3], "float64")
        ...     paddle.testing.triple_grad_check_for_dygraph(lambda xs: xs[0].tanh(), x, x.tanh())
        True
    """
    subject = _started(x, y, x_init, place, program)
    return _verdict(lambda: _against_eager(func, subject, 3, (atol, rtol)), raise_exception)
