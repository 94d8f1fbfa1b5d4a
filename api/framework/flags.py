"""Paddle's global flags. Those that are accepted cannot change a result here; any other is refused."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

_values: dict[str, Any] = {
    # Gradients are always added up in one order, and every kernel is deterministic.
    "FLAGS_sort_sum_gradient": False,
    "FLAGS_max_inplace_grad_add": 0,
    "FLAGS_cpu_deterministic": False,
    "FLAGS_embedding_deterministic": 0,
    # Memory is freed as soon as nothing refers to it.
    "FLAGS_eager_delete_tensor_gb": 0.0,
    "FLAGS_allocator_strategy": "auto_growth",
    # Static programs have one representation, which answers to both spellings.
    "FLAGS_enable_pir_api": os.environ.get("FLAGS_enable_pir_api", "1").lower() not in ("0", "false"),
    # These concern only GPUs, and scripts set them on any machine.
    "FLAGS_cudnn_deterministic": False,
    "FLAGS_cudnn_exhaustive_search": False,
    "FLAGS_cudnn_batchnorm_spatial_persistent": False,
    "FLAGS_conv_workspace_size_limit": 512,
    "FLAGS_fraction_of_gpu_memory_to_use": 0.92,
}


def _known(name: Any) -> str:
    if name not in _values:
        raise ValueError(f"oarlock does not support the flag {name!r}; it has {', '.join(_values)}")
    return name


def set_flags(flags: dict[str, Any]) -> None:
    """Sets flags by name. If one of them is not supported, none is set."""
    if not isinstance(flags, dict):
        raise TypeError(f"set_flags takes a dict, not a {type(flags).__name__}")
    _values.update({_known(name): value for name, value in flags.items()})


def get_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    """The values of one flag or of several, by name."""
    if not isinstance(flags, str | list | tuple):
        raise TypeError(f"get_flags takes a name or a list of names, not a {type(flags).__name__}")
    return {name: _values[_known(name)] for name in ([flags] if isinstance(flags, str) else flags)}


def disable_signal_handler() -> None:
    """Paddle takes over the signals of a crash until this is called. oarlock never does, so nothing is left to undo."""
