"""MobileNet V1 (Howard et al., 2017), V2 (Sandler et al., 2018) and V3 (Howard et al., 2019).

`scale` multiplies the numbers of channels. `with_pool` averages the last maps; `num_classes` of 0 leaves out the head.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from oarlock import nn
from oarlock.eager import Tensor

from .blocks import Activation, Classifier, Named, conv_norm
from .weights import built

# Each block's name, output channels and stride.
_V1 = [("2_1", 64, 1), ("2_2", 128, 2), ("3_1", 128, 1), ("3_2", 256, 2), ("4_1", 256, 1), ("4_2", 512, 2)]
_V1 += [*[(f"5_{n}", 512, 1) for n in range(1, 6)], ("5_6", 1024, 2), ("6", 1024, 1)]
# Each stage's expansion, output channels, number of blocks and first stride.
_V2 = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]
# Each block's kernel size, inner and output channels, stride, and whether it has squeeze and excitation.
V3Block = tuple[int, int, int, int, bool]
_V3_SMALL = [
    (3, 16, 16, 2, True), (3, 72, 24, 2, False), (3, 88, 24, 1, False), (5, 96, 40, 2, True),
    (5, 240, 40, 1, True), (5, 240, 40, 1, True), (5, 120, 48, 1, True), (5, 144, 48, 1, True),
    (5, 288, 96, 2, True), (5, 576, 96, 1, True), (5, 576, 96, 1, True),
]  # fmt: skip
_V3_LARGE = [
    (3, 16, 16, 1, False), (3, 64, 24, 2, False), (3, 72, 24, 1, False), (5, 72, 40, 2, True),
    (5, 120, 40, 1, True), (5, 120, 40, 1, True), (3, 240, 80, 2, False), (3, 200, 80, 1, False),
    (3, 184, 80, 1, False), (3, 184, 80, 1, False), (3, 480, 112, 1, True), (3, 672, 112, 1, True),
    (5, 672, 160, 2, True), (5, 960, 160, 1, True), (5, 960, 160, 1, True),
]  # fmt: skip

_v3_conv = functools.partial(conv_norm, norm=functools.partial(nn.BatchNorm2D, momentum=0.99, epsilon=0.001))


def _rounded(channels: float) -> int:
    """The nearest multiple of 8, or the next if that would lose over a tenth."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest if nearest >= 0.9 * channels else nearest + 8


class _Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class _Gate(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) * input


def _block(layers: Named, keeps_shape: bool) -> nn.Layer:
    return _Residual(layers) if keeps_shape else nn.Sequential(layers)


class MobileNetV1(Classifier):
    """A chain of depthwise and pointwise convolutions."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        width = int(32 * scale)
        body = {"conv1": conv_norm(3, width, 3, 2)}
        for name, channels, stride in _V1:
            inputs, width = width, int(channels * scale)
            depthwise, pointwise = conv_norm(inputs, inputs, 3, stride, inputs), conv_norm(inputs, width, 1)
            body[f"conv{name}"] = nn.Sequential({"_depthwise_conv": depthwise, "_pointwise_conv": pointwise})
        head = lambda: {"fc": nn.Linear(width, num_classes)}
        super().__init__(body, {"pool2d_avg": nn.AdaptiveAvgPool2D(1)}, head, num_classes, with_pool)
        self.scale = scale


def _v2_block(inputs: int, expansion: int, outputs: int, stride: int) -> nn.Layer:
    inner = inputs * expansion
    layers = [] if expansion == 1 else [conv_norm(inputs, inner, 1, activation=nn.ReLU6)]
    layers += [
        conv_norm(inner, inner, 3, stride, inner, nn.ReLU6),
        *conv_norm(inner, outputs, 1, activation=None),
    ]
    return _block({"conv": nn.Sequential(*layers)}, stride == 1 and inputs == outputs)


class MobileNetV2(Classifier):
    """Blocks that widen, filter each channel and narrow again, beside shortcuts."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        width, last = _rounded(32 * scale), _rounded(1280 * max(scale, 1))
        features: list[nn.Layer] = [conv_norm(3, width, 3, 2, activation=nn.ReLU6)]
        for expansion, channels, count, stride in _V2:
            for step in [stride] + [1] * (count - 1):
                inputs, width = width, _rounded(channels * scale)
                features.append(_v2_block(inputs, expansion, width, step))
        body = {"features": nn.Sequential(*features, conv_norm(width, last, 1, activation=nn.ReLU6))}
        head = lambda: {"classifier": nn.Sequential(nn.Dropout(0.2), nn.Linear(last, num_classes))}
        super().__init__(body, {"pool2d_avg": nn.AdaptiveAvgPool2D(1)}, head, num_classes, with_pool)
        self.last_channel = last


