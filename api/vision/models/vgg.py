"""VGG (Simonyan and Zisserman, 2014). Paddle code imports this module by its name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock import nn

from .blocks import Classifier, Named
from .weights import built

__all__ = ["VGG", "vgg11", "vgg13", "vgg16", "vgg19"]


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


vgg11 = _vgg("vgg11", 1, 1, 2, 2, 2)
vgg13 = _vgg("vgg13", 2, 2, 2, 2, 2)
vgg16 = _vgg("vgg16", 2, 2, 3, 3, 3)
vgg19 = _vgg("vgg19", 2, 2, 4, 4, 4)
