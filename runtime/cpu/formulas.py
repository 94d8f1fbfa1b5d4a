"""The one definition of each elementary function, as instructions on a vector of elements."""

from __future__ import annotations

from .assembly import Function, Lanes


def exp(b: Function, x: Lanes) -> Lanes:
    return b.libm("exp", x)


def log(b: Function, x: Lanes) -> Lanes:
    return b.libm("log", x)


def tanh(b: Function, x: Lanes) -> Lanes:
    return b.libm("tanh", x)


def sin(b: Function, x: Lanes) -> Lanes:
    return b.libm("sin", x)


def cos(b: Function, x: Lanes) -> Lanes:
    return b.libm("cos", x)


def sigmoid(b: Function, x: Lanes) -> Lanes:
    return 1 / (1 + exp(b, -x))
