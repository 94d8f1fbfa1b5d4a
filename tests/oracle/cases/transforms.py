"""Image transforms. Recording the array cases needs opencv-python-headless beside Paddle."""

import random

import numpy as np
import paddle.vision.transforms as T
import paddle.vision.transforms.functional as F
from PIL import Image

from oracle import Cases, integers, uniform

cases = Cases(grad=0)

COLOUR = "array pil tensor"
ALL = "array plane pil grey tensor"
OUTSIDE = "works on values outside a graph"
PIXELS = integers(7, 10, 3, high=256, dtype="uint8")
PLANES = uniform(3, 7, 10)


def seeded(transform, img, calls=3):
    random.seed(3)
    np.random.seed(3)
    return [transform(img) for _ in range(calls)]


def levels(result):
    """Images as their type and floats, so that a tolerance can apply to 8-bit values."""
    if isinstance(result, list):
        return [levels(item) for item in result]
    return str(result.dtype if hasattr(result, "dtype") else result.mode), np.array(result).astype("float32")


def add(name, function, kinds=COLOUR, off_by=0):
    """`off_by` is how many of the 256 levels an array may differ by: OpenCV computes in fixed point."""
    outside = {"eager_only": OUTSIDE, "atol": 1e-4}
    rounding = {**outside, "atol": off_by + 1e-4}
    variants = {
        "array": (lambda x: levels(function(x.numpy())), PIXELS, rounding),
        "float": (lambda x: levels(function(x.numpy().astype("float32"))), PIXELS, {**outside, "atol": 2e-3}),
        "plane": (lambda x: levels(function(x.numpy()[..., 0].copy())), PIXELS, rounding),
        "pil": (lambda x: levels(function(Image.fromarray(x.numpy()))), PIXELS, outside),
        "grey": (lambda x: levels(function(Image.fromarray(x.numpy()).convert("L"))), PIXELS, outside),
        "tensor": (function, PLANES, {"atol": 1e-5, "eager_only": OUTSIDE if name[0].isupper() else None}),
    }
    for kind in kinds.split():
        call, image, options = variants[kind]
        cases.add(f"{name}_{kind}", call, image, **options)


for method, kinds in {
    "nearest": "array pil tensor",
    "bilinear": f"{ALL} float",
    "bicubic": "array float pil tensor",
    "area": "array float tensor",
    "lanczos": "array float pil",
    "box": "pil",
    "hamming": "pil",
}.items():
    add(
        f"resize_{method}",
        lambda x, method=method: [F.resize(x, size, method) for size in (3, (9, 13), (4, 11))],
        kinds,
        off_by=int(method != "nearest"),
    )
for mode in ("constant", "edge", "reflect", "symmetric"):
    add(
        f"pad_{mode}",
        lambda x, mode=mode: [F.pad(x, (1, 2, 3, 0), 7, mode), F.pad(x, [2, 1], padding_mode=mode)],
        "array plane pil grey" if mode == "symmetric" else ALL,
    )
add("pad_colour", lambda x: F.pad(x, 1, (10, 20, 30)), "array pil")
add("crop", lambda x: [F.crop(x, 1, 2, 3, 4), F.crop(x, 5, 8, 4, 4)])
add("center_crop", lambda x: [F.center_crop(x, size) for size in (2, 3, (4, 5))])
add("flip", lambda x: [F.hflip(x), F.vflip(x)], ALL)
add("to_tensor", lambda x: [F.to_tensor(x), F.to_tensor(x, "HWC")], f"{ALL} float")
add("normalize", lambda x: F.normalize(x, [1.0, 2.0, 3.0], [2.0, 4.0, 8.0], "HWC", True), "array pil")
add("normalize_planes", lambda x: F.normalize(x, [0.1, 0.2, 0.3], [2.0, 4.0, 8.0]), "tensor")
add("to_grayscale", lambda x: [F.to_grayscale(x), F.to_grayscale(x, 3)], off_by=1)
add("brightness", lambda x: [F.adjust_brightness(x, factor) for factor in (0.3, 1.7)], f"{ALL} float")
add("contrast", lambda x: [F.adjust_contrast(x, factor) for factor in (0.3, 1.7)], ALL)
add("saturation", lambda x: [F.adjust_saturation(x, factor) for factor in (0.3, 1.7)], "pil tensor")
add("hue", lambda x: [F.adjust_hue(x, shift) for shift in (-0.3, 0.0, 0.1)], "array pil grey tensor", 1)
for method in ("nearest", "bilinear"):
    add(
        f"rotate_{method}",
        lambda x, method=method: F.rotate(x, 25, method, fill=0),
        "array plane pil tensor",
        off_by=1,
    )
