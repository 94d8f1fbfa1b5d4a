"""What the architectures are built from. Sublayers have Paddle's names, since those are the keys of checkpoints."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import oarlock
from oarlock import nn
from oarlock.eager import Tensor

Named = Mapping[str, nn.Layer]
Activation = Callable[[], nn.Layer] | None


def conv_norm(
    inputs: int,
    outputs: int,
    size: int | tuple[int, int],
    stride: int = 1,
    groups: int = 1,
    activation: Activation = nn.ReLU,
    padded: bool = True,
    norm: Callable[[int], nn.Layer] = nn.BatchNorm2D,
) -> nn.Sequential:
    padding = [side // 2 if padded else 0 for side in ((size, size) if isinstance(size, int) else size)]
    layers = [
        nn.Conv2D(inputs, outputs, size, stride, padding, groups=groups, bias_attr=False),
        norm(outputs),
    ]
    return nn.Sequential(*layers) if activation is None else nn.Sequential(*layers, activation())


def within(bound: float) -> oarlock.ParamAttr:
    return oarlock.ParamAttr(initializer=nn.initializer.Uniform(-bound, bound))


def late_dropout(p: float) -> nn.Dropout:
    """Scales in inference and not in training, which the published weights expect."""
    return nn.Dropout(p, mode="downscale_in_infer")


class Paths(nn.Layer):
    """A layer that calls its sublayers by name, so that one can be replaced by assignment."""

    def _add(self, layers: Named) -> list[str]:
        for name, layer in layers.items():
            self.add_sublayer(name, layer)
        return list(layers)

    def _through(self, names: list[str], x: Tensor) -> Tensor:
        for name in names:
            x = getattr(self, name)(x)
        return x


class Branches(Paths):
    """Sends its input down each path, and joins the channels of the results."""

    def __init__(self, *paths: Named) -> None:
        super().__init__()
        self._paths = [self._add(path) for path in paths]

    def forward(self, x: Tensor) -> Tensor:
        return oarlock.concat([self._through(path, x) for path in self._paths], 1)


class Classifier(Paths):
    """A body, a pool if `with_pool`, and if there are classes a head that takes the flattened maps."""

    def __init__(
        self, body: Named, pool: Named, head: Callable[[], Named], num_classes: int, with_pool: bool
    ) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        self._body = self._add({**body, **pool} if with_pool else body)
        self._head = self._add(head() if num_classes > 0 else {})

    def forward(self, x: Tensor) -> Tensor:
        x = self._through(self._body, x)
        return self._through(self._head, x.flatten(1)) if self._head else x
