"""Image transforms, as classes and as functions, for PIL images, HWC arrays and CHW tensors."""

from .base import BaseTransform, Compose, Normalize, ToTensor, Transpose
from .colour import (
    BrightnessTransform,
    ColorJitter,
    ContrastTransform,
    Grayscale,
    HueTransform,
    RandomErasing,
    SaturationTransform,
)
from .functional import (
    adjust_brightness,
    adjust_contrast,
    adjust_hue,
    affine,
    center_crop,
    crop,
    erase,
    hflip,
    normalize,
    pad,
    perspective,
    resize,
    rotate,
    to_grayscale,
    to_tensor,
    vflip,
)
from .geometry import (
    CenterCrop,
    Pad,
    RandomAffine,
    RandomCrop,
    RandomHorizontalFlip,
    RandomPerspective,
    RandomResizedCrop,
    RandomRotation,
    RandomVerticalFlip,
    Resize,
)

__all__ = [
    "BaseTransform", "BrightnessTransform", "CenterCrop", "ColorJitter", "Compose", "ContrastTransform",
    "Grayscale", "HueTransform", "Normalize", "Pad", "RandomAffine", "RandomCrop", "RandomErasing",
    "RandomHorizontalFlip", "RandomPerspective", "RandomResizedCrop", "RandomRotation", "RandomVerticalFlip",
    "Resize", "SaturationTransform", "ToTensor", "Transpose", "adjust_brightness", "adjust_contrast",
    "adjust_hue", "affine", "center_crop", "crop", "erase", "hflip", "normalize", "pad", "perspective",
    "resize", "rotate", "to_grayscale", "to_tensor", "vflip",
]  # fmt: skip

from . import transforms as transforms  # noqa: E402  (it is made of the names above)
