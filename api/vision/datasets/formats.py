"""The files in which MNIST and CIFAR are published."""

from __future__ import annotations

import contextlib
import gzip
import io
import math
import os
import tarfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from oarlock.eager.serialization import pickles
from oarlock.eager.serialization.files import Malformed, reading

Path = str | os.PathLike[str]


@contextlib.contextmanager
def _archive(path: Path) -> Iterator[BinaryIO]:
    with reading(os.fspath(path)) as stream:
        try:
            yield stream
        except (gzip.BadGzipFile, tarfile.TarError, zlib.error, EOFError) as error:
            raise Malformed(f"it is damaged, or is not the published archive ({error})") from None


def read_idx(path: Path, rank: int) -> np.ndarray:
    """The array of bytes in a gzipped IDX file: a tag that ends with the rank, the sizes, and the values."""
    with _archive(path) as stream:
        content, start = gzip.decompress(stream.read()), 4 + 4 * rank
        if len(content) < start or content[:4] != bytes([0, 0, 8, rank]):
            raise Malformed(f"it is not an IDX file of {'labels' if rank == 1 else 'images'}")
        shape = np.frombuffer(content[4:start], ">u4").tolist()
        if math.prod(shape) != len(content) - start:
            raise Malformed(f"it holds {len(content) - start} values, but claims the shape {shape}")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _cifar_batch(content: bytes, label_key: str) -> list[tuple[np.ndarray, int]]:
    """A batch is a pickle, which is read as data: it can run nothing."""
    batch, _ = pickles.load(io.BytesIO(content), lambda array, name: array)
    entries = batch.items() if isinstance(batch, dict) else ()
    fields = {key.decode("latin1") if isinstance(key, bytes) else key: item for key, item in entries}
    images, labels = fields.get("data", ()), fields.get(label_key)
    if not isinstance(labels, list | np.ndarray) or np.shape(images) != (len(labels), 3 * 32 * 32):
        raise Malformed(f"a batch in it does not have a row of 'data' for each of its {label_key!r}")
    return list(zip(np.asarray(images), labels))


def read_cifar(path: Path, prefix: str, label_key: str) -> list[tuple[np.ndarray, int]]:
    """The flat images and the labels of the batches whose names start with `prefix`, in the order of the names."""
    batches = {}
    with _archive(path) as stream, tarfile.open(fileobj=stream) as archive:
        for member in archive:
            is_wanted = member.isfile() and os.path.basename(member.name).startswith(prefix)
            if is_wanted and (batch := archive.extractfile(member)):
                batches[member.name] = _cifar_batch(batch.read(), label_key)
        if not batches:
            raise Malformed(f"it holds no batch whose name starts with {prefix!r}")
    return [sample for name in sorted(batches) for sample in batches[name]]
