"""Networks without shortcuts or branches: AlexNet (Krizhevsky, 2014) and VGG (Simonyan and Zisserman, 2014)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from oarlock import nn

from .blocks import Classifier, Named, late_dropout, within
from .weights import built, variant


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


class VGG(Classifier):
    """Three dense layers on the 512 maps of `features`, which `with_pool` brings to 7 by 7."""

    def __init__(self, features: nn.Layer, num_classes: int = 1000, with_pool: bool = True) -> None:
        def head() -> Named:
            hidden = lambda inputs: (nn.Linear(inputs, 4096), nn.ReLU(), nn.Dropout())
            return {
                "classifier": nn.Sequential(*hidden(512 * 7 * 7), *hidden(4096), nn.Linear(4096, num_classes))
            }

        super().__init__(
            {"features": features}, {"avgpool": nn.AdaptiveAvgPool2D(7)}, head, num_classes, with_pool
        )


def _vgg_features(counts: tuple[int, ...], batch_norm: bool) -> nn.Layer:
    layers, inputs = list[nn.Layer](), 3
    for width, count in zip((64, 128, 256, 512, 512), counts):
        for _ in range(count):
            layers.append(nn.Conv2D(inputs, width, 3, padding=1))
            layers += [nn.BatchNorm2D(width), nn.ReLU()] if batch_norm else [nn.ReLU()]
            inputs = width
        layers.append(nn.MaxPool2D(2, 2))
    return nn.Sequential(*layers)


def _vgg(name: str, *counts: int) -> Callable[..., VGG]:
    def build(pretrained: bool = False, batch_norm: bool = False, **kwargs: Any) -> VGG:
        """A `VGG` of this depth, to which the keywords go. `pretrained` fetches Paddle's weights."""
        make = lambda: VGG(_vgg_features(counts, batch_norm), **kwargs)
        return built(f"{name}_bn" if batch_norm else name, make, pretrained)

    build.__name__ = build.__qualname__ = name
    return build


alexnet = variant("alexnet", AlexNet)
vgg11 = _vgg("vgg11", 1, 1, 2, 2, 2)
vgg13 = _vgg("vgg13", 2, 2, 2, 2, 2)
vgg16 = _vgg("vgg16", 2, 2, 3, 3, 3)
vgg19 = _vgg("vgg19", 2, 2, 4, 4, 4)
