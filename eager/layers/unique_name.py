"""Numbered names, such as `linear_0.w_0`. Optimiser checkpoints are keyed by them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.runtime.roles import Role

__role__ = Role.UNCONVERTED

__all__ = ["generate", "guard", "switch"]


class UniqueNameGenerator:
    """Counts each key from 0."""

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix
        self.ids: dict[str, int] = {}
        self.claimed: set[str] = set()

    def __call__(self, key: str) -> str:
        number = self.ids.get(key, 0)
        self.ids[key] = number + 1
        return f"{self.prefix}{key}_{number}"


_generator = UniqueNameGenerator()


def generate(key: str) -> str:
    """`key_0` the first time, then `key_1`, and so on."""
    return _generator(key)


def claim(name: str) -> str:
    """Reserves a name that the user chose for a parameter."""
    if name in _generator.claimed:
        raise ValueError(f"the parameter name {name!r} is taken; each parameter needs a name of its own")
    _generator.claimed.add(name)
    return name


def switch(new_generator: UniqueNameGenerator | None = None) -> UniqueNameGenerator:
    """Numbers names with another generator, by default a fresh one. Gives the former."""
    global _generator
    former, _generator = _generator, new_generator or UniqueNameGenerator()
    return former


@contextmanager
def guard(new_generator: str | bytes | UniqueNameGenerator | None = None) -> Iterator[None]:
    """Restarts the numbering inside a `with` block. A string is put before every name."""
    if isinstance(new_generator, bytes):
        new_generator = new_generator.decode()
    former = switch(UniqueNameGenerator(new_generator) if isinstance(new_generator, str) else new_generator)
    try:
        yield
    finally:
        switch(former)
