"""`flops`: Paddle's count of a network's multiplications, from one forward pass that leaves the network as it was.

A counter is a forward hook, `count(layer, inputs, output)`, that adds to the tensor `layer.total_ops`.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import oarlock
from oarlock import nn
from oarlock.eager import Tensor
from oarlock.jit.options import switches

from .model_summary import evaluating
from .static_flops import Table

Counter = Callable[[Any, Any, Any], None]
_NOTES = ("total_ops", "total_params", "input_shape", "output_shape")


def _counter(count: Callable[[Any, Tensor, Tensor], int]) -> Counter:
    def hook(layer: Any, inputs: Sequence[Tensor], output: Tensor) -> None:
        layer.total_ops += int(count(layer, inputs[0], output))

    return hook


def _convolution(layer: Any, x: Tensor, y: Tensor) -> int:
    channels = x.shape[1 if layer._data_format[1] == "C" else -1] // layer._groups
    return y.size * (channels * math.prod(layer.weight.shape[2:]) + (layer.bias is not None))


def _adaptive_pooling(layer: Any, x: Tensor, y: Tensor) -> int:
    return y.size * (math.prod(before // after for before, after in zip(x.shape, y.shape)) + 1)


_COUNTS: dict[str, Callable[[Any, Tensor, Tensor], int]] = {
    "Conv1D Conv2D Conv3D Conv1DTranspose Conv2DTranspose Conv3DTranspose": _convolution,
    "AdaptiveAvgPool1D AdaptiveAvgPool2D AdaptiveAvgPool3D": _adaptive_pooling,
    "AvgPool1D AvgPool2D AvgPool3D LeakyReLU": lambda layer, x, y: y.size,
    "BatchNorm BatchNorm2D": lambda layer, x, y: 2 * x.size,
    "Linear": lambda layer, x, y: layer.weight.shape[0] * y.size,
    "Dropout ReLU ReLU6": lambda layer, x, y: 0,
}
register_hooks = {
    getattr(nn, name): _counter(count) for names, count in _COUNTS.items() for name in names.split()
}


def count_parameters(m: Any, x: object, y: object) -> None:
    m.total_params[0] = sum(parameter.size for parameter in m.parameters())


def count_io_info(m: nn.Layer, x: Sequence[object], y: object) -> None:
    for name, value in ("input_shape", x), ("output_shape", y):
        first = next((leaf for leaf in oarlock.utils.flatten(value) if isinstance(leaf, Tensor)), None)
        m.register_buffer(name, oarlock.to_tensor([] if first is None else first.shape, "int64"))


def flops(
    net: nn.Layer,
    input_size: Sequence[int],
    custom_ops: Mapping[type, Counter] | None = None,
    print_detail: bool = False,
) -> int:
    """Prints and gives the count for an input of `input_size`. With `print_detail`, it prints each layer's too.

    Only layers without sublayers count, by the counter for their exact class in `custom_ops` or `register_hooks`.
    """
    if not isinstance(net, nn.Layer):
        raise TypeError(f"flops takes a Layer, not a {type(net).__name__}")
    counters, layers = {**register_hooks, **(custom_ops or {})}, net.sublayers(include_self=True)
    leaves: list[Any] = [layer for layer in layers if not layer.sublayers()]
    for kind in dict.fromkeys(type(layer) for layer in leaves if type(layer) not in counters):
        print(f"{kind.__name__} has no counter, and counts as 0. Give it one in custom_ops.")
    table, total, parameters = Table(["Layer Name", "Input Shape", "Output Shape", "Params", "Flops"]), 0, 0
    with contextlib.ExitStack() as undo, evaluating(net):
        for layer in leaves:
            undo.callback(_forget_notes, layer)
            for name in _NOTES[:2]:
                layer.register_buffer(name, oarlock.zeros([1], "int64"))
            for hook in filter(None, [counters.get(type(layer)), count_parameters, count_io_info]):
                undo.callback(layer.register_forward_post_hook(hook).remove)
        undo.callback(oarlock.jit.enable_to_static, switches.enabled)
        oarlock.jit.enable_to_static(False)  # one pass is not worth a capture
        net(oarlock.zeros(list(input_size)))
        for layer in leaves:
            if "input_shape" in layer._buffers:
                own, size = int(layer.total_ops), int(layer.total_params)
                table.add_row(
                    [layer.full_name(), layer.input_shape.tolist(), layer.output_shape.tolist(), size, own]
                )
                total, parameters = total + own, parameters + size
    if print_detail:
        table.print_table()
    print(f"Total Flops: {total}     Total Params: {parameters}")
    return total


def _forget_notes(layer: nn.Layer) -> None:
    for name in _NOTES:
        layer._buffers.pop(name, None)
