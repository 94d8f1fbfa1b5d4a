"""Operations that run Python."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.autograd.custom import PyLayer
from oarlock.eager.functions.creation import to_tensor
from oarlock.jit.static import host_calls
from oarlock.jit.static.operations import declared_shape

from .backward import as_list
from .defaults import current_tracer


def _tensors(returned: object) -> list[Any]:
    return [None if item is None else to_tensor(np.array(item)) for item in as_list(returned)]


def py_func(
    func: Callable[..., object],
    x: Tensor | Sequence[Tensor] | None,
    out: Tensor | Sequence[Tensor] | None,
    backward_func: Callable[..., object] | None = None,
    skip_vars_in_backward_input: Tensor | Sequence[Tensor] | None = None,
) -> Tensor | Sequence[Tensor] | None:
    """Makes each run set `out`, variables from `create_var`, to `func(*x)`. It takes and gives NumPy arrays.

    `backward_func(*x, *out, *out_grads)`, less the skipped variables, gives the gradient of each of `x`.
    """
    tracer, inputs, outputs = current_tracer("py_func"), as_list(x), as_list(out)
    if not callable(func) or not (backward_func is None or callable(backward_func)):
        raise TypeError("py_func: func and backward_func must be callable")
    skipped = as_list(skip_vars_in_backward_input)
    passed = [not any(map(value.is_same, skipped)) for value in inputs + outputs]

    def forward(*tensors: Tensor) -> list[Tensor]:
        returned = func(*(tensor.numpy() for tensor in tensors))
        return _tensors(returned) if outputs else []

    class Function(PyLayer):
        @staticmethod
        def forward(ctx: Any, *tensors: Tensor) -> list[Tensor]:
            results = forward(*tensors)
            ctx.arrays = [tensor.numpy() for tensor in itertools.compress([*tensors, *results], passed)]
            return results

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> list[Tensor]:
            assert backward_func is not None
            return _tensors(backward_func(*ctx.arrays, *(grad.numpy() for grad in grads)))

    declared = [(declared_shape(tracer.value(value).tensor_type), value.dtype) for value in outputs]
    if backward_func is None or not outputs:
        results = host_calls.call(
            tracer, "py_func", forward, [v.detach() for v in inputs], declared, not outputs
        )
    else:
        results = host_calls.call(tracer, "py_func", Function.apply, inputs, declared)
    for value, result in zip(outputs, results):
        tracer.builder.assign(tracer.builder.key_of(value), tracer.value(result))
    return out


def Print(
    input: Tensor,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_layout: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Tensor:
    """Prints `input` in the first `first_n` runs, and its gradient if one is taken. Gives the value to go on with.

    `print_phase` is "forward", "backward" or "both". At most `summarize` elements are shown; -1 is all of them.
    """
    tracer, name, phase = current_tracer("Print"), input.name, print_phase.lower()
    if phase not in ("forward", "backward", "both"):
        raise ValueError(f"Print: print_phase must be 'forward', 'backward' or 'both', not {print_phase!r}")

    def printer(title: str, is_on: bool) -> Callable[[Tensor], None]:
        calls = itertools.count()

        def show(x: Tensor) -> None:
            if is_on and not 0 < first_n <= next(calls):
                fields = [
                    (print_tensor_name, f"Variable: {title}"),
                    (message, f"  - message: {message}"),
                    (print_tensor_lod, "  - lod: {}"),
                    (print_tensor_shape, f"  - shape: {x.shape}"),
                    (print_tensor_layout, "  - layout: NCHW"),
                    (print_tensor_type, f"  - dtype: {x.dtype.label}"),
                    (True, f"  - data: {x.numpy().ravel()[: None if summarize < 0 else summarize]}"),
                ]
                print(*(text for wanted, text in fields if wanted), sep="\n")

        return show

    show, show_gradient = printer(name, phase != "backward"), printer(f"{name}@GRAD", phase != "forward")

    def function(x: Tensor) -> list[Tensor]:
        show(x)
        if not x.stop_gradient:
            x.register_hook(show_gradient)
        return [x]

    declared = [(declared_shape(tracer.value(input).tensor_type), input.dtype)]
    (result,) = host_calls.call(tracer, "print", function, [input], declared, effect=True)
    return result
