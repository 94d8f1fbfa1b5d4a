"""Residual networks (He et al., 2015), with their grouped and wide variants."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock import nn
from oarlock.eager import Tensor

from .weights import variant

__all__ = [
    "BasicBlock",
    "BottleneckBlock",
    "ResNet",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnext50_32x4d",
    "resnext50_64x4d",
    "resnext101_32x4d",
    "resnext101_64x4d",
    "resnext152_32x4d",
    "resnext152_64x4d",
    "wide_resnet50_2",
    "wide_resnet101_2",
]

NormLayer = Callable[[int], nn.Layer]

_BLOCKS_PER_STAGE = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


def _conv(
    inputs: int, outputs: int, size: int, stride: int = 1, dilation: int = 1, groups: int = 1
) -> nn.Layer:
    return nn.Conv2D(inputs, outputs, size, stride, size // 2 * dilation, dilation, groups, bias_attr=False)


class BasicBlock(nn.Layer):
    """Two 3 by 3 convolutions beside a shortcut, which goes through `downsample` if there is one."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: NormLayer | None = None,
    ) -> None:
        super().__init__()
        if (groups, base_width, dilation) != (1, 64, 1):
            raise NotImplementedError("BasicBlock has no groups, base_width or dilation; use BottleneckBlock")
        norm = norm_layer or nn.BatchNorm2D
        self.conv1, self.bn1, self.relu = _conv(inplanes, planes, 3, stride), norm(planes), nn.ReLU()
        self.conv2, self.bn2 = _conv(planes, planes, 3), norm(planes)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(out + (x if self.downsample is None else self.downsample(x)))


class BottleneckBlock(nn.Layer):
    """A 3 by 3 convolution between one that narrows and one that widens, beside a shortcut."""

    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: NormLayer | None = None,
    ) -> None:
        super().__init__()
        norm = norm_layer or nn.BatchNorm2D
        width, outputs = planes * base_width // 64 * groups, planes * self.expansion
        self.conv1, self.bn1 = _conv(inplanes, width, 1), norm(width)
        self.conv2, self.bn2 = _conv(width, width, 3, stride, dilation, groups), norm(width)
        self.conv3, self.bn3, self.relu = _conv(width, outputs, 1), norm(outputs), nn.ReLU()
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        out = self.relu(self.bn1(self.conv1(x)))
        out = self.bn3(self.conv3(self.relu(self.bn2(self.conv2(out)))))
        return self.relu(out + (x if self.downsample is None else self.downsample(x)))


class ResNet(nn.Layer):
    """Four stages of `block`. `with_pool` averages the last maps; `num_classes` of 0 leaves out the head."""

    def __init__(
        self,
        block: Any,
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__()
        if depth not in _BLOCKS_PER_STAGE:
            raise ValueError(f"ResNet: depth must be one of {list(_BLOCKS_PER_STAGE)}, not {depth}")
        self.groups, self.base_width, self.num_classes, self.with_pool = groups, width, num_classes, with_pool
        self.inplanes = 64
        self.conv1, self.bn1, self.relu = _conv(3, 64, 7, 2), nn.BatchNorm2D(64), nn.ReLU()
        self.maxpool = nn.MaxPool2D(3, 2, 1)
        for stage, count in enumerate(_BLOCKS_PER_STAGE[depth]):
            setattr(self, f"layer{stage + 1}", self._make_layer(block, 64 << stage, count, 2 if stage else 1))
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D((1, 1))
        if num_classes > 0:
            self.fc = nn.Linear(self.inplanes, num_classes)

    def _make_layer(self, block: Any, planes: int, blocks: int, stride: int = 1) -> nn.Layer:
        inputs, outputs, shortcut = self.inplanes, planes * block.expansion, None
        if stride != 1 or inputs != outputs:
            shortcut = nn.Sequential(_conv(inputs, outputs, 1, stride), nn.BatchNorm2D(outputs))
        self.inplanes, options = outputs, {"groups": self.groups, "base_width": self.base_width}
        first = block(inputs, planes, stride, shortcut, **options)
        return nn.Sequential(first, *(block(outputs, planes, **options) for _ in range(blocks - 1)))

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        if self.with_pool:
            x = self.avgpool(x)
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


def _variant(name: str, depth: int, **fixed: Any) -> Callable[..., ResNet]:
    return variant(name, ResNet, block=BasicBlock if depth < 50 else BottleneckBlock, depth=depth, **fixed)


resnet18 = _variant("resnet18", 18)
resnet34 = _variant("resnet34", 34)
resnet50 = _variant("resnet50", 50)
resnet101 = _variant("resnet101", 101)
resnet152 = _variant("resnet152", 152)
resnext50_32x4d = _variant("resnext50_32x4d", 50, groups=32, width=4)
resnext50_64x4d = _variant("resnext50_64x4d", 50, groups=64, width=4)
resnext101_32x4d = _variant("resnext101_32x4d", 101, groups=32, width=4)
resnext101_64x4d = _variant("resnext101_64x4d", 101, groups=64, width=4)
resnext152_32x4d = _variant("resnext152_32x4d", 152, groups=32, width=4)
resnext152_64x4d = _variant("resnext152_64x4d", 152, groups=64, width=4)
wide_resnet50_2 = _variant("wide_resnet50_2", 50, width=128)
wide_resnet101_2 = _variant("wide_resnet101_2", 101, width=128)
