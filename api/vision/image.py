"""The kind of image that files are read as: PIL's, or OpenCV's arrays."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from oarlock.utils import try_import

if TYPE_CHECKING:
    from .transforms.functional import Image

__all__ = ["get_image_backend", "image_load", "set_image_backend"]

_backend = "pil"


def set_image_backend(backend: str) -> None:
    """Chooses the default of `image_load` and of the datasets: "pil" or "cv2"."""
    global _backend
    if backend not in ("pil", "cv2", "tensor"):
        raise ValueError(f"The image backend must be 'pil', 'cv2' or 'tensor', not {backend!r}")
    _backend = backend


def get_image_backend() -> str:
    """What `set_image_backend` chose; at first "pil"."""
    return _backend


def reading_backend(backend: str | None) -> str:
    backend = _backend if backend is None else backend
    if backend not in ("pil", "cv2"):
        raise ValueError(f"Images are read with the backend 'pil' or 'cv2', not {backend!r}")
    return backend


def image_load(path: str | os.PathLike[str], backend: str | None = None) -> Image:
    """A PIL image, or with "cv2" an array in OpenCV's order of channels, BGR."""
    if reading_backend(backend) == "pil":
        return try_import("PIL.Image").open(path)
    if (image := try_import("cv2").imread(os.fspath(path))) is None:
        raise OSError(f"{path} is missing, or is not an image that OpenCV can read")
    return image
