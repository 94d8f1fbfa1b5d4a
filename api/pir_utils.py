"""Switching between Paddle's two representations of static programs."""

from oarlock.framework import set_flags, use_pir_api

__all__ = ["OldIrGuard"]


class OldIrGuard:
    """Inside this `with` block, `framework.use_pir_api()` is False. Eager mode is not affected."""

    def __enter__(self) -> None:
        self._outer = use_pir_api()
        set_flags({"FLAGS_enable_pir_api": False})

    def __exit__(self, *_: object) -> None:
        set_flags({"FLAGS_enable_pir_api": self._outer})