def _excitation(channels: int) -> nn.Layer:
    few = _rounded(channels // 4)
    squeeze = {
        "avgpool": nn.AdaptiveAvgPool2D(1),
        "fc1": nn.Conv2D(channels, few, 1),
        "activation": nn.ReLU(),
    }
    return _Gate({**squeeze, "fc2": nn.Conv2D(few, channels, 1), "scale_activation": nn.Hardsigmoid()})


def _v3_block(inputs: int, block: V3Block, scale: float, activation: Activation) -> nn.Layer:
    size, inner, outputs, stride, excites = block
    inner, outputs, layers = _rounded(inner * scale), _rounded(outputs * scale), dict[str, nn.Layer]()
    if inner != inputs:
        layers["expand_conv"] = _v3_conv(inputs, inner, 1, activation=activation)
    layers["bottleneck_conv"] = _v3_conv(inner, inner, size, stride, inner, activation)
    if excites:
        layers["mid_se"] = _excitation(inner)
    layers["linear_conv"] = _v3_conv(inner, outputs, 1, activation=None)
    return _block(layers, stride == 1 and inputs == outputs)


class _MobileNetV3(Classifier):
    def __init__(
        self,
        table: Sequence[V3Block],
        with_relu: int,
        hidden: int,
        scale: float,
        num_classes: int,
        with_pool: bool,
    ) -> None:
        """The first `with_relu` blocks use ReLU, and the others hardswish."""
        widths = [_rounded(channels * scale) for channels in (16, *(block[2] for block in table))]
        hidden, last = _rounded(hidden * scale), 6 * widths[-1]
        first = _v3_conv(3, widths[0], 3, 2, 1, nn.Hardswish)
        blocks = [
            _v3_block(widths[at], block, scale, nn.ReLU if at < with_relu else nn.Hardswish)
            for at, block in enumerate(table)
        ]
        body = {
            "conv": first,
            "blocks": nn.Sequential(*blocks),
            "lastconv": _v3_conv(widths[-1], last, 1, 1, 1, nn.Hardswish),
        }

        def head() -> Named:
            layers = nn.Linear(last, hidden), nn.Hardswish(), nn.Dropout(0.2), nn.Linear(hidden, num_classes)
            return {"classifier": nn.Sequential(*layers)}

        super().__init__(body, {"avgpool": nn.AdaptiveAvgPool2D(1)}, head, num_classes, with_pool)
        self.scale, self.last_channel = scale, hidden


class MobileNetV3Small(_MobileNetV3):
    """Eleven blocks like those of V2, most with squeeze and excitation."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(_V3_SMALL, 3, 1024, scale, num_classes, with_pool)


class MobileNetV3Large(_MobileNetV3):
    """Fifteen blocks like those of V2, some with squeeze and excitation."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(_V3_LARGE, 6, 1280, scale, num_classes, with_pool)


def _scalable(name: str, network: Callable[..., Classifier]) -> Callable[..., Classifier]:
    def build(pretrained: bool = False, scale: float = 1.0, **kwargs: Any) -> Classifier:
        """Keywords go to the class. `pretrained` fetches Paddle's weights, which exist for a `scale` of 1."""
        return built(
            name if scale == 1 else f"{name} with {scale=}", lambda: network(scale, **kwargs), pretrained
        )

    build.__name__ = build.__qualname__ = name
    return build


mobilenet_v1 = _scalable("mobilenet_v1", MobileNetV1)
mobilenet_v2 = _scalable("mobilenet_v2", MobileNetV2)
mobilenet_v3_small = _scalable("mobilenet_v3_small", MobileNetV3Small)
mobilenet_v3_large = _scalable("mobilenet_v3_large", MobileNetV3Large)
