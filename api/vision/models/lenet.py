"""LeNet (LeCun et al., 1998), with ReLU and max pooling."""

from __future__ import annotations

from oarlock import nn
from oarlock.eager import Tensor

__all__ = ["LeNet"]


class LeNet(nn.Layer):
    """Classifies images of [1, 28, 28]. With `num_classes` of 0 or less it gives the feature maps."""

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        self.num_classes = num_classes
        stages = [nn.Conv2D(1, 6, 3, padding=1), nn.Conv2D(6, 16, 5)]
        self.features = nn.Sequential(
            *(part for conv in stages for part in (conv, nn.ReLU(), nn.MaxPool2D(2, 2)))
        )
        if num_classes > 0:
            self.fc = nn.Sequential(nn.Linear(400, 120), nn.Linear(120, 84), nn.Linear(84, num_classes))

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.features(inputs)
        return self.fc(features.flatten(1)) if self.num_classes > 0 else features
