"""ShuffleNet V2 (Ma et al., 2018)."""

from __future__ import annotations

import oarlock
from oarlock import nn
from oarlock.eager import Tensor
from oarlock.nn import functional as F

from .blocks import Activation, Branches, Classifier, Named, conv_norm
from .weights import variant

# By scale: the channels of the three stages, and of the last convolution.
_WIDTHS = {
    0.25: (24, 48, 96, 512),
    0.33: (32, 64, 128, 512),
    0.5: (48, 96, 192, 1024),
    1.0: (116, 232, 464, 1024),
    1.5: (176, 352, 704, 1024),
    2.0: (224, 488, 976, 2048),
}
_ACTIVATIONS: dict[str | None, Activation] = {"relu": nn.ReLU, "swish": nn.Swish, None: None}


def _filtering(suffix: str, inputs: int, half: int, stride: int, activation: Activation) -> Named:
    return {
        f"_conv_pw{suffix}": conv_norm(inputs, half, 1, activation=activation),
        f"_conv_dw{suffix}": conv_norm(half, half, 3, stride, half, None),
        f"_conv_linear{suffix}": conv_norm(half, half, 1, activation=activation),
    }


class _Unit(nn.Sequential):
    """Half of the channels go through the layers, and half pass by."""

    def forward(self, input: Tensor) -> Tensor:
        kept, changed = input.chunk(2, 1)
        return F.channel_shuffle(oarlock.concat([kept, super().forward(changed)], 1), 2)


class _ShrinkingUnit(Branches):
    def __init__(self, inputs: int, half: int, activation: Activation) -> None:
        short = {
            "_conv_dw_1": conv_norm(inputs, inputs, 3, 2, inputs, None),
            "_conv_linear_1": conv_norm(inputs, half, 1, activation=activation),
        }
        super().__init__(short, _filtering("_2", inputs, half, 2, activation))

    def forward(self, x: Tensor) -> Tensor:
        return F.channel_shuffle(super().forward(x), 2)


class ShuffleNetV2(Classifier):
    """Units that filter half of the channels and then interleave the halves. `act` is "relu", "swish" or None."""

    def __init__(
        self, scale: float = 1.0, act: str | None = "relu", num_classes: int = 1000, with_pool: bool = True
    ) -> None:
        if scale not in _WIDTHS:
            raise NotImplementedError(f"ShuffleNetV2: scale must be one of {list(_WIDTHS)}, not {scale}")
        if act not in _ACTIVATIONS:
            raise RuntimeError(f"ShuffleNetV2: act must be one of {list(_ACTIVATIONS)}, not {act!r}")
        (*widths, last), activation = _WIDTHS[scale], _ACTIVATIONS[act]
        body = {"_conv1": conv_norm(3, 24, 3, 2, activation=activation), "_max_pool": nn.MaxPool2D(3, 2, 1)}
        for stage, inputs, width, count in zip((2, 3, 4), (24, *widths), widths, (4, 8, 4)):
            body[f"{stage}_1"] = _ShrinkingUnit(inputs, width // 2, activation)
            for number in range(2, count + 1):
                body[f"{stage}_{number}"] = _Unit(_filtering("", width // 2, width // 2, 1, activation))
        body["_last_conv"] = conv_norm(widths[-1], last, 1, activation=activation)
        head = lambda: {"_fc": nn.Linear(last, num_classes)}
        super().__init__(body, {"_pool2d_avg": nn.AdaptiveAvgPool2D(1)}, head, num_classes, with_pool)
        self.scale = scale


shufflenet_v2_x0_25 = variant("shufflenet_v2_x0_25", ShuffleNetV2, scale=0.25)
shufflenet_v2_x0_33 = variant("shufflenet_v2_x0_33", ShuffleNetV2, scale=0.33)
shufflenet_v2_x0_5 = variant("shufflenet_v2_x0_5", ShuffleNetV2, scale=0.5)
shufflenet_v2_x1_0 = variant("shufflenet_v2_x1_0", ShuffleNetV2, scale=1.0)
shufflenet_v2_x1_5 = variant("shufflenet_v2_x1_5", ShuffleNetV2, scale=1.5)
shufflenet_v2_x2_0 = variant("shufflenet_v2_x2_0", ShuffleNetV2, scale=2.0)
shufflenet_v2_swish = variant("shufflenet_v2_swish", ShuffleNetV2, scale=1.0, act="swish")
