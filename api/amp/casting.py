"""`auto_cast`, which sets the thread's policy. Capture converts this code like the user's."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import cast

from oarlock.eager.core import precision
from oarlock.eager.core.autocast import follows_policy
from oarlock.eager.core.mode import Function, settings, state
from oarlock.eager.core.origin import warn_user
from oarlock.eager.functions.creation.arguments import PlaceLike, as_place
from oarlock.runtime.dtypes import DType, DTypeLike, as_dtype, bfloat16, float16


def half_dtype(name: str, dtype: DTypeLike) -> DType:
    spelled = dtype.lower() if isinstance(dtype, str) else dtype
    if spelled not in ("float16", "bfloat16", float16, bfloat16):
        raise ValueError(f"{name}: dtype must be 'float16' or 'bfloat16', not {dtype!r}")
    return as_dtype(spelled)


def is_on_gpu() -> bool:
    """As in Paddle, the default device decides."""
    return settings.device is not None and settings.device.is_gpu_place()


def is_active(half: DType | None) -> bool:
    return half is bfloat16 or is_on_gpu()


def warn_inactive(name: str) -> None:
    warn_user(f"{name} has no effect on a CPU, as in Paddle, unless mixed precision is in bfloat16")


def _function_names(listed: Iterable[str] | None) -> list[str]:
    if isinstance(listed, str):
        raise TypeError(f"auto_cast: a custom list holds names; give [{listed!r}]")
    return sorted([precision.function_name(name) for name in listed or ()])


class auto_cast:
    """A context, or a decorator, in which products and convolutions run in `dtype`, and delicate functions in float32.

    `level` "O1" keeps sums, exponentials, norms and losses in float32. "O2" keeps only lookups and resizing there,
    and is meant for the half-precision parameters of `decorate`. Any other function runs in float32 if an operand
    is float32; but in "O2" without `use_promote` in `dtype`, and in "OD" always in float32.
    """

    def __init__(
        self,
        enable: bool = True,
        custom_white_list: Iterable[str] | None = None,
        custom_black_list: Iterable[str] | None = None,
        level: str = "O1",
        dtype: DTypeLike = "float16",
        use_promote: bool = True,
    ) -> None:
        if level.upper() not in ("O0", "OD", "O1", "O2"):
            raise ValueError(f"auto_cast: level must be 'O0', 'OD', 'O1' or 'O2', not {level!r}")
        white, black = _function_names(custom_white_list), _function_names(custom_black_list)
        if both := [name for name in white if name in black]:
            raise ValueError(f"auto_cast: {both} are in both custom_white_list and custom_black_list")
        self._policy: precision.Policy | None = None
        self._outer: tuple[precision.Policy | None, ...] = ()
        half = half_dtype("auto_cast", dtype) if enable else None
        if half is not None and level.upper() != "O0":
            self._policy = precision.policy(level.upper(), half, white, black, bool(use_promote))
            if not is_active(half):
                warn_inactive("auto_cast")
            elif unknown := [name for name in white + black if not follows_policy(name)]:
                warn_user(
                    f"auto_cast: the custom lists have no effect on {unknown}, whose operands decide the dtype"
                )

    def __enter__(self) -> None:
        policy = self._policy
        self._outer = (*self._outer, state.autocast)
        if policy is not None and not is_on_gpu():
            precision.latest.dtype = policy.half
        state.autocast = policy if policy is not None and is_active(policy.half) else None

    def __exit__(self, *_: object) -> None:
        state.autocast, self._outer = self._outer[-1], self._outer[:-1]

    def __call__(self, function: Function) -> Function:
        policy = self._policy

        @functools.wraps(function)
        def in_mixed_precision(*args: object, **kwargs: object) -> object:
            context = auto_cast(enable=False)  # one for each call, since threads may call at once
            context._policy = policy
            with context:
                return function(*args, **kwargs)

        return cast(Function, in_mixed_precision)


def is_autocast_enabled(device_type: str | None = None) -> bool:
    """Whether this thread is inside an active `auto_cast`. As in Paddle, that holds for every `device_type`."""
    return state.autocast is not None


def autocast(
    device_type: str | None, dtype: DTypeLike = "float16", enabled: bool = True, cache_enabled: bool = True
) -> auto_cast:
    """`auto_cast` with PyTorch's arguments."""
    return auto_cast(enabled, dtype=dtype)


def get_autocast_dtype(device_type: str | None = None) -> str:
    """The name of the half dtype of the active `auto_cast`; outside one, "float16"."""
    return "float16" if state.autocast is None else state.autocast.half.label


get_autocast_cpu_dtype = get_autocast_gpu_dtype = get_autocast_dtype


def is_float16_supported(device: PlaceLike = None) -> bool:
    """Whether `auto_cast` to float16 has an effect on `device`, which it has on a GPU."""
    return as_place(device).is_gpu_place()


def is_bfloat16_supported(device: PlaceLike = None) -> bool:
    """Whether `auto_cast` to bfloat16 has an effect on `device`, which it has on any that can be used."""
    as_place(device)
    return True
