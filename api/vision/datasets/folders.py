"""Datasets of the files below a folder. A file is read when its sample is asked for."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.io import Dataset

from ..image import image_load
from ..transforms.functional import Image

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")

Root = str | os.PathLike[str]
Loader = Callable[[str], Any]
Transform = Callable[[Any], Any]


def default_loader(path: str) -> Image:
    """The image in RGB, for the backend that is chosen."""
    image: Any = image_load(path)
    if isinstance(image, np.ndarray):
        return image[..., ::-1].copy()
    with image:
        return image.convert("RGB")


class _Folder(Dataset[Any]):
    samples: list[Any]

    def __init__(
        self,
        root: Root,
        loader: Loader | None = None,
        extensions: Sequence[str] | None = None,
        transform: Transform | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
    ) -> None:
        if isinstance(extensions, str):
            raise AssertionError(f"extensions must be a list or a tuple, not the string {extensions!r}")
        self.root, self.loader, self.transform = root, loader or default_loader, transform
        self.extensions = IMG_EXTENSIONS if extensions is None and is_valid_file is None else extensions
        endings = ("",) if self.extensions is None else tuple(ending.lower() for ending in self.extensions)

        def files_in(folder: str) -> list[str]:
            walk = sorted(os.walk(folder, followlinks=True))
            paths = [os.path.join(parent, name) for parent, _, names in walk for name in sorted(names)]
            return list(filter(is_valid_file, [path for path in paths if path.lower().endswith(endings)]))

        self._find_samples(os.path.expanduser(root), files_in)
        if not self.samples:
            wanted = "is valid" if is_valid_file else f"ends with one of {', '.join(endings)}"
            raise RuntimeError(f"{type(self).__name__} found no file below {os.fspath(root)!r} that {wanted}")

    def _find_samples(self, root: str, files_in: Callable[[str], list[str]]) -> None:
        raise NotImplementedError

    def _read(self, path: str) -> Any:
        sample = self.loader(path)
        return sample if self.transform is None else self.transform(sample)

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(_Folder):
    """`[image]` for each file below `root` that has one of the `extensions` and passes `is_valid_file`.

    With neither, the files are those of the usual image formats.
    """

    def _find_samples(self, root: str, files_in: Callable[[str], list[str]]) -> None:
        self.samples = files_in(root)

    def __getitem__(self, index: int) -> list[Any]:
        return [self._read(self.samples[index])]


class DatasetFolder(_Folder):
    """`(image, label)`, where each folder in `root` is a class. Files are chosen as in `ImageFolder`."""

    def _find_classes(self, root: str) -> tuple[list[str], dict[str, int]]:
        classes = sorted(entry.name for entry in os.scandir(root) if entry.is_dir())
        return classes, {name: label for label, name in enumerate(classes)}

    def _find_samples(self, root: str, files_in: Callable[[str], list[str]]) -> None:
        self.classes, self.class_to_idx = self._find_classes(root)
        labelled = sorted(self.class_to_idx.items())
        self.samples = [
            (path, label) for name, label in labelled for path in files_in(os.path.join(root, name))
        ]
        self.targets = [label for _, label in self.samples]

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, label = self.samples[index]
        return self._read(path), label
