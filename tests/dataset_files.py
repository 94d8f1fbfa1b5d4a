"""Tiny files in the formats in which MNIST and CIFAR are published."""

import gzip
import io
import pickle
import struct
import tarfile

import numpy as np


def write_idx(path, values):
    header = bytes([0, 0, 8, values.ndim]) + struct.pack(f">{values.ndim}I", *values.shape)
    path.write_bytes(gzip.compress(header + values.astype("uint8").tobytes(), mtime=0))
    return str(path)


def write_mnist(folder, count=100):
    images = np.arange(count * 28 * 28).reshape(count, 28, 28) % 251
    return (
        write_idx(folder / "train-images-idx3-ubyte.gz", images),
        write_idx(folder / "train-labels-idx1-ubyte.gz", np.arange(count) * 7 % 10),
    )


class _Python2Pickler(pickle._Pickler):
    """Python 2 had one type for text and bytes, and its NumPy had `numpy.core`."""

    def save_string(self, text):
        data = text if isinstance(text, bytes) else text.encode()
        self.write(pickle.BINSTRING + struct.pack("<i", len(data)) + data)

    dispatch = {**pickle._Pickler.dispatch, bytes: save_string, str: save_string}


def python2_pickle(content):
    stream = io.BytesIO()
    _Python2Pickler(stream, 2).dump(content)
    return stream.getvalue().replace(b"numpy._core", b"numpy.core")


def write_archive(path, members):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return str(path)


def write_cifar(folder, classes):
    def batch(seed):
        images = ((np.arange(2 * 3072) + seed) % 253).astype("uint8").reshape(2, 3072)
        labels = (
            {"labels": [seed, 9]} if classes == 10 else {"fine_labels": [seed, 99], "coarse_labels": [0, 1]}
        )
        return python2_pickle({"data": images, "batch_label": "a batch", **labels})

    names = ["data_batch_2", "test_batch", "data_batch_1"] if classes == 10 else ["train", "test"]
    members = {f"cifar/{name}": batch(seed) for seed, name in enumerate(names)}
    return write_archive(folder / f"cifar-{classes}-python.tar.gz", {"cifar/meta": b"", **members})
