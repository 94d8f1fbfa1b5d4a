"""Transforms that change pixels where they are. The random ones draw in Paddle's order."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import oarlock
from oarlock.eager import Tensor

from . import functional as F
from .base import BaseTransform, Compose, Keys
from .functional import Image
from .geometry import ATTEMPTS, draw_sides, interval, probability

Jitter = float | Sequence[float]


class _Adjustment(BaseTransform):
    _adjust: Callable[[Image, float], Image]
    _neutral = 1.0
    _limits = (0.0, math.inf)

    def __init__(self, value: Jitter, keys: Keys = None) -> None:
        super().__init__(keys)
        (least, most), neutral = self._limits, self._neutral
        if isinstance(value, Sequence):
            bounds = tuple(value)
        else:
            bounds = (max(neutral - value, least), neutral + value)
        if len(bounds) != 2 or not least <= bounds[0] <= bounds[1] <= most:
            raise ValueError(f"{type(self).__name__}: {value!r} does not give a range in [{least}, {most}]")
        self.value = None if bounds == (neutral, neutral) else bounds

    def _apply_image(self, img: Image) -> Image:
        return img if self.value is None else self._adjust(img, random.uniform(*self.value))


class BrightnessTransform(_Adjustment):
    """Adjusts brightness by a random factor within `value` of 1, or within `(low, high)`."""

    _adjust = staticmethod(F.adjust_brightness)


class ContrastTransform(_Adjustment):
    """Adjusts contrast by a random factor within `value` of 1, or within `(low, high)`."""

    _adjust = staticmethod(F.adjust_contrast)


class SaturationTransform(_Adjustment):
    """Adjusts saturation by a random factor within `value` of 1, or within `(low, high)`."""

    _adjust = staticmethod(F.adjust_saturation)


class HueTransform(_Adjustment):
    """Moves the hue by a random fraction of the circle, within `value` either way or within `(low, high)`."""

    _adjust = staticmethod(F.adjust_hue)
    _neutral = 0.0
    _limits = (-0.5, 0.5)


class ColorJitter(BaseTransform):
    """Adjusts brightness, contrast, saturation and hue at random, in a random order."""

    def __init__(
        self,
        brightness: Jitter = 0,
        contrast: Jitter = 0,
        saturation: Jitter = 0,
        hue: Jitter = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.brightness, self.contrast, self.saturation, self.hue = brightness, contrast, saturation, hue
        self._adjustments()  # checks the ranges

    def _adjustments(self) -> list[_Adjustment]:
        kinds = (BrightnessTransform, ContrastTransform, SaturationTransform, HueTransform)
        values = (self.brightness, self.contrast, self.saturation, self.hue)
        return [kind(value) for kind, value in zip(kinds, values) if value is not None]

    def _apply_image(self, img: Image) -> Image:
        adjustments = self._adjustments()
        random.shuffle(adjustments)
        return Compose(adjustments)(img)


class Grayscale(BaseTransform):
    """Keeps the luminance, in one channel or repeated in three."""

    def __init__(self, num_output_channels: int = 1, keys: Keys = None) -> None:
        super().__init__(keys)
        self.num_output_channels = num_output_channels

    def _apply_image(self, img: Image) -> Image:
        return F.to_grayscale(img, self.num_output_channels)


class RandomErasing(BaseTransform):
    """With the chance `prob`, fills a random box with `value`: a number, one per channel, or "random"."""

    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Any = 0,
        inplace: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        if isinstance(value, str) and value != "random":
            raise ValueError(f"RandomErasing: value must be numbers or 'random', not {value!r}")
        self.prob, self.value, self.inplace = probability(self, prob), value, inplace
        self.scale, self.ratio = interval(self, "scale", scale), interval(self, "ratio", ratio)

    def _patch(self, img: Image, height: int, width: int) -> Any:
        noisy = isinstance(self.value, str)
        if isinstance(img, Tensor):
            if noisy:
                return oarlock.randn([img.shape[-3], height, width])
            return oarlock.to_tensor(self.value).reshape([-1, 1, 1])
        if not noisy:
            return np.asarray(self.value)
        noise = np.random.normal(size=(height, width, *np.asarray(img).shape[2:])) * 255
        # Integers wrap round when they are written into the image.
        return noise if np.asarray(img).dtype.kind == "f" else noise.astype(np.int64)

    def _apply_image(self, img: Image) -> Image:
        rows, columns = F.image_size("RandomErasing", img)
        if random.random() < self.prob:
            for _ in range(ATTEMPTS):
                height, width = draw_sides(rows * columns, self.scale, self.ratio)
                if height < rows and width < columns:
                    patch = self._patch(img, height, width)
                    top, left = (np.random.randint(0, room + 1) for room in (rows - height, columns - width))
                    return F.erase(img, top, left, height, width, patch, self.inplace)
        return img
