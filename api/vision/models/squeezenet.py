"""SqueezeNet (Iandola et al., 2016)."""

from __future__ import annotations

import oarlock
from oarlock import nn
from oarlock.eager import Tensor
from oarlock.nn import functional as F

from .blocks import Paths, late_dropout
from .weights import variant

_POOLED_AFTER = {"1.0": (3, 7), "1.1": (2, 4)}  # by version: the blocks that a pooling follows


class _Fire(nn.Layer):
    def __init__(self, inputs: int, few: int) -> None:
        super().__init__()
        conv = lambda *sizes: nn.Sequential({"_conv": nn.Conv2D(*sizes), "relu": nn.ReLU()})
        self._conv = conv(inputs, few, 1)
        self._conv_path1, self._conv_path2 = conv(few, 4 * few, 1), conv(few, 4 * few, 3, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self._conv(x)
        return oarlock.concat([self._conv_path1(x), self._conv_path2(x)], 1)


class SqueezeNet(Paths):
    """Eight blocks that narrow and widen, and a convolution as the head. `version` is "1.0" or "1.1"."""

    def __init__(self, version: str, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        if version not in _POOLED_AFTER:
            raise AssertionError(f"SqueezeNet: version must be '1.0' or '1.1', not {version!r}")
        self.version, self.num_classes, self.with_pool = version, num_classes, with_pool
        width, size, padding = (96, 7, 0) if version == "1.0" else (64, 3, 1)
        stem = {
            "_conv": nn.Conv2D(3, width, size, 2, padding),
            "_relu": nn.ReLU(),
            "_pool": nn.MaxPool2D(3, 2),
        }
        self._steps = self._add(stem)
        for number, few in enumerate((16, 16, 32, 32, 48, 48, 64, 64), 1):
            self._steps += self._add({f"_conv{number}": _Fire(width, few)})
            width = 8 * few
            if number in _POOLED_AFTER[version]:
                self._steps.append("_pool")
        if num_classes > 0:
            self._steps += self._add({"_drop": late_dropout(0.5), "_conv9": nn.Conv2D(width, num_classes, 1)})
        self._avg_pool = nn.AdaptiveAvgPool2D(1)

    def forward(self, x: Tensor) -> Tensor:
        x = self._through(self._steps, x)
        return self._avg_pool(F.relu(x)).flatten(1) if self.with_pool else x


squeezenet1_0 = variant("squeezenet1_0", SqueezeNet, version="1.0")
squeezenet1_1 = variant("squeezenet1_1", SqueezeNet, version="1.1")
