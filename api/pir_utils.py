"""Switching between Paddle's two spellings of static programs. Here both are views of one representation."""

from oarlock.framework import disable_static, enable_static, in_dynamic_mode, set_flags, use_pir_api

__all__ = ["IrGuard", "OldIrGuard"]


class _Guard:
    _use_pir: bool

    def __enter__(self) -> None:
        self._outer, self._was_dynamic = use_pir_api(), in_dynamic_mode()
        set_flags({"FLAGS_enable_pir_api": self._use_pir})
        enable_static()

    def __exit__(self, *_: object) -> None:
        set_flags({"FLAGS_enable_pir_api": self._outer})
        if self._was_dynamic:
            disable_static()
        else:
            enable_static()


class IrGuard(_Guard):
    """Static mode inside a `with` block, with `framework.use_pir_api()` True."""

    _use_pir = True


class OldIrGuard(_Guard):
    """Static mode inside a `with` block, with `framework.use_pir_api()` False."""

    _use_pir = False
