"""Argument checks. Paddle reports these mistakes as AssertionError; unlike `assert`, this survives `-O`."""

from numbers import Integral


def expect(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def is_count(value: object, least: int = 1) -> bool:
    return isinstance(value, Integral) and int(value) >= least
