"""What the tests of ordinary Python share. A program is a function of one tensor."""

import enum
import typing

import pytest
from trial import compare

import oarlock as paddle

INPUTS = [0.5, 1.25, 0.75], [-0.5, -1.5, -0.25], [1.5, -2.25, 0.25], [3.0, 4.5, 2.5]


def matches_eager(programs):
    """A test that each program is captured once, and equals eager mode on every path."""

    @pytest.mark.parametrize("function", programs, ids=lambda function: function.__name__)
    def test(function):
        compare(lambda t: t.each(t.jit(function), *INPUTS), "reference", most_captures=1)

    return test


class Vector:
    __slots__ = ("v", "__tag")

    def __init__(self, v):
        self.v, self.__tag = v, 2

    def __add__(self, other):
        return Vector(self.v + other.v * self.__tag)

    def __rmul__(self, k):
        return Vector(k * self.v)

    def __iadd__(self, other):
        self.v = self.v + other.v
        return self

    def __lt__(self, other):
        return self.v.sum() < other.v.sum()

    def __bool__(self):
        return bool(self.v.sum() > 0)

    def __getitem__(self, at):
        return self.v[at]

    def __len__(self):
        return len(self.v)

    def __call__(self, y):
        return self.v * y

    def __repr__(self):
        return f"Vector({self.v.sum().item():.2f})"


class Lazy:
    def __getattr__(self, name):
        if name.startswith("k"):
            return len(name)
        raise AttributeError(name)


class Point(typing.NamedTuple):
    a: paddle.Tensor
    b: float = 2.0

    def product(self):
        return self.a * self.b


class Mode(enum.Enum):
    UP = 1
    DOWN = 2

    def apply(self, v):
        return v + self.value if self is Mode.UP else v - self.value

    @property
    def sign(self):
        return 1 if self is Mode.UP else -1
