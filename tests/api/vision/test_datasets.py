"""What the recorded cases cannot show: damaged files, filters and fetching."""

import gzip
import hashlib
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from dataset_files import write_archive, write_cifar, write_idx, write_mnist

from oarlock import io
from oarlock.vision import datasets, transforms


def test_any_number_of_digits_feeds_a_loader(tmp_path):
    digits = datasets.MNIST(*write_mnist(tmp_path, 3), transform=transforms.ToTensor())
    ((images, labels),) = io.DataLoader(digits, batch_size=4)
    assert (images.shape, labels.tolist()) == ([3, 1, 28, 28], [[0], [7], [4]])


def test_a_transform_that_writes_leaves_the_dataset_alone(tmp_path):
    erase = lambda image: transforms.erase(image, 0, 0, 32, 32, 0, inplace=True)
    photos = datasets.Cifar10(write_cifar(tmp_path, 10), transform=erase, backend="cv2")
    assert not photos[0][0].any() and photos.data[0][0].any()


@pytest.mark.parametrize(
    ("damage", "match"),
    [
        (lambda data: data[:-20], "damaged"),
        (lambda data: b"<html>", "damaged"),
        (lambda data: gzip.compress(gzip.decompress(data)[:-1]), "claims the shape"),
        (lambda data: gzip.compress(b""), "not an IDX file"),
    ],
)
def test_damaged_digits_are_named(tmp_path, damage, match):
    images, labels = write_mnist(tmp_path, 3)
    Path(images).write_bytes(damage(Path(images).read_bytes()))
    with pytest.raises(ValueError, match=f"train-images.*{match}"):
        datasets.MNIST(images, labels)


def test_files_that_do_not_belong_together(tmp_path):
    images, labels = write_mnist(tmp_path, 3)
    with pytest.raises(ValueError, match="not an IDX file of images"):
        datasets.MNIST(labels, images)
    with pytest.raises(ValueError, match="3 images.*2 labels"):
        datasets.MNIST(images, write_idx(tmp_path / "two.gz", np.zeros(2)))
    with pytest.raises(ValueError, match="no batch.*data_batch"):
        datasets.Cifar10(write_cifar(tmp_path, 100))
    with pytest.raises(ValueError, match="not the published archive"):
        datasets.Cifar10(labels)


def test_a_batch_calls_nothing(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    archive = write_archive(tmp_path / "odd.tar.gz", {"data_batch_1": pickle.dumps(MakesFolder())})
    with pytest.raises(ValueError, match="does not have a row"):
        datasets.Cifar10(archive)
    assert not (tmp_path / "made").exists()


def test_is_valid_file_chooses_the_files(tmp_path):
    for name in ("a.txt", "b.txt", "a.png"):
        (tmp_path / name).touch()
    options = {"loader": os.path.basename, "is_valid_file": lambda path: Path(path).stem == "a"}
    assert list(datasets.ImageFolder(tmp_path, **options)) == [["a.png"], ["a.txt"]]
    assert list(datasets.ImageFolder(tmp_path, extensions=[".TXT"], **options)) == [["a.txt"]]


def test_a_missing_archive_is_fetched_once(tmp_path, monkeypatch, site):
    data = Path(write_cifar(tmp_path, 10)).read_bytes()
    monkeypatch.setattr(datasets.published, "_HOME", str(tmp_path / "cache"))

    class Served(datasets.Cifar10):
        URL_PREFIX = site.put("tiny.tar.gz", data).removesuffix("tiny.tar.gz")
        _ARCHIVE = "tiny.tar.gz", hashlib.md5(data).hexdigest()

    assert (len(Served()), len(Served(mode="test")), site.requests) == (4, 2, 1)
    assert (tmp_path / "cache" / "cifar" / "tiny.tar.gz").exists()
