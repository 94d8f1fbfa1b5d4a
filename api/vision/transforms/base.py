"""The protocol of a transform, and the transforms that only change an image's type, layout or scale."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np

from oarlock.eager import Tensor

from . import functional as F
from .functional import Image

Keys = Sequence[str] | None


class BaseTransform:
    """Transforms an image, or the leading members of a tuple: `keys` names the `_apply_<key>` for each.

    A subclass defines `_apply_image`. The result of `_get_params` is `self.params` during a call, which
    is how the members can share one random choice.
    """

    def __init__(self, keys: Keys = None) -> None:
        self.keys = ("image",) if keys is None else keys
        self.params: Any = None
        if isinstance(self.keys, str) or not isinstance(self.keys, Sequence):
            raise ValueError(f"{type(self).__name__}: keys must be a sequence of names, not {keys!r}")
        for key in self.keys:
            if not hasattr(self, f"_apply_{key}"):
                raise NotImplementedError(f"{type(self).__name__} cannot transform the key {key!r}")

    def __call__(self, inputs: Any) -> Any:
        members = inputs if isinstance(inputs, tuple) else (inputs,)
        self.params = self._get_params(members)
        outputs = [getattr(self, f"_apply_{key}")(member) for key, member in zip(self.keys, members)]
        return outputs[0] if len(members) == 1 else (*outputs, *members[len(outputs) :])

    def _get_params(self, inputs: tuple[Any, ...]) -> Any:
        return None

    def _apply_image(self, img: Image) -> Image:
        raise NotImplementedError(f"{type(self).__name__} does not define _apply_image")


class Compose:
    """Applies transforms one after another."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, data: Any) -> Any:
        for transform in self.transforms:
            data = transform(data)
        return data

    def __repr__(self) -> str:
        return "Compose(" + "".join(f"\n    {transform}" for transform in self.transforms) + "\n)"


class ToTensor(BaseTransform):
    """Makes a tensor of the image. A uint8 array or PIL image becomes float32, from 0 to 1."""

    def __init__(self, data_format: str = "CHW", keys: Keys = None) -> None:
        super().__init__(keys)
        self.data_format = data_format

    def _apply_image(self, img: Image) -> Tensor:
        return F.to_tensor(img, self.data_format)


class Transpose(BaseTransform):
    """Reorders the axes, by default from HWC to CHW. A PIL image becomes an array."""

    def __init__(self, order: Sequence[int] = (2, 0, 1), keys: Keys = None) -> None:
        super().__init__(keys)
        self.order = order

    def _apply_image(self, img: Image) -> Image:
        img = np.array(img) if F._is_pil_image(img) else img
        if not isinstance(img, np.ndarray | Tensor):
            raise TypeError(f"Transpose takes a PIL image, an array or a Tensor, not a {type(img).__name__}")
        return (img[..., None] if img.ndim == 2 else img).transpose(self.order)


class Normalize(BaseTransform):
    """`(img - mean) / std` for each channel. A single number stands for three channels."""

    def __init__(
        self,
        mean: Any = 0.0,
        std: Any = 1.0,
        data_format: str = "CHW",
        to_rgb: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.mean, self.std = ([value] * 3 if isinstance(value, Number) else value for value in (mean, std))
        self.data_format, self.to_rgb = data_format, to_rgb

    def _apply_image(self, img: Image) -> Image:
        return F.normalize(img, self.mean, self.std, self.data_format, self.to_rgb)
