"""A converted function runs in the scopes of the original, and reports its lines."""

import traceback
import types

import pytest

from oarlock.jit.convert.conversion import converted


class PlainRuntime:
    """Enough of `rt` to run the functions below as Python would."""

    def function(self, body, variables):
        body()
        return self.result

    def return_(self, value):
        self.result = value

    def if_(self, test, then, otherwise):
        (then if test else otherwise)()

    def for_(self, items, turn, otherwise):
        for item in items:
            turn(item)

    def call(self, function, *args):
        return function(*args)

    def cell(self, reader):
        return types.SimpleNamespace(value=reader())

    truth, attribute = bool, getattr


def test_the_twin_has_the_functions_own_globals_cells_and_defaults(define):
    function = define("""
        def outer(y, x):
            def inner(a=1, *, k=2): return a, k, x, y
            return inner
        f = outer(4, 3)
    """)
    twin = converted(function).bind(function, PlainRuntime())
    assert twin.__globals__ is function.__globals__ and twin.__qualname__ == "outer.<locals>.inner"
    assert twin() == (1, 2, 3, 4)
    function.__closure__[0].cell_contents = 5
    assert twin() == function() == (1, 2, 5, 4)


def test_a_private_variable_and_the_class_cell_keep_their_meaning(define):
    function = define("""
        def outer(_C__free):
            class C:
                def m(self, __own): return __own, __free, __class__.__name__
            return C.m
        f = outer(2)
    """)
    assert converted(function).bind(function, PlainRuntime())(None, _C__own=1) == (1, 2, "C")


@pytest.mark.parametrize(("failing", "line"), [(0, 3), (1, 4), (2, 7), (3, 10), (4, 12)])
def test_an_error_has_the_users_file_line_and_function(failing, line, define):
    function = define("""
        def f(step):
            for _ in step(0):
                if step(1):
                    step(
                        None,
                        step(2),
                    )
                else: pass
                a = step(3)
            return (None,
                    step(4))
    """)

    def step(number, *rest):
        if number == failing:
            raise ValueError
        return [0]

    with pytest.raises(ValueError) as caught:
        converted(function).bind(function, PlainRuntime())(step)
    frames = [f for f in traceback.extract_tb(caught.tb) if f.filename == function.__code__.co_filename]
    assert frames[-1].lineno == line and {frame.name for frame in frames} == {"f"}
