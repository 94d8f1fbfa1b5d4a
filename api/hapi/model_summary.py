"""`summary`: a table of a network's layers, from one forward pass that leaves the network as it was."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

import oarlock
from oarlock.eager import Tensor
from oarlock.eager.core.trees import CONTAINERS, tensors_in
from oarlock.nn import Layer

__all__ = ["summary"]

_HEADINGS = ("Layer (type)", "Input Shape", "Output Shape", "Param #")


def _is_shape(size: Any) -> bool:
    return isinstance(size, list | tuple) and all(n is None or isinstance(n, Integral) for n in size)


def _example(size: Any, dtype: Any) -> Any:
    """Zeros, for a shape, an input spec or a list of either. An unknown size is taken as 1."""
    if hasattr(size, "shape"):
        return _example(size.shape, dtype or size.dtype)
    if _is_shape(size):
        return oarlock.zeros([1 if n in (None, -1) else n for n in size], dtype)
    if not isinstance(size, list | tuple):
        raise TypeError(f"summary: input_size must hold shapes or input specs, not {size!r}")
    dtypes = dtype if isinstance(dtype, list | tuple) else [dtype] * len(size)
    if len(dtypes) != len(size):
        raise ValueError(f"summary: got {len(dtypes)} dtypes for {len(size)} inputs")
    return [_example(*pair) for pair in zip(size, dtypes)]


def _shapes(value: Any) -> Any:
    if isinstance(value, dict | list | tuple):
        return [_shapes(member) for member in (value.values() if isinstance(value, dict) else value)]
    return value.shape if isinstance(value, Tensor) else []


def _bytes(value: object) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in tensors_in(value, CONTAINERS))


def _count(parameters: Iterable[Tensor]) -> int:
    return sum(math.prod(parameter.shape) for parameter in parameters)


@contextlib.contextmanager
def evaluating(net: Layer) -> Iterator[None]:
    """Evaluation mode without gradients. Each sublayer gets its own mode back."""
    modes = {layer: layer.training for layer in net.sublayers(include_self=True)}
    try:
        net.eval()
        with oarlock.no_grad():
            yield
    finally:
        for layer, training in modes.items():
            layer.training = training


def summary(net: Layer, input_size: Any = None, dtypes: Any = None, input: Any = None) -> dict[str, int]:
    """Prints each layer's shapes for `input`, or for `input_size`, and gives the parameter counts."""
    if input is None:
        if input_size is None:
            raise ValueError("summary needs either input_size or input")
        single = _is_shape(input_size) or hasattr(input_size, "shape")
        arguments = _example([input_size] if single else input_size, dtypes)
    else:
        arguments = [input]
    rows: list[tuple[str, ...]] = []
    calls: Counter[str] = Counter()
    activations = []

    def note(layer: Layer, inputs: Any, output: Any) -> None:
        kind, own = type(layer).__name__, _count(Layer.parameters(layer, False))
        calls[kind] += 1
        rows.append((f"{kind}-{calls[kind]}", str(_shapes(inputs)), str(_shapes(output)), f"{own:,}"))
        activations.append(_bytes(output))

    layers = net.sublayers(include_self=True)
    listed = [layer for layer in layers if Layer.parameters(layer, False) or not layer.sublayers()]
    hooks = [layer.register_forward_post_hook(note) for layer in listed]
    try:
        with evaluating(net):
            net(*arguments)
    finally:
        for hook in hooks:
            hook.remove()

    parameters = Layer.parameters(net)  # a subclass's own method may leave some out
    total = _count(parameters)
    trainable = _count(parameter for parameter in parameters if not parameter.stop_gradient)
    counts = {"Total": total, "Trainable": trainable, "Non-trainable": total - trainable}
    sizes = {
        "Input size": _bytes(arguments),
        "Forward/backward pass size": 2 * sum(activations),
        "Params size": _bytes(parameters),
    }
    sizes["Estimated Total Size"] = sum(sizes.values())
    widths = [max(map(len, column)) + 4 for column in zip(_HEADINGS, *rows)]
    heading, *lines = ("".join(map(str.center, row, widths)).rstrip() for row in (_HEADINGS, *rows))
    thin, thick = "-" * sum(widths), "=" * sum(widths)
    print(thin, heading, thick, *lines, thick, sep="\n")
    print(*(f"{name} params: {count:,}" for name, count in counts.items()), thin, sep="\n")
    print(*(f"{name} (MB): {size / 2**20:.2f}" for name, size in sizes.items()), thin, sep="\n")
    return {"total_params": total, "trainable_params": trainable}
