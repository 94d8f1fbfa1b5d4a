"""Eager and static mode. Only eager mode exists, and code under `to_static` sees it too."""

from oarlock.eager.functions.creation.arguments import PlaceLike, as_place

from .flags import get_flags

__all__ = ["disable_static", "in_dygraph_mode", "in_dynamic_mode", "use_pir_api"]


def in_dynamic_mode() -> bool:
    """True: also while a function is captured, so that it takes the branches that it takes eagerly."""
    return True


in_dygraph_mode = in_dynamic_mode


def disable_static(place: PlaceLike = None) -> None:
    """Chooses eager mode on `place`, which has to be the CPU."""
    as_place(place)


def use_pir_api() -> bool:
    """False inside `pir_utils.OldIrGuard`."""
    return get_flags("FLAGS_enable_pir_api")["FLAGS_enable_pir_api"]
