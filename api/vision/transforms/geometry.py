"""Transforms that move pixels. The random ones draw from `random` and `numpy.random` in Paddle's order."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.io.checks import expect

from . import functional as F
from .base import BaseTransform, Keys
from .functional import Image, Size

ATTEMPTS = 10  # how often a random box is drawn before giving up on one that fits


def probability(owner: object, prob: float) -> float:
    expect(0 <= prob <= 1, f"{type(owner).__name__}: prob must be between 0 and 1, not {prob}")
    return prob


def interval(owner: object, name: str, bounds: Sequence[float]) -> Sequence[float]:
    ordered = len(bounds) == 2 and 0 <= bounds[0] <= bounds[1]
    expect(ordered, f"{type(owner).__name__}: {name} must be (low, high) and not negative, not {bounds!r}")
    return bounds


def _angles(owner: object, name: str, given: float | Sequence[float]) -> Sequence[float]:
    bounds = given if isinstance(given, Sequence) else (-given, given)
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError(f"{type(owner).__name__}: {name} must be positive or (low, high), not {given!r}")
    return bounds


def draw_sides(area: int, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int]:
    """The sides of a box with a random share of `area`; the first over the second is a random `ratio`."""
    share = area * np.random.uniform(scale[0], scale[1])
    aspect = math.exp(np.random.uniform(math.log(ratio[0]), math.log(ratio[1])))
    return round(math.sqrt(share * aspect)), round(math.sqrt(share / aspect))


class Resize(BaseTransform):
    """Resizes to `(height, width)`, or so that the shorter side is the int `size`."""

    def __init__(self, size: Size, interpolation: str = "bilinear", keys: Keys = None) -> None:
        super().__init__(keys)
        F.as_pair("Resize", size)
        self.size, self.interpolation = size, interpolation

    def _apply_image(self, img: Image) -> Image:
        return F.resize(img, self.size, self.interpolation)


class CenterCrop(BaseTransform):
    """Keeps the box of `(height, width)`, or the square, in the middle."""

    def __init__(self, size: Size, keys: Keys = None) -> None:
        super().__init__(keys)
        self.size = F.as_pair("CenterCrop", size)

    def _apply_image(self, img: Image) -> Image:
        return F.center_crop(img, self.size)


class Pad(BaseTransform):
    """Adds a border: one width, (left and right, top and bottom), or (left, top, right, bottom)."""

    def __init__(
        self, padding: Size, fill: Any = 0, padding_mode: str = "constant", keys: Keys = None
    ) -> None:
        super().__init__(keys)
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def _apply_image(self, img: Image) -> Image:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class RandomCrop(BaseTransform):
    """Keeps a box of `size` at a random place, after `padding`, and more of it if `pad_if_needed`."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Any = 0,
        padding_mode: str = "constant",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size, self.padding, self.pad_if_needed = F.as_pair("RandomCrop", size), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    def _spare(self, img: Image) -> tuple[int, int]:
        height, width = F.image_size("RandomCrop", img)
        return height - self.size[0], width - self.size[1]

    def _apply_image(self, img: Image) -> Image:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        rows, columns = self._spare(img)
        if rows < 0 or columns < 0:
            if not self.pad_if_needed:
                size = F.image_size("RandomCrop", img)
                raise ValueError(f"RandomCrop: a box of {self.size} does not fit an image of {size}")
            img = F.pad(img, (max(-columns, 0), max(-rows, 0)), self.fill, self.padding_mode)
            rows, columns = self._spare(img)
        top, left = (random.randint(0, rows), random.randint(0, columns)) if rows or columns else (0, 0)
        return F.crop(img, top, left, *self.size)


