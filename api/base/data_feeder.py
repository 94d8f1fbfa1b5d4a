"""Feeds made from lists of samples."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from oarlock.eager.functions.creation.arguments import PlaceLike, as_place
from oarlock.jit.static.operations import declared_shape
from oarlock.static import Program, default_main_program

__all__ = ["DataFeeder"]


class DataFeeder:
    """Batches samples that have a field for each of `feed_list`: variables, or their names in `program`."""

    def __init__(self, feed_list: Sequence[Any], place: PlaceLike, program: Program | None = None) -> None:
        as_place(place)
        block = (program or default_main_program()).global_block()
        values = [block.var(item) if isinstance(item, str) else item for item in feed_list]
        self._types = {value.name: value._latest.tensor_type for value in values}

    def feed(self, iterable: Iterable[Sequence[Any]]) -> dict[str, np.ndarray]:
        """The feed for these samples. Each field takes its variable's dtype, and its shape if the size fits."""
        samples, feed = list(iterable), {}
        if any(len(sample) != len(self._types) for sample in samples):
            raise ValueError(f"each sample needs a field for each of {list(self._types)}")
        for at, (name, kind) in enumerate(self._types.items()):
            array, shape = (
                np.array([sample[at] for sample in samples], kind.dtype.numpy),
                declared_shape(kind),
            )
            feed[name] = array if -1 in shape[1:] else array.reshape(-1, *shape[1:])
        return feed
