"""The path from which Paddle code imports `default_collate_fn`."""

from . import collate

__all__ = ["collate"]
