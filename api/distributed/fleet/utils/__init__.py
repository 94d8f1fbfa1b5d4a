"""Tools for training steps that are put together by hand."""

from . import hybrid_parallel_util
from .recomputing import recompute

__all__ = ["hybrid_parallel_util", "recompute"]
