"""Initialisers, with their older names and arguments."""

from __future__ import annotations

from oarlock.nn import initializer as _new

__all__ = [
    "Constant", "ConstantInitializer", "MSRA", "MSRAInitializer", "Normal", "NormalInitializer",
    "NumpyArrayInitializer", "Uniform", "UniformInitializer", "Xavier", "XavierInitializer",
]  # fmt: skip


def _unseeded(name: str, seed: int) -> None:
    if seed:
        raise NotImplementedError(f"{name}: a seed of its own is not supported; call paddle.seed")


def Constant(value: float = 0.0, force_cpu: bool = False) -> _new.Initializer:
    """`force_cpu` does not move a parameter, which is made on the current device."""
    return _new.Constant(value)


def Uniform(low: float = -1.0, high: float = 1.0, seed: int = 0) -> _new.Initializer:
    _unseeded("Uniform", seed)
    return _new.Uniform(low, high)


def Normal(loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> _new.Initializer:
    _unseeded("Normal", seed)
    return _new.Normal(loc, scale)


def Xavier(
    uniform: bool = True, fan_in: int | None = None, fan_out: int | None = None, seed: int = 0
) -> _new.Initializer:
    _unseeded("Xavier", seed)
    return (_new.XavierUniform if uniform else _new.XavierNormal)(fan_in, fan_out)


def MSRA(uniform: bool = True, fan_in: int | None = None, seed: int = 0) -> _new.Initializer:
    _unseeded("MSRA", seed)
    return (_new.KaimingUniform if uniform else _new.KaimingNormal)(fan_in)


NumpyArrayInitializer = _new.Assign
ConstantInitializer, UniformInitializer, NormalInitializer = Constant, Uniform, Normal
XavierInitializer, MSRAInitializer = Xavier, MSRA
