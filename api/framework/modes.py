"""Eager and static mode. Each thread has its own; code under `to_static` sees eager mode."""

from oarlock.eager.core import placement
from oarlock.eager.core.mode import is_capturing, static_tracer
from oarlock.eager.functions.creation.arguments import PlaceLike, as_place

from .flags import get_flags


def in_dynamic_mode() -> bool:
    """False in static mode. True while a function is captured, so that it takes its eager branches."""
    return static_tracer() is None


in_dygraph_mode = in_dynamic_mode


def in_pir_mode() -> bool:
    """Whether this is static mode, outside `pir_utils.OldIrGuard`."""
    return not in_dynamic_mode() and use_pir_api()


def in_dynamic_or_pir_mode() -> bool:
    """False only in static mode inside `pir_utils.OldIrGuard`."""
    return in_dynamic_mode() or use_pir_api()


def enable_static() -> None:
    """From now on, tensor functions append to `static.default_main_program()` instead of computing."""
    if is_capturing():
        raise RuntimeError("enable_static() cannot be called inside a captured function")
    from oarlock.static.defaults import enter_static_mode

    enter_static_mode()


def disable_static(place: PlaceLike = None) -> None:
    """Chooses eager mode on `place`."""
    placement.set_default(as_place(place))
    if static_tracer() is not None:
        from oarlock.jit.static.tracer import switch

        switch(None)


def use_pir_api() -> bool:
    """False inside `pir_utils.OldIrGuard`."""
    return get_flags("FLAGS_enable_pir_api")["FLAGS_enable_pir_api"]
