"""MNIST and CIFAR. A file that is not given is fetched into the folder where Paddle keeps it, and its hash checked."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

import oarlock
from oarlock.io import Dataset
from oarlock.io.checks import expect
from oarlock.utils import try_import

from ..image import reading_backend
from .formats import Path, read_cifar, read_idx

Transform = Callable[[Any], Any]
Sample = tuple[Any, np.ndarray]

_HOME = "~/.cache/paddle/dataset"


class _Published(Dataset[Sample]):
    NAME: str
    URL_PREFIX: str

    def __init__(self, mode: str, transform: Transform | None, backend: str | None) -> None:
        expect(
            mode.lower() in ("train", "test"),
            f"{type(self).__name__}: mode is 'train' or 'test', not {mode!r}",
        )
        self.mode, self.transform, self.backend = mode.lower(), transform, reading_backend(backend)
        self.dtype = oarlock.get_default_dtype()

    def _located(self, given: Path | None, name: str, md5: str, download: bool) -> Path:
        if given is not None:
            return given
        expect(download, f"{type(self).__name__}: with download=False, give the path of {name}")
        from oarlock.utils.download import get_path_from_url  # slow to import

        folder = os.path.join(os.path.expanduser(_HOME), self.NAME)
        return get_path_from_url(self.URL_PREFIX + name, folder, md5, decompress=False)

    def _sample(self, pixels: np.ndarray, label: Any) -> Sample:
        image = (
            try_import("PIL.Image").fromarray(pixels.astype("uint8"))
            if self.backend == "pil"
            else pixels.copy()
        )
        if self.transform is not None:
            image = self.transform(image)
        return image if self.backend == "pil" else image.astype(self.dtype), np.array(label, "int64")


class MNIST(_Published):
    """Handwritten digits: 28 by 28 grey images, each with a label of the shape [1]."""

    NAME = "mnist"
    URL_PREFIX = "https://dataset.bj.bcebos.com/mnist/"
    _MD5 = {  # of the images and of the labels
        "train": ("f68b3c2dcbeaaa9fbdd348bbdeb94873", "d53e105ee54ea40749a09fcbcd1e9432"),
        "test": ("9fb629c4189551a2d022fa330f9573f3", "ec29112dd5afa0611ce80d1b7f02629c"),
    }

    def __init__(
        self,
        image_path: Path | None = None,
        label_path: Path | None = None,
        mode: str = "train",
        transform: Transform | None = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, transform, backend)
        part, md5 = "train" if self.mode == "train" else "t10k", self._MD5[self.mode]
        self.image_path = self._located(image_path, f"{part}-images-idx3-ubyte.gz", md5[0], download)
        self.label_path = self._located(label_path, f"{part}-labels-idx1-ubyte.gz", md5[1], download)
        images, labels = read_idx(self.image_path, 3), read_idx(self.label_path, 1)
        if len(images) != len(labels):
            raise ValueError(
                f"{self.image_path} has {len(images)} images, but {self.label_path} {len(labels)} labels"
            )
        self._image_shape = images.shape[1:]
        self.images = [image.ravel() for image in images.astype("float32")]
        self.labels = list(labels.astype("int64")[:, None])

    def __getitem__(self, idx: int) -> Sample:
        return self._sample(self.images[idx].reshape(self._image_shape), self.labels[idx])

    def __len__(self) -> int:
        return len(self.labels)


class FashionMNIST(MNIST):
    """Pictures of clothes, in the format of `MNIST`."""

    NAME = "fashion-mnist"
    URL_PREFIX = "https://dataset.bj.bcebos.com/fashion_mnist/"
    _MD5 = {
        "train": ("8d4fb7e6c68d591d4c3dfef9ec88bf0d", "25c81989df183df01b3e8a0aad5dffbe"),
        "test": ("bef4ecab320f06d8554ea6380940ec79", "bb300cfdad3c16e7a12a480ee83cd310"),
    }


class Cifar10(_Published):
    """Photographs of ten classes: 32 by 32 RGB images, each with a 0-d label."""

    NAME = "cifar"
    URL_PREFIX = "https://dataset.bj.bcebos.com/cifar/"
    _ARCHIVE = "cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"
    _BATCHES = {"train": "data_batch", "test": "test_batch"}
    _LABELS = "labels"

    def __init__(
        self,
        data_file: Path | None = None,
        mode: str = "train",
        transform: Transform | None = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, transform, backend)
        self.data_file = self._located(data_file, *self._ARCHIVE, download)
        self.data = read_cifar(self.data_file, self._BATCHES[self.mode], self._LABELS)

    def __getitem__(self, idx: int) -> Sample:
        pixels, label = self.data[idx]
        return self._sample(pixels.reshape(3, 32, 32).transpose(1, 2, 0), label)

    def __len__(self) -> int:
        return len(self.data)


class Cifar100(Cifar10):
    """As `Cifar10`, with the hundred fine classes."""

    _ARCHIVE = "cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"
    _BATCHES = {"train": "train", "test": "test"}
    _LABELS = "fine_labels"
