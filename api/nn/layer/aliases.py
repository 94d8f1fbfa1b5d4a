"""Settings that Paddle's layers offer under a second name."""

from __future__ import annotations

from typing import Any


def alias(attribute: str) -> Any:
    """A property that reads and writes `attribute`, so that the next call sees an assignment to it."""

    def get(layer: Any) -> Any:
        return getattr(layer, attribute)

    def put(layer: Any, value: Any) -> None:
        setattr(layer, attribute, value)

    return property(get, put)
