"""Transforms, on images that Paddle refuses or gets wrong."""

import numpy as np
import pytest
from PIL import Image

import oarlock
import oarlock.vision.transforms.functional as F


@pytest.mark.parametrize(
    "transform",
    [
        lambda img: F.resize(img, (3, 9)),
        lambda img: F.center_crop(img, 3),
        lambda img: F.pad(img, (1, 2), padding_mode="symmetric"),
        lambda img: F.rotate(img, 30, "bilinear"),
        lambda img: F.adjust_contrast(img, 0.5),
        lambda img: F.adjust_hue(img, 0.2),
        F.to_grayscale,
    ],
)
def test_a_batch_of_tensors_is_transformed_image_by_image(transform):
    batch = oarlock.rand([2, 3, 5, 6])
    np.testing.assert_allclose(transform(batch).numpy(), [transform(img).numpy() for img in batch], atol=1e-6)


@pytest.mark.parametrize("convert", [np.asarray, oarlock.to_tensor])
def test_to_rgb_reverses_the_channels_of_a_chw_image(convert, rng):
    planes = rng.random((3, 2, 4), "float32")
    np.testing.assert_array_equal(F.normalize(convert(planes), [0], [1], to_rgb=True), planes[::-1])


@pytest.mark.parametrize("shape", [(4, 6), (4, 6, 1), (4, 6, 5)])
def test_an_array_keeps_its_channel_axis(shape, rng):
    img = rng.integers(0, 256, shape, "uint8")
    np.testing.assert_array_equal(F.crop(F.hflip(img), 1, 0, 2, 3), img[1:3, :2:-1])
    for method in ("nearest", "bilinear", "bicubic", "area", "lanczos"):
        np.testing.assert_array_equal(F.resize(img, (4, 6), method), img)


def test_a_palette_survives_padding():
    img = Image.new("RGB", (2, 2), (255, 0, 0)).convert("P")
    assert F.pad(img, 1, padding_mode="edge").convert("RGB").getcolors() == [(16, (255, 0, 0))]


def test_a_crop_that_would_wrap_around_is_refused():
    with pytest.raises(ValueError, match=r"10 x 10 .* \(6, 8\)"):
        F.center_crop(np.ones((6, 8, 3)), 10)


def test_an_affine_map_is_the_same_for_every_kind_of_image(rng):
    pixels = rng.integers(0, 256, (7, 10, 3), "uint8")
    transform = lambda img: F.affine(img, 33, (1, -2), 1.2, (11, 4), fill=9, center=(2.2, 4.1))
    expected = np.asarray(transform(Image.fromarray(pixels)))
    assert (expected == 9).all(axis=-1).any()
    np.testing.assert_array_equal(transform(pixels), expected)
    np.testing.assert_array_equal(
        transform(oarlock.to_tensor(pixels.transpose(2, 0, 1))), expected.transpose(2, 0, 1)
    )