add("rotate_expand", lambda x: F.rotate(x, -40, expand=True))
add("rotate_center", lambda x: F.rotate(x, 100, center=(3, 2), fill=(1, 0, 1)))
add("rotate_center_expand", lambda x: F.rotate(x, 20, expand=True, center=(2.5, 1.2)))
add("rotate_bicubic", lambda x: F.rotate(x, 25, "bicubic"), "array pil", off_by=1)
CORNERS, MOVED = [[0, 0], [9, 0], [9, 6], [0, 6]], [[1.3, 0.9], [8.2, 0.1], [6.9, 5.2], [0.4, 6.1]]
for method in ("nearest", "bilinear"):
    add(
        f"affine_{method}",
        lambda x, method=method: F.affine(x, 25, (1, -2), 1.3, (10, -20), method),
        "pil tensor",
    )
    add(
        f"perspective_{method}",
        lambda x, method=method: F.perspective(x, CORNERS, MOVED, method),
        "array plane pil tensor",
        off_by=1,
    )
add("affine_center", lambda x: F.affine(x, -40, [0, 1], 0.8, 15, center=(2, 3)), "pil")
add("affine_fill", lambda x: F.affine(x, 0, [3, -1], 1.0, [0], fill=1), "array tensor")
add("erase", lambda x: F.erase(x, 1, 2, 3, 4, np.array([1, 2, 3])), "array pil")

for name, (transform, kinds, off_by) in {
    "RandomCrop": (T.RandomCrop((4, 5), padding=1), COLOUR, 0),
    "RandomCrop_needed": (T.RandomCrop((9, 11), pad_if_needed=True, padding_mode="edge"), COLOUR, 0),
    "RandomResizedCrop": (T.RandomResizedCrop(4), COLOUR, 1),
    "RandomResizedCrop_wide": (T.RandomResizedCrop(4, scale=(2, 3)), "array", 1),
    "RandomResizedCrop_tall": (T.RandomResizedCrop(4, scale=(2, 3), ratio=(2, 3)), "array", 1),
    "RandomFlips": (T.Compose([T.RandomHorizontalFlip(), T.RandomVerticalFlip(0.6)]), ALL, 0),
    "RandomRotation": (T.RandomRotation(60), COLOUR, 0),
    "RandomAffine": (T.RandomAffine(40, (0.2, 0.3), (0.8, 1.2), (-10, 10, 0, 20)), "pil tensor", 0),
    "RandomPerspective": (T.RandomPerspective(0.7, 0.6, "bilinear"), COLOUR, 1),
    "RandomErasing": (T.RandomErasing(0.8, value=(1, 2, 3)), COLOUR, 0),
    "RandomErasing_noise": (T.RandomErasing(1, value="random"), "array", 0),
    "Saturation": (T.SaturationTransform(0.5), "array float pil tensor", 1),
    "ColorJitter": (T.ColorJitter(0.4, 0.4, 0.4, 0.2), COLOUR, 2),
    "Pipeline": (
        T.Compose(
            [T.Resize(5), T.CenterCrop(4), T.Pad(1), T.Grayscale(3), T.Transpose(), T.Normalize(128, 64)]
        ),
        "array pil",
        0.03,
    ),
    "ToTensor": (T.Compose([T.ToTensor(), T.Normalize(0.5, 0.25)]), "array plane pil", 0),
}.items():
    add(name, lambda x, transform=transform: seeded(transform, x), kinds, off_by)


@cases.case(PIXELS, eager_only=OUTSIDE)
def keys(x):
    img = x.numpy()
    crop = T.CenterCrop(2, keys=("image", "image"))
    return crop((img, img[::-1].copy(), 5)), T.CenterCrop(2)((img, 5)), T.CenterCrop(2)((img,))


for name, (call, error, match) in {
    "not_an_image": (lambda x: F.hflip([1]), TypeError, "hflip.*list"),
    "bad_size": (lambda x: F.resize(x, [4]), TypeError, r"\[4\]"),
    "bad_method": (lambda x: F.resize(x, 4, "box"), ValueError, "interpolation.*box"),
    "bad_hue": (lambda x: F.adjust_hue(x, 0.6), ValueError, "0.6"),
    "bad_padding": (lambda x: F.pad(x, (1, 2, 3)), ValueError, "padding"),
    "bad_layout": (lambda x: T.Normalize()(x), ValueError, r"\[7, 10, 3\].*CHW"),
    "bad_key": (lambda x: T.Resize(2, keys=("mask",))(x), NotImplementedError, "mask"),
    "bad_scale": (lambda x: F.affine(x, 0, (0, 0), 0, 0), ValueError, "scale"),
    "bad_translate": (lambda x: T.RandomAffine(5, (2, 0)), ValueError, "translate"),
    "bad_corners": (lambda x: F.perspective(x, CORNERS[:3], MOVED), ValueError, "four points"),
    "bad_prob": (lambda x: T.RandomHorizontalFlip(2), AssertionError, "prob"),
    "bad_jitter": (lambda x: T.BrightnessTransform(-1), ValueError, "-1"),
    "crop_too_large": (lambda x: T.RandomCrop(11)(x), ValueError, "does not fit"),
}.items():
    cases.add(
        name, lambda x, call=call: call(x.numpy()), PIXELS, raises=error, match=match, eager_only=OUTSIDE
    )
