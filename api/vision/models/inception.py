"""GoogLeNet (Szegedy et al., 2014) and Inception V3 (Szegedy et al., 2015)."""

from __future__ import annotations

import math

import oarlock
from oarlock import nn
from oarlock.eager import Tensor
from oarlock.nn import functional as F

from .blocks import Branches, Classifier, Named, Paths, conv_norm, late_dropout, within
from .weights import variant

Size = int | tuple[int, int]

# For each block of GoogLeNet: the channels of its input, of the 1 by 1 path, of the two steps of the 3 by 3 path and
# of the 5 by 5 path, and of the pooling path.
_GOOGLENET = {
    "3a": (192, 64, 96, 128, 16, 32, 32),
    "3b": (256, 128, 128, 192, 32, 96, 64),
    "4a": (480, 192, 96, 208, 16, 48, 64),
    "4b": (512, 160, 112, 224, 24, 64, 64),
    "4c": (512, 128, 128, 256, 24, 64, 64),
    "4d": (512, 112, 144, 288, 32, 64, 64),
    "4e": (528, 256, 160, 320, 32, 128, 128),
    "5a": (832, 256, 160, 320, 32, 128, 128),
    "5b": (832, 384, 192, 384, 48, 128, 128),
}


def _bare(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Layer:
    return nn.Sequential({"_conv": nn.Conv2D(inputs, outputs, size, stride, size // 2, bias_attr=False)})


class _Inception(Branches):
    def __init__(
        self, inputs: int, ones: int, to3: int, threes: int, to5: int, fives: int, pooled: int
    ) -> None:
        super().__init__(
            {"_conv1": _bare(inputs, ones, 1)},
            {"_conv3r": _bare(inputs, to3, 1), "_conv3": _bare(to3, threes, 3)},
            {"_conv5r": _bare(inputs, to5, 1), "_conv5": _bare(to5, fives, 5)},
            {"_pool": nn.MaxPool2D(3, 1, 1), "_convprj": _bare(inputs, pooled, 1)},
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(super().forward(x))


class GoogLeNet(Paths):
    """Gives three results for images of 224 by 224: that of the last block, and those of two earlier ones."""

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        self._conv, self._pool = _bare(3, 64, 7, 2), nn.MaxPool2D(3, 2)
        self._conv_1, self._conv_2 = _bare(64, 64, 1), _bare(64, 192, 3)
        self._add({f"_ince{name}": _Inception(*widths) for name, widths in _GOOGLENET.items()})
        self._exits: list[list[str]] = [[], [], []]
        if with_pool:
            pools = {
                "_pool_5": nn.AdaptiveAvgPool2D(1),
                "_pool_o1": nn.AvgPool2D(5, 3),
                "_pool_o2": nn.AvgPool2D(5, 3),
            }
            self._exits = [[name] for name in self._add(pools)]
        if num_classes > 0:
            scores = lambda: nn.Linear(1024, num_classes, within(math.sqrt(3 / 1024)))
            self._exits[0] += self._add(
                {"_drop": late_dropout(0.4), "_flatten": nn.Flatten(), "_fc_out": scores()}
            )
            for at, inputs in ((1, 512), (2, 528)):
                layers = {f"_conv_o{at}": _bare(inputs, 128, 1), f"_flatten_o{at}": nn.Flatten()}
                layers[f"_fc_o{at}"] = nn.Linear(1152, 1024, within(math.sqrt(3 / 2048)))
                if at == 1:  # as in Paddle, the other exit has no activation
                    layers["_relu_o1"] = nn.ReLU()
                self._exits[at] += self._add(
                    {**layers, f"_drop_o{at}": late_dropout(0.7), f"_out{at}": scores()}
                )

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        early = self._through("_conv _pool _conv_1 _conv_2 _pool _ince3a _ince3b _pool _ince4a".split(), x)
        middle = self._through("_ince4b _ince4c _ince4d".split(), early)
        last = self._through("_ince4e _pool _ince5a _ince5b".split(), middle)
        return tuple([self._through(names, maps) for names, maps in zip(self._exits, (last, early, middle))])


def _path(name: str, inputs: int, *steps: tuple[int, Size], shrinks: bool = False) -> Named:
    """Convolutions, each given by its output channels and its size. With `shrinks` the last has a stride of 2."""
    layers = {}
    for number, (outputs, size) in enumerate(steps, 1):
        stride = 2 if shrinks and number == len(steps) else 1
        layers[f"{name}_{number}" if len(steps) > 1 else name] = conv_norm(
            inputs, outputs, size, stride, padded=stride == 1
        )
        inputs = outputs
    return layers


def _averaging(inputs: int, outputs: int) -> Named:
    return {
        "branch_pool": nn.AvgPool2D(3, 1, 1, exclusive=False),
        "branch_pool_conv": conv_norm(inputs, outputs, 1),
    }


def _block_a(inputs: int, pooled: int) -> nn.Layer:
    return Branches(
        _path("branch1x1", inputs, (64, 1)),
        _path("branch5x5", inputs, (48, 1), (64, 5)),
        _path("branch3x3dbl", inputs, (64, 1), (96, 3), (96, 3)),
        _averaging(inputs, pooled),
    )


def _block_b() -> nn.Layer:
    return Branches(
        _path("branch3x3", 288, (384, 3), shrinks=True),
        _path("branch3x3dbl", 288, (64, 1), (96, 3), (96, 3), shrinks=True),
        {"branch_pool": nn.MaxPool2D(3, 2)},
    )


def _block_c(inner: int) -> nn.Layer:
    across, down = (1, 7), (7, 1)
    return Branches(
        _path("branch1x1", 768, (192, 1)),
        _path("branch7x7", 768, (inner, 1), (inner, across), (192, down)),
        _path("branch7x7dbl", 768, (inner, 1), (inner, down), (inner, across), (inner, down), (192, across)),
        _averaging(768, 192),
    )


def _block_d() -> nn.Layer:
    return Branches(
        _path("branch3x3", 768, (192, 1), (320, 3), shrinks=True),
        _path("branch7x7x3", 768, (192, 1), (192, (1, 7)), (192, (7, 1)), (192, 3), shrinks=True),
        {"branch_pool": nn.MaxPool2D(3, 2)},
    )


class _BlockE(Paths):
    """Its two middle paths fork at their ends, into a convolution across and one down."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        fork = lambda name: {f"{name}a": conv_norm(384, 384, (1, 3)), f"{name}b": conv_norm(384, 384, (3, 1))}
        self._add({"branch1x1": conv_norm(inputs, 320, 1), "branch3x3_1": conv_norm(inputs, 384, 1)})
        self._add({**fork("branch3x3_2"), **_path("branch3x3dbl", inputs, (448, 1), (384, 3))})
        self._add({**fork("branch3x3dbl_3"), **_averaging(inputs, 192)})

    def forward(self, x: Tensor) -> Tensor:
        once, twice = self.branch3x3_1(x), self.branch3x3dbl_2(self.branch3x3dbl_1(x))
        forks = (
            self.branch3x3_2a(once),
            self.branch3x3_2b(once),
            self.branch3x3dbl_3a(twice),
            self.branch3x3dbl_3b(twice),
        )
        return oarlock.concat([self.branch1x1(x), *forks, self.branch_pool_conv(self.branch_pool(x))], 1)


class InceptionV3(Classifier):
    """For images of 75 by 75 or more. `with_pool` averages the last maps; `num_classes` of 0 leaves out the head."""

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        stem = {
            "conv_1a_3x3": conv_norm(3, 32, 3, 2, padded=False),
            "conv_2a_3x3": conv_norm(32, 32, 3, padded=False),
            "conv_2b_3x3": conv_norm(32, 64, 3),
            "max_pool": nn.MaxPool2D(3, 2),
            "conv_3b_1x1": conv_norm(64, 80, 1),
            "conv_4a_3x3": conv_norm(80, 192, 3, padded=False),
            "last_pool": nn.MaxPool2D(3, 2),
        }
        blocks = [_block_a(192, 32), _block_a(256, 64), _block_a(288, 64), _block_b()]
        blocks += [*map(_block_c, (128, 160, 160, 192)), _block_d(), _BlockE(1280), _BlockE(2048)]
        body = {"inception_stem": nn.Sequential(stem), "inception_block_list": nn.Sequential(*blocks)}
        head = lambda: {"dropout": late_dropout(0.2), "fc": nn.Linear(2048, num_classes, within(2048**-0.5))}
        super().__init__(body, {"avg_pool": nn.AdaptiveAvgPool2D(1)}, head, num_classes, with_pool)


googlenet = variant("googlenet", GoogLeNet)
inception_v3 = variant("inception_v3", InceptionV3)
