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
    center_crop,
    crop,
    erase,
    hflip,
    normalize,
    pad,
    resize,
    rotate,
    to_grayscale,
    to_tensor,
    vflip,
)
from .geometry import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomVerticalFlip,
    Resize,
)

__all__ = [
    "BaseTransform", "BrightnessTransform", "CenterCrop", "ColorJitter", "Compose", "ContrastTransform",
    "Grayscale", "HueTransform", "Normalize", "Pad", "RandomCrop", "RandomErasing", "RandomHorizontalFlip",
    "RandomResizedCrop", "RandomRotation", "RandomVerticalFlip", "Resize", "SaturationTransform", "ToTensor",
    "Transpose", "adjust_brightness", "adjust_contrast", "adjust_hue", "center_crop", "crop", "erase", "hflip",
    "normalize", "pad", "resize", "rotate", "to_grayscale", "to_tensor", "vflip",
]  # fmt: skip
