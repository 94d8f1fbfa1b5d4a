"""Sequences and dicts nested in one another. As in Paddle, a dict's values go in the order of its sorted keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any


def _is_nest(value: object) -> bool:
    return isinstance(value, (dict, Sequence)) and not isinstance(value, str)


def flatten(nest: Any) -> list[Any]:
    """The leaves of `nest`, in order."""
    if not _is_nest(nest):
        return [nest]
    members = [nest[key] for key in sorted(nest)] if isinstance(nest, dict) else nest
    return [leaf for member in members for leaf in flatten(member)]


def _filled(nest: Any, leaves: Iterator[Any]) -> Any:
    if not _is_nest(nest):
        return next(leaves)
    if isinstance(nest, dict):
        values = {key: _filled(nest[key], leaves) for key in sorted(nest)}
        return type(nest)([(key, values[key]) for key in nest])
    members = [_filled(member, leaves) for member in nest]
    return type(nest)(*members) if hasattr(nest, "_fields") else type(nest)(members)


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """The inverse of `flatten`: `structure`, with these leaves."""
    if not _is_nest(flat_sequence):
        raise TypeError(f"flat_sequence must be a sequence, not a {type(flat_sequence).__name__}")
    count = len(flatten(structure))
    if count != len(flat_sequence):
        raise ValueError(f"the structure has {count} leaves, but flat_sequence has {len(flat_sequence)}")
    return _filled(structure, iter(flat_sequence))


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """The first structure, with `func` of all the structures' leaves in the place of each of its own."""
    columns = [flatten(nest) for nest in structure]
    counts = [len(column) for column in columns]
    if len(set(counts)) != 1:
        raise ValueError(f"map_structure takes structures with equally many leaves, not with {counts}")
    return pack_sequence_as(structure[0], [func(*leaves) for leaves in zip(*columns)])
