"""Bitonic sorting networks over vectors in registers.

A key is one or two int64 words, compared from the first word on. `Keys` has a register for each word.
"""

from __future__ import annotations

from ...dtypes import int64
from ..assembly import Lanes

Keys = list[Lanes]


def precedes(a: Keys, b: Keys) -> Lanes:
    if len(a) == 1:
        return a[0] < b[0]
    return (a[0] < b[0]) | (a[0].equals(b[0]) & precedes(a[1:], b[1:]))


def _chosen(test: Lanes, a: Keys, b: Keys) -> Keys:
    return [test.function.select(test, x, y) for x, y in zip(a, b)]


def _in_order(a: Keys, b: Keys) -> tuple[Keys, Keys]:
    """The lesser and the greater key of each lane."""
    if len(a) == 1:
        f = a[0].function
        return [f.intrinsic("smin", *a, *b)], [f.intrinsic("smax", *a, *b)]
    test = precedes(a, b)
    return _chosen(test, a, b), _chosen(test, b, a)


def _partners(keys: Keys, flip: int) -> Keys:
    return [word.shuffle([lane ^ flip for lane in range(word.width)]) for word in keys] if flip else keys


def _exchange_lanes(keys: Keys, flip: int) -> Keys:
    others, f, width = _partners(keys, flip), keys[0].function, keys[0].width
    if len(keys) == 1:
        (low,), (high,) = _in_order(keys, others)
        return [low.shuffle([lane + width * (lane > lane ^ flip) for lane in range(width)], high)]
    lanes = f.lane_numbers(width, int64)
    return _chosen(precedes(others, keys) ^ ((lanes ^ flip) < lanes), others, keys)


def _exchange(vectors: list[Keys], flip: int) -> list[Keys]:
    """One layer of a network: it puts the keys at each position `i` and at `i ^ flip` in order."""
    across, within = divmod(flip, vectors[0][0].width)
    if not across:
        return [_exchange_lanes(keys, within) for keys in vectors]
    result = list(vectors)
    for at, keys in enumerate(vectors):
        if at < at ^ across:
            low, high = _in_order(keys, _partners(vectors[at ^ across], within))
            result[at], result[at ^ across] = low, _partners(high, within)
    return result


def merged(vectors: list[Keys], run: int) -> list[Keys]:
    """Makes one sorted run of each two neighbouring ones of `run` keys, which is a power of two."""
    vectors = _exchange(vectors, 2 * run - 1)
    for level in reversed(range(run.bit_length() - 1)):
        vectors = _exchange(vectors, 1 << level)
    return vectors


def sorted_keys(vectors: list[Keys]) -> list[Keys]:
    for level in range((len(vectors) * vectors[0][0].width).bit_length() - 1):
        vectors = merged(vectors, 1 << level)
    return vectors
