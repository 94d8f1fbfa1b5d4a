"""Questions about GPUs."""

__all__ = ["device_count"]


def device_count() -> int:
    """The number of GPUs that oarlock can use, which is 0."""
    return 0
