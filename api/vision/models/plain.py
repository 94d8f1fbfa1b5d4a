"""AlexNet (Krizhevsky, 2014), a network without shortcuts or branches."""

from __future__ import annotations

import math

from oarlock import nn

from .blocks import Classifier, Named, late_dropout, within
from .weights import variant


class AlexNet(Classifier):
    """Five convolutions and three dense layers, for images of 224 by 224. `num_classes` of 0 leaves out the head."""

    def __init__(self, num_classes: int = 1000) -> None:
        def conv(inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 1) -> nn.Layer:
            bound = 1 / (size * math.sqrt(inputs))
            return nn.Conv2D(
                inputs, outputs, size, stride, padding, weight_attr=within(bound), bias_attr=within(bound)
            )

        def pooled(layer: nn.Layer) -> nn.Layer:
            return nn.Sequential({"_conv": layer, "relu": nn.ReLU(), "_pool": nn.MaxPool2D(3, 2)})

        def head() -> Named:
            dense = lambda inputs, outputs: nn.Linear(inputs, outputs, within(1 / 96), within(1 / 96))
            return {
                **{"_drop1": late_dropout(0.5), "_fc6": dense(256 * 6 * 6, 4096), "_relu6": nn.ReLU()},
                **{"_drop2": late_dropout(0.5), "_fc7": dense(4096, 4096), "_relu7": nn.ReLU()},
                "_fc8": dense(4096, num_classes),
            }

        body = {
            "_conv1": pooled(conv(3, 64, 11, 4, 2)),
            "_conv2": pooled(conv(64, 192, 5, 1, 2)),
            "_conv3": conv(192, 384, 3),
            "_relu3": nn.ReLU(),
            "_conv4": conv(384, 256, 3),
            "_relu4": nn.ReLU(),
            "_conv5": pooled(conv(256, 256, 3)),
        }
        super().__init__(body, {}, head, num_classes, False)


alexnet = variant("alexnet", AlexNet)
