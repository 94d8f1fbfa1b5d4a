"""Densely connected networks (Huang et al., 2016)."""

from __future__ import annotations

import oarlock
from oarlock import nn
from oarlock.eager import Tensor

from .blocks import Classifier, late_dropout, within
from .weights import variant

# By depth: the channels that each layer adds, and the layers in each block.
_SIZES = {
    121: (32, (6, 12, 24, 16)),
    161: (48, (6, 12, 36, 24)),
    169: (32, (6, 12, 32, 32)),
    201: (32, (6, 12, 48, 32)),
    264: (32, (6, 12, 64, 48)),
}


def _norm_conv(inputs: int, outputs: int, size: int) -> nn.Layer:
    norm = nn.BatchNorm(inputs, act="relu")
    return nn.Sequential(
        {"_batch_norm": norm, "_conv": nn.Conv2D(inputs, outputs, size, 1, size // 2, bias_attr=False)}
    )


class _DenseLayer(nn.Sequential):
    def __init__(self, inputs: int, inner: int, growth: int, dropout: float) -> None:
        super().__init__(
            {"bn_ac_func1": _norm_conv(inputs, inner, 1), "bn_ac_func2": _norm_conv(inner, growth, 3)}
        )
        if dropout:
            self.dropout_func = late_dropout(dropout)

    def forward(self, input: Tensor) -> Tensor:
        return oarlock.concat([input, super().forward(input)], 1)


class DenseNet(Classifier):
    """Each layer adds channels to all those before it, through a bottleneck `bn_size` times as wide."""

    def __init__(
        self,
        layers: int = 121,
        bn_size: int = 4,
        dropout: float = 0.0,
        num_classes: int = 1000,
        with_pool: bool = True,
    ) -> None:
        if layers not in _SIZES:
            raise AssertionError(f"DenseNet: layers must be one of {list(_SIZES)}, not {layers}")
        growth, counts = _SIZES[layers]
        width = 2 * growth
        stem = {
            "_conv": nn.Conv2D(3, width, 7, 2, 3, bias_attr=False),
            "_batch_norm": nn.BatchNorm(width, act="relu"),
        }
        body = {"conv1_func": nn.Sequential(stem), "pool2d_max": nn.MaxPool2D(3, 2, 1)}
        for stage, count in enumerate(counts, 2):
            block = {
                f"conv{stage}_{at + 1}": _DenseLayer(width + at * growth, bn_size * growth, growth, dropout)
                for at in range(count)
            }
            body[f"db_conv_{stage}"], width = nn.Sequential(block), width + count * growth
            if stage <= len(counts):
                halving = {"conv_ac_func": _norm_conv(width, width // 2, 1), "pool2d_avg": nn.AvgPool2D(2, 2)}
                body[f"tr_conv{stage}_blk"], width = nn.Sequential(halving), width // 2
        body["batch_norm"] = nn.BatchNorm(width, act="relu")
        head = lambda: {"out": nn.Linear(width, num_classes, within(width**-0.5))}
        super().__init__(body, {"pool2d_avg": nn.AdaptiveAvgPool2D(1)}, head, num_classes, with_pool)


densenet121 = variant("densenet121", DenseNet, layers=121)
densenet161 = variant("densenet161", DenseNet, layers=161)
densenet169 = variant("densenet169", DenseNet, layers=169)
densenet201 = variant("densenet201", DenseNet, layers=201)
densenet264 = variant("densenet264", DenseNet, layers=264)
