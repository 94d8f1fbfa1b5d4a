"""Sharing memory with other array libraries."""

from oarlock.eager.functions.creation import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
