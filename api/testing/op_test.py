"""`OpTest`: one op, described by attributes, checked in every mode and on every place."""

from __future__ import annotations

import inspect
import unittest
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import oarlock
from oarlock import static
from oarlock.eager import Tensor
from oarlock.eager.core.mode import eagerly
from oarlock.fluid.ops import INERT, OPS, run_described
from oarlock.jit.static_function import captured_afresh
from oarlock.pir_utils import IrGuard
from oarlock.runtime.dtypes import as_dtype
from oarlock.static.backward import as_list

from .mismatch import Mismatch, index_of, same_draws, slopes, widened, worst_miss

Arrays = dict[str, np.ndarray]


def _by_name(slots: Mapping[str, Any]) -> Arrays:
    """A slot holds an array, or a list of `(name, array)`."""
    entries = [pair for slot, item in slots.items() for pair in (item if _is_list(item) else [(slot, item)])]
    return {name: np.asarray(array) for name, array in entries}


def _is_list(item: Any) -> bool:
    return isinstance(item, list) and all(
        isinstance(pair, tuple) and isinstance(pair[0], str) for pair in item
    )


def _only_mode_switches(options: Mapping[str, Any]) -> None:
    if unknown := [name for name in options if not name.startswith("check_")]:
        raise TypeError(f"OpTest does not take {', '.join(unknown)}")


