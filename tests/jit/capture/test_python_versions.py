"""What differs between versions of Python. Captured code follows the one that it runs on."""

import collections
import functools
import math
import operator
import sys

import pytest
from language import matches_eager
from trial import table

import oarlock as paddle

PROGRAMS, program = table()


def since(*version):
    return pytest.mark.skipif(sys.version_info < version, reason=f"Python has it from {version} on")


@program
def integers_among_summed_floats(x):
    return sum([1e30, int(x[0] * 4), -1e30]), sum([1e30, 3, True, -1e30]), sum([3, 1e30, -1e30])


@program
def summed_complex_numbers(x):
    return (
        sum([1e30j, 1j, -1e30j]),
        sum([1e30, 1.0, -1e30, 1e30j, 1e30, 2, 1j, -1e30 - 1e30j]),
        sum([1.0, -1e30], 1e30 + 0j),
        sum([1e30j, complex(0, float(x[0])), -1e30j]),
    )


def message_of(function, *args):
    try:
        function(*args)
    except ValueError as error:
        return str(error)


def pair(values):
    a, b = values


@program
def too_many_to_unpack(x):
    return [message_of(pair, values) for values in ([x] * 4, (x,) * 3, dict.fromkeys("abc"), "abc", range(3))]


@program
def an_absent_item(x):
    kinds = list, collections.deque
    return [message_of(getattr(kind([1, 2]), name), 3) for kind in kinds for name in ("index", "remove")]


def test_a_function_that_leaves_keeps_its_annotations():
    def make(x):
        kind = int

        def annotated(a: kind) -> math.pi:
            return a

        return x + 1, annotated

    _, made = paddle.jit.to_static(make, backend="reference", full_graph=True)(paddle.ones([1]))
    assert made.__annotations__ == {"a": int, "return": math.pi}


def test_a_module_that_is_imported_into_a_global_on_first_use(module_from):
    """As `Counter.most_common` does from Python 3.14 on."""
    module = module_from(
        "os = None\n"
        "def scale(x):\n"
        "    global os\n"
        "    if os is None:\n"
        "        import os.path\n"
        "    return x * len(os.sep * 2)\n"
    )
    scale = paddle.jit.to_static(module.scale, backend="reference", full_graph=True)
    for _ in range(2):
        module.os = None
        assert scale(paddle.ones([])).item() == 2 and module.os is sys.modules["os"]
    assert scale.stats.captures == 1


def sums_of_products(x):
    large = [float(x[0]), 1e30, -1e30]
    return math.sumprod(large, [1.0, 1, 1.0]), math.sumprod([x, x], [1, 2]), math.sumprod([int(x[0])], [2])


def strict_map(x):
    def added(*columns):
        return list(map(operator.add, *columns, strict=True))

    return added([x, x], [1, 2]), message_of(added, [x, x], [1]), list(map(abs, [x], strict=False))


def reduction_by_keyword(x):
    return functools.reduce(operator.sub, [x, x * 2], initial=x * x)


def placeholders(x):
    less = functools.partial(lambda a, b, c: a - b * c, functools.Placeholder, 2)
    try:
        less()
    except TypeError as error:
        return less(x, x * x), str(error)


test_program_matches_eager = matches_eager(PROGRAMS)
test_an_addition_to_python_matches_eager = matches_eager(
    [
        pytest.param(sums_of_products, marks=since(3, 12)),
        *(pytest.param(new, marks=since(3, 14)) for new in (strict_map, reduction_by_keyword, placeholders)),
    ]
)


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="this Python takes the keywords")
@pytest.mark.parametrize("function", [strict_map, reduction_by_keyword])
def test_a_keyword_that_this_python_lacks_is_an_error(function):
    with pytest.raises(TypeError, match="takes no keyword arguments"):
        paddle.jit.to_static(function, backend="reference")(paddle.ones([3]))
