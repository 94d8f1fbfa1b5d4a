"""The dataset readers, on tiny files."""

import os
import tempfile
from pathlib import Path

import numpy as np
from dataset_files import write_cifar, write_mnist
from paddle.vision import datasets, transforms
from PIL import Image

from oracle import Cases

cases = Cases(grad=0, eager_only="it reads files")


def samples(dataset):
    ends = [dataset[0], dataset[len(dataset) - 1]]
    return len(dataset), [(type(image).__name__, np.array(image), *rest) for image, *rest in ends]


def published(read):
    with tempfile.TemporaryDirectory() as folder:
        return samples(read(Path(folder)))


for name, read in {
    "mnist": lambda at: datasets.MNIST(*write_mnist(at)),
    "mnist_arrays": lambda at: datasets.FashionMNIST(*write_mnist(at), backend="cv2"),
    "mnist_tensors": lambda at: datasets.MNIST(*write_mnist(at), "TEST", transforms.ToTensor()),
    "cifar10": lambda at: datasets.Cifar10(write_cifar(at, 10)),
    "cifar10_test": lambda at: datasets.Cifar10(
        write_cifar(at, 10), "test", transforms.Transpose(), False, "cv2"
    ),
    "cifar100": lambda at: datasets.Cifar100(write_cifar(at, 100), "test"),
}.items():
    cases.add(name, published, read)


@cases.case()
def folders():
    with tempfile.TemporaryDirectory() as root:
        for level, name in enumerate(["dog/b.PNG", "dog/a/z.bmp", "cat/c.png", "top.png"]):
            Path(root, name).parent.mkdir(exist_ok=True)
            Image.new("L", (2, 1), level).save(Path(root, name))
        Path(root, "cat/notes.txt").touch()
        labelled, plain = datasets.DatasetFolder(root), datasets.ImageFolder(root, transform=np.array)
        notes = datasets.ImageFolder(root, os.path.basename, [".txt"])
        order = [os.path.relpath(path, root) for path in plain.samples]
        return samples(labelled), labelled.class_to_idx, labelled.targets, samples(plain), order, notes[0]


cases.add("no_download", lambda: datasets.Cifar10(download=False), raises=AssertionError, match="cifar-10")
cases.add("bad_mode", lambda: datasets.MNIST("a", "b", "valid"), raises=AssertionError, match="valid")
cases.add(
    "bad_backend", lambda: datasets.MNIST("a", "b", backend="tensor"), raises=ValueError, match="tensor"
)
cases.add("no_images", published, datasets.ImageFolder, raises=RuntimeError, match="no file")
