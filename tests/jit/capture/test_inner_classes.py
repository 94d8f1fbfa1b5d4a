"""Classes that a captured function defines."""

import abc
import dataclasses
import enum
import functools

import pytest
from language import INPUTS, Vector, matches_eager
from trial import table

import oarlock as paddle
from bits import assert_same_bits
from oarlock.jit import CaptureError, CaptureWarning, to_static
from wrappers import captured

PROGRAMS, program = table()
GAIN = 2.0


@program
def with_members_of_every_kind(x):
    shift = x.sum()

    class Affine:
        """Scales and shifts."""

        gain = GAIN
        offset: float = gain + 1
        start = x * gain
        made = 0

        def __init__(self, v=x * 3):
            self.__v = v
            type(self).made += 1

        @property
        def v(self):
            return self.__v + shift

        @v.setter
        def v(self, value):
            self.__v = value

        @functools.cached_property
        def norm(self):
            return self.v.abs().sum()

        @classmethod
        def of(cls, v):
            return cls(v * cls.gain)

        @staticmethod
        def squash(v):
            return v.tanh()

    first, second = Affine(), Affine.of(Affine.start)
    if x.sum() > 0:
        first.v = second.v * first.offset
    return Affine.squash(first.v) / second.norm, Affine.made, Affine.__qualname__, isinstance(first, Affine)


@program
def derived(x):
    class Doubling(Vector):
        def __call__(self, y):
            return super().__call__(y) * 2

    class Shape(abc.ABC):
        @abc.abstractmethod
        def area(self): ...

    class Square(Shape):
        def area(self):
            return x * x

    return Doubling(x)(x) + Square().area()


@program
def state_that_a_branch_or_a_loop_changes(x):
    turns = 0

    class Recorder:
        seen = []

        @staticmethod
        def note(v):
            nonlocal turns
            turns += 1
            Recorder.seen.append(v)

    Recorder.note(x)
    while x.abs().sum() < 6:
        Recorder.note(x := x * 2)
    return paddle.stack(Recorder.seen).sum(0), turns


@program
def an_exception_that_is_caught(x):
    class Large(Exception):
        pass

    try:
        if x.sum() > 1:
            raise Large(x * 2)
    except Large as error:
        return error.args[0]
    return x


@program
def a_dataclass(x):
    @dataclasses.dataclass(frozen=True)
    class State:
        position: paddle.Tensor
        speed: float = GAIN
        trail: list = dataclasses.field(default_factory=list)

    state = State(x)
    while state.position.abs().sum() < 6:
        state = State(state.position * state.speed, state.speed + 1)
    return state.position, state.trail


@program
def a_pylayer(x):
    gain = 3.0

    class Square(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, v):
            ctx.save_for_backward(v)
            return v * v

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensor()[0] * gain

    return Square.apply(x.sin())


test_program_matches_eager = matches_eager(PROGRAMS)


def test_what_the_body_reads_is_guarded_and_the_function_can_be_saved(tmp_path, monkeypatch):
    function, x = captured(lambda x: with_members_of_every_kind(x)[0]), paddle.to_tensor(INPUTS[0])
    for gain in (2.0, 3.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert_same_bits(function(x), with_members_of_every_kind(x)[0])
    assert (function.stats.native_calls, function.stats.host_ops) == (2, 0)
    paddle.jit.save(function, str(tmp_path / "model"), [x])
    assert_same_bits(paddle.jit.load(str(tmp_path / "model"))(x), function(x))


def returns_an_instance(x):
    y = x * 2

    class Box:
        value = y

    return Box()


def has_a_metaclass(x):
    y = x * 2

    class Box(enum.Enum):
        ONE = 1

    Box.ONE._value_ = y
    return Box.ONE


class Registered:
    names = []

    def __init_subclass__(cls):
        Registered.names.append(cls.__name__)


def registers_itself(x):
    y = x * 2

    class Box(Registered):
        value = y

    return Box


def stands_in_a_branch(x):
    y = x * 2
    if x.sum() > 0:

        class Box:
            value = y

    return Box


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (returns_an_instance, "is used outside"),
        (has_a_metaclass, "has a metaclass"),
        (registers_itself, "runs other code"),
        (stands_in_a_branch, "stands in a branch"),
    ],
)
def test_any_other_class_is_made_by_python_in_each_call(function, cause):
    with pytest.raises(CaptureError, match=f"class Box.*{cause}"):
        captured(function)(paddle.ones([]))
    compiled = to_static(function)
    with pytest.warns(CaptureWarning, match="has a graph break"):
        boxes = [compiled(paddle.full([], value)) for value in (1.0, 2.0)]
    assert [box.value.item() for box in boxes] == [2, 4]