class OpTest(unittest.TestCase):
    """A `unittest.TestCase` that checks one op's outputs and gradients, as Paddle's class of that name does.

    Set the attributes in `setUp`. Every check runs in each of `modes`, so Paddle's switches for further modes, such as
    `check_pir=True`, are accepted and add nothing.

    Attributes:
        python_api: A function that takes the inputs in order and `attrs` by keyword, and returns the outputs in order.
        op_type: Instead of that, the name of an op that `block.append_op` knows.
        inputs: Arrays by name.
        attrs: The op's attributes, if it has any.
        outputs: The expected arrays by name.
        modes: Which of `"eager"`, `"captured"` and `"static"` to run; by default all.

    Example:
        >>> import numpy as np
        >>> import oarlock as paddle
        >>> class TestExp(paddle.testing.OpTest):
        ...     def setUp(self):
        ...         x = np.array([0.3, 0.8])
        ...         self.python_api, self.inputs, self.outputs = paddle.exp, {"X": x}, {"Out": np.exp(x)}
        ...     def test(self):
        ...         self.check_output()
        ...         self.check_grad(["X"], "Out")
        >>> TestExp("test").run().wasSuccessful()
        True
    """

    op_type: str | None = None
    python_api: Any = None
    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]
    attrs: Mapping[str, Any] = {}
    modes: Sequence[str] = ("eager", "captured", "static")

    def _get_places(self) -> list[Any]:
        has_gpu = oarlock.is_compiled_with_cuda() and oarlock.device.cuda.device_count() > 0
        return [oarlock.CPUPlace(), *([oarlock.CUDAPlace(0)] if has_gpu else [])]

    def _function(self) -> Callable[[dict[str, Tensor]], dict[str, Tensor]]:
        """The op, from tensors by name to tensors by name."""
        op_type, api = self.op_type, inspect.getattr_static(self, "python_api")
        api, attrs = getattr(api, "__func__", api) if isinstance(api, staticmethod) else api, dict(self.attrs)
        if api is None and op_type not in OPS:
            raise ValueError(f"the op_type {op_type!r} has no description, so the test needs a python_api")
        lists = {slot: [name for name, _ in item] for slot, item in self.inputs.items() if _is_list(item)}
        slots, names = list(self.inputs), list(_by_name(self.outputs))
        keywords = {key: item for key, item in attrs.items() if key not in INERT}

        def function(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
            given = {
                slot: [tensors[n] for n in lists[slot]] if slot in lists else tensors[slot] for slot in slots
            }
            if op_type in OPS:
                results = run_described(op_type, given, attrs)
                return {name: results[name] for name in names}
            returned = as_list(api(*given.values(), **keywords))
            return dict(zip(names, [x for item in returned for x in as_list(item)]))

        return function

    def _runs(
        self, place: Any, arrays: Arrays, wrt: Sequence[str] = (), weights: Any = None
    ) -> Iterator[Any]:
        """For each mode: its name, the outputs, and the gradients of `wrt` for outputs weighted by `weights`."""
        function, rewind, former = self._function(), same_draws(), oarlock.get_device()
        for mode in self.modes:
            if mode not in ("eager", "captured", "static"):
                raise ValueError(f"modes may hold 'eager', 'captured' and 'static', not {mode!r}")
            rewind()
            oarlock.set_device(place)
            try:
                run = captured_afresh(function) if mode == "captured" else function
                found = (_static_run if mode == "static" else _eager_run)(run, place, arrays, wrt, weights)
            finally:
                oarlock.set_device(str(former))
            yield f"{mode} mode on {place}", *found

    def check_output(self, atol: float = 1e-5, rtol: float = 1e-5, **options: Any) -> None:
        """`check_output_with_place` on every place."""
        for place in self._get_places():
            self.check_output_with_place(place, atol, rtol, **options)

    def check_output_with_place(
        self,
        place: Any,
        atol: float = 1e-5,
        rtol: float = 1e-5,
        no_check_set: Collection[str] | None = None,
        equal_nan: bool = False,
        **options: Any,
    ) -> None:
        """Compares the op's results with `outputs`, less those named in `no_check_set`."""
        _only_mode_switches(options)
        skipped = no_check_set or ()
        expected = _by_name({slot: item for slot, item in self.outputs.items() if slot not in skipped})
        for where, outputs, _ in self._runs(place, _by_name(self.inputs)):
            for name, wanted in expected.items():
                if name not in outputs:
                    raise Mismatch(f"The op gives no output for {name!r}; list it in no_check_set")
                actual = outputs[name]
                if actual.shape != wanted.shape and not actual.size == wanted.size == 1:
                    shapes = f"{list(actual.shape)}, expected {list(wanted.shape)}"
                    raise Mismatch(f"Shape mismatch for the output {name!r} in {where}: {shapes}")
                if (flat := worst_miss(actual.ravel(), wanted.ravel(), atol, rtol, equal_nan)) is not None:
                    raise Mismatch(
                        f"Mismatch for the output {name!r} at {index_of(flat, actual.shape)} in {where}: "
                        f"{actual.flat[flat]}, expected {wanted.flat[flat]}"
                    )

    def check_output_customized(
        self, checker: Callable[[list[np.ndarray]], Any], custom_place: Any = None, **options: Any
    ) -> None:
        """Calls `checker` with the list of results in each mode. As in Paddle, the shortest come first."""
        _only_mode_switches(options)
        for place in self._get_places() + as_list(custom_place):
            for _, outputs, _ in self._runs(place, _by_name(self.inputs)):
                checker(sorted(outputs.values(), key=lambda array: array.shape[:1]))

    def check_grad(self, inputs_to_check: Any, output_names: Any, *args: Any, **options: Any) -> None:
        """`check_grad_with_place` on every place."""
        for place in self._get_places():
            self.check_grad_with_place(place, inputs_to_check, output_names, *args, **options)

    def check_grad_with_place(
        self,
        place: Any,
        inputs_to_check: Any,
        output_names: Any,
        no_grad_set: Collection[str] | None = None,
        numeric_grad_delta: float = 0.005,
        in_place: bool = False,
        max_relative_error: float = 0.005,
        user_defined_grads: Sequence[np.ndarray] | None = None,
        user_defined_grad_outputs: Sequence[np.ndarray] | None = None,
        **options: Any,
    ) -> None:
        """Compares the gradients of `inputs_to_check` with central differences, taken in float64.

        The outputs are weighted by `user_defined_grad_outputs`, or else at random. `user_defined_grads` replace
        the differences; as in Paddle, they are by default those of the mean of the outputs' means. The inputs in
        `no_grad_set` are stopped. Each run has fresh inputs, so `in_place` makes no difference.
        """
        _only_mode_switches(options)
        arrays, checked = _by_name(self.inputs), self._expanded(self.inputs, inputs_to_check)
        stopped = self._expanded(
            self.inputs, [name for name in no_grad_set or () if name in (*self.inputs, *arrays)]
        )
        if both := [name for name in checked if name in stopped]:
            raise ValueError(f"{both} cannot be both in inputs_to_check and in no_grad_set")
        function, rewind = self._function(), same_draws()
        results = _eager_run(function, place, arrays)[0]
        results = {name: results[name] for name in self._expanded(self.outputs, output_names)}
        weights = _weights(results, user_defined_grad_outputs, is_mean=user_defined_grads is not None)
        wide = {name: widened(a) if _is_float(a) else a for name, a in arrays.items()}

        def weighted(name: str, moved: np.ndarray) -> float:
            rewind()
            outputs = _eager_run(function, place, wide | {name: moved})[0]
            return sum(np.vdot(widened(weight), outputs[output]) for output, weight in weights.items())

        expected = user_defined_grads
        if expected is None:
            differences = (
                slopes(partial(weighted, name), wide[name], numeric_grad_delta) for name in checked
            )
            expected = [np.array(list(parts)) for parts in differences]
        if len(expected) != len(checked):
            raise ValueError(f"user_defined_grads has {len(expected)} entries for the inputs {checked}")
        rewind()
        wrt = [name for name, array in arrays.items() if _is_float(array) and name not in stopped]
        noise = 1e-3 * max(abs(widened(weight)).max(initial=0) for weight in weights.values())
        for where, _, grads in self._runs(place, arrays, wrt, weights):
            for name, wanted in zip(checked, expected):
                actual = np.zeros(arrays[name].shape) if grads.get(name) is None else grads[name]
                _check_close(f"{name!r} in {where}", actual, wanted, max_relative_error, noise)

    @staticmethod
    def _expanded(slots: Mapping[str, Any], names: Any) -> list[str]:
        """A slot that holds a list stands for all its names."""
        known = _by_name(slots)
        if unknown := [name for name in as_list(names) if name not in known and name not in slots]:
            raise ValueError(f"{unknown} is not among {list(known)}")
        return [
            n for name in as_list(names) for n in (_by_name({name: slots[name]}) if name in slots else [name])
        ]


def _is_float(array: np.ndarray) -> bool:
    return as_dtype(array.dtype).differentiable


def _weights(results: Arrays, given: Any, is_mean: bool) -> Arrays:
    rng = np.random.default_rng(0)
    if given is None:
        draw = lambda a: (
            np.full(a.shape, 1 / (max(a.size, 1) * len(results))) if is_mean else rng.normal(size=a.shape)
        )
        given = [draw(result) for result in results.values()]
    pairs = zip(results.items(), as_list(given), strict=True)
    return {
        name: np.asarray(weight).astype(result.dtype).reshape(result.shape)
        for (name, result), weight in pairs
    }


def _check_close(title: str, actual: np.ndarray, wanted: Any, limit: float, noise: float) -> None:
    """An entry that is small beside the greatest is measured against a tenth of that."""
    found, due = widened(actual).ravel(), widened(wanted).ravel()
    if found.size != due.size:
        raise Mismatch(
            f"Shape mismatch for the gradient of {title}: {list(actual.shape)}, expected {np.shape(wanted)}"
        )
    scale = np.maximum(abs(due), max(0.1 * abs(due).max(initial=0), noise, np.finfo(float).tiny))
    if (flat := worst_miss((found - due) / scale, 0 * scale, limit, 0)) is not None:
        raise Mismatch(
            f"Gradient mismatch for the input {title} at {index_of(flat, actual.shape)}: analytical "
            f"{found[flat]}, expected {due[flat]}, beyond a relative error of {limit}"
        )


@eagerly()
def _eager_run(
    function: Any, place: Any, arrays: Arrays, wrt: Sequence[str] = (), weights: Any = None
) -> Any:
    leaves = {name: oarlock.to_tensor(a, None, place, name not in wrt) for name, a in arrays.items()}
    outputs, found = function({name: leaf.clone() for name, leaf in leaves.items()}), []
    if wrt:
        seeds = [oarlock.to_tensor(weight) for weight in weights.values()]
        targets, sources = [outputs[name].clone() for name in weights], [leaves[name] for name in wrt]
        found = oarlock.grad(targets, sources, seeds, allow_unused=True)
    grads = {name: grad.numpy() for name, grad in zip(wrt, found) if grad is not None}
    return {name: output.numpy() for name, output in outputs.items()}, grads


def _static_run(function: Any, place: Any, arrays: Arrays, wrt: Sequence[str], weights: Any) -> Any:
    with (
        IrGuard(),
        static.program_guard(static.Program(), static.Program()),
        static.scope_guard(static.Scope()),
    ):
        inputs = {name: static.data(name, array.shape, array.dtype) for name, array in arrays.items()}
        for name in wrt:
            inputs[name].stop_gradient = False
        outputs, found = function({name: value.clone() for name, value in inputs.items()}), []
        if wrt:
            seeds = [oarlock.to_tensor(weight) for weight in weights.values()]
            found = static.gradients(
                [outputs[name] for name in weights], [inputs[name] for name in wrt], seeds
            )
        grads, executor = (
            {name: grad for name, grad in zip(wrt, found) if grad is not None},
            static.Executor(place),
        )
        executor.run(static.default_startup_program())
        fetched = iter(executor.run(feed=arrays, fetch_list=[*outputs.values(), *grads.values()]))
        return {name: next(fetched) for name in outputs}, {name: next(fetched) for name in grads}