class RandomResizedCrop(BaseTransform):
    """Resizes a random box, with a share of the area within `scale` and width over height within `ratio`."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size, self.interpolation = F.as_pair("RandomResizedCrop", size), interpolation
        self.scale, self.ratio = interval(self, "scale", scale), interval(self, "ratio", ratio)

    def _box(self, rows: int, columns: int) -> tuple[int, int, int, int]:
        for _ in range(ATTEMPTS):
            width, height = draw_sides(rows * columns, self.scale, self.ratio)
            if 0 < height <= rows and 0 < width <= columns:
                return random.randint(0, rows - height), random.randint(0, columns - width), height, width
        # The largest central box that has an allowed ratio.
        height, width = min(rows, round(columns / self.ratio[0])), min(columns, round(rows * self.ratio[1]))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def _apply_image(self, img: Image) -> Image:
        box = self._box(*F.image_size("RandomResizedCrop", img))
        return F.resize(F.crop(img, *box), self.size, self.interpolation)


class RandomHorizontalFlip(BaseTransform):
    """Swaps left and right, with the probability `prob`."""

    def __init__(self, prob: float = 0.5, keys: Keys = None) -> None:
        super().__init__(keys)
        self.prob = probability(self, prob)

    def _apply_image(self, img: Image) -> Image:
        return F.hflip(img) if random.random() < self.prob else img


class RandomVerticalFlip(BaseTransform):
    """Swaps top and bottom, with the probability `prob`."""

    def __init__(self, prob: float = 0.5, keys: Keys = None) -> None:
        super().__init__(keys)
        self.prob = probability(self, prob)

    def _apply_image(self, img: Image) -> Image:
        return F.vflip(img) if random.random() < self.prob else img


class RandomRotation(BaseTransform):
    """Turns by an angle within `(low, high)`, or within `degrees` either way."""

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: str = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Any = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.degrees = _angles(self, "degrees", degrees)
        self.interpolation, self.expand, self.center, self.fill = interpolation, expand, center, fill

    def _apply_image(self, img: Image) -> Image:
        angle = random.uniform(*self.degrees)
        return F.rotate(img, angle, self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(BaseTransform):
    """Applies `affine` with random arguments.

    `translate` is the greatest move, as shares of the width and the height. `scale` is (low, high). `degrees` and
    `shear` are (low, high) or a limit either way, and `shear` may have a second pair, for y.
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: str = "nearest",
        fill: Any = 0,
        center: Sequence[float] | None = None,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        if translate is not None and (len(translate) != 2 or not all(0 <= share <= 1 for share in translate)):
            raise ValueError(f"RandomAffine: translate must be two shares between 0 and 1, not {translate!r}")
        if scale is not None and (len(scale) != 2 or min(scale) <= 0):
            raise ValueError(f"RandomAffine: scale must be a positive (low, high), not {scale!r}")
        self.degrees, self.translate, self.scale = _angles(self, "degrees", degrees), translate, scale
        pairs = [shear[:2], shear[2:]] if isinstance(shear, Sequence) and len(shear) == 4 else [shear]
        self._shears = [_angles(self, "shear", pair) for pair in pairs if pair is not None]
        self.interpolation, self.fill, self.center = interpolation, fill, center

    def _apply_image(self, img: Image) -> Image:
        angle, move = random.uniform(*self.degrees), [0, 0]
        if self.translate is not None:
            sides = F.image_size("RandomAffine", img)[::-1]
            move = [
                int(random.uniform(-share * side, share * side)) for share, side in zip(self.translate, sides)
            ]
        scale = 1.0 if self.scale is None else random.uniform(*self.scale)
        shear = [*(random.uniform(*bounds) for bounds in self._shears), 0.0, 0.0][:2]
        return F.affine(img, angle, move, scale, shear, self.interpolation, self.fill, self.center)


class RandomPerspective(BaseTransform):
    """With the probability `prob`, moves each corner inwards by up to `distortion_scale` of half a side."""

    def __init__(
        self,
        prob: float = 0.5,
        distortion_scale: float = 0.5,
        interpolation: str = "nearest",
        fill: Any = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        expect(0 <= distortion_scale <= 1, f"RandomPerspective: {distortion_scale=} is not between 0 and 1")
        self.prob, self.distortion_scale = probability(self, prob), distortion_scale
        self.interpolation, self.fill = interpolation, fill

    def get_params(
        self, width: int, height: int, distortion_scale: float
    ) -> tuple[list[list[int]], list[list[int]]]:
        """The corners, clockwise from the top left, and where they move to."""

        def draw(side: int, is_far: int) -> int:
            reach = int(distortion_scale * (side // 2)) + 1
            return int(random.uniform(side - reach, side) if is_far else random.uniform(0, reach))

        corners = [(0, 0), (1, 0), (1, 1), (0, 1)]
        return (
            [[x * (width - 1), y * (height - 1)] for x, y in corners],
            [[draw(width, x), draw(height, y)] for x, y in corners],
        )

    def _apply_image(self, img: Image) -> Image:
        height, width = F.image_size("RandomPerspective", img)
        if random.random() >= self.prob:
            return img
        return F.perspective(
            img, *self.get_params(width, height, self.distortion_scale), self.interpolation, self.fill
        )
