"""Closures, decorators, generators, comprehensions and the ways of passing arguments."""

import collections
import functools
import inspect
import operator
import typing

from language import Vector, matches_eager
from trial import table

import oarlock as paddle

PROGRAMS, program = table()


@program
def closures_and_nonlocal(x):
    total, count = x * 0, 0

    def add(v):
        nonlocal total, count
        if v > 0:
            total, count = total + v, count + 1

    for v in x:
        add(v)
    return total, count


@program
def closures_in_a_loop(x):
    late = [lambda: x * k for k in range(3)]  # noqa: B023
    early = [lambda k=k: x * k for k in range(3)]
    return [f() for f in late + early]


@program
def function_chosen_by_a_tensor(x):
    if x.sum() > 0:

        def f(y):
            return y * 2
    else:
        f = paddle.tanh
    return f(x)


@program
def every_kind_of_parameter(x):
    def f(a, /, b=2, *rest, c, d=4, **more):
        return a * b + c * d + sum(rest) + sum(more.values())

    return f(x, c=1), f(*[x, 1, 2], **{"c": x, "e": 3})


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(function(*args, **kwargs))

    return wrapper


@program
def decorators(x):
    @twice
    def step(y: paddle.Tensor) -> paddle.Tensor:
        return y * 2 if y.sum() < 3 else y - 1

    @paddle.no_grad()
    def frozen(y):
        return y * 3

    return step(x), step.__name__, frozen(x)


@functools.singledispatch
def size_of(value):
    return 1


@size_of.register
def _(value: list):
    return sum(map(size_of, value))


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@program
def dispatch_and_caches(x):
    return x * size_of([x, [x, 2]]) * fibonacci(6)


@program
def recursion(x):
    def walk(tree):
        if isinstance(tree, dict):
            return {key: walk(value) for key, value in tree.items()}
        return tree * 2 if tree.sum() > 0 else -tree

    return walk({"a": x, "b": {"c": x[0]}})


@program
def generators(x):
    def inner(y):
        sent = yield y
        yield y * (sent or 1)
        return y + 1

    def outer():
        last = yield from inner(x)
        yield last if last.sum() > 0 else -last

    steps = inner(x)
    return list(outer()), next(steps), steps.send(3)


@program
def generator_with_a_branch_between_yields(x):
    def steps(y):
        for _ in range(3):
            if y.sum() > 2:
                y = y / 2
            yield y

    return sum(steps(x))


@program
def generator_left_by_a_tensor(x):
    def steps(y):
        for _ in range(4):
            y = y * 2
            yield y

    for y in steps(x):
        if y.sum() > 8:
            break
    return y


@program
def generator_that_yields_on_a_tensor(x):
    def positive(values):
        for v in values:
            if v > 0:
                yield v

    total = x[0] * 0
    for v in positive(x):
        total = total + v
    return total, list(positive(x))


@program
def generator_that_a_tensor_ends(x):
    def halves(y):
        while y.abs().sum() > 1:
            y = y / 2
            yield y

    return paddle.stack(list(halves(x)))


@program
def walrus_and_comprehensions(x):
    squares = {at: y for at in range(3) if (y := x[at] * x[at]) is not None}
    grid = [[a * b for a in x] for b in (1, 2)]
    if (total := x.sum()) > 0:
        total = total * y
    return squares, grid, total, {n % 2 for n in range(5)}


@program
def star_unpacking(x):
    first, *rest = x
    (a, b), c = x[:2], [*rest, first]
    a, b = b, a
    del first
    return a, b, c, {**{"k": a}, "l": b}


@program
def imports_inside(x):
    import math as m
    import os.path
    from functools import reduce

    return x * m.pi, reduce(operator.add, x), os.path.join("a", "b")


@program
def endless_generator_left_by_a_tensor(x):
    def doubled(y):
        while True:
            y = y * 2
            yield y

    for count, y in enumerate(doubled(x)):
        if y.abs().sum() > 100:
            return y, count


@program
def generator_closed_by_a_break(x):
    log = []

    def steps(y):
        try:
            for k in range(20):
                yield from (y * k, y * -k)
        finally:
            log.append("closed")

    for y in steps(x):
        if y[0] < -3:
            continue
        if y[0] > 4:
            break
    else:
        y = x
    return y, log


@program
def generator_resumed_after_a_break(x):
    steps = (lambda: (yield from range(5)))()
    for k in steps:
        if k == 1:
            break
    return x * next(steps), list(steps)


@program
def generator_expression_resumed_after_a_break(x):
    steps = (x * k for k in range(5))
    for _ in zip(range(2), steps):
        pass
    return next(steps), list(steps)


@program
def signature_of_a_function(x):
    def f(a, b=2):
        return a * b

    return (
        f(x),
        list(inspect.signature(f).parameters),
        "y" in inspect.signature(Vector(x).__call__).parameters,
    )


@program
def keyword_arguments_that_depend_on_a_tensor(x):
    options = {"scale": 2.0} if x.sum() > 0 else {"scale": 3.0, "bias": 1.0}
    return paddle.scale(x, **options)


@program
def star_of_a_chosen_sequence(x):
    dims = [3, 1] if x.sum() > 0 else [1, 1, 3]
    return x.reshape([*dims]), paddle.maximum(*((x, -x) if x[0] > 1 else (x, x)))


@program
def star_of_a_grown_list(x):
    found = [v for v in x if v < 3.5]
    first, *rest = found
    return paddle.stack([*found, x[0]]), first, rest


@program
def none_or_default(x):
    best = None
    for v in x:
        if best is None or v > best:
            best = v
    mask = x if x[0] > 0 else None
    return best, mask or 1 if mask is None else 2, [1, 2][x[0] > 0], "ab"[int(x[0] > 0)]


@program
def while_else_and_chained(x):
    n = 0
    while 0 <= n < 2 < x.abs().sum():
        n += 1
        if x[n] < -2:
            break
    else:
        n = -n
    return x * n, n


@program
def annotated(x):
    y: paddle.Tensor = x * 2
    z: int
    z = 3
    return (
        y * z,
        isinstance(y, paddle.Tensor | None),
        isinstance([y], typing.Sequence),
        isinstance({}, collections.abc.Mapping),
    )


@program
def variable_deleted_on_one_path(x):
    y = x * 2
    if x.sum() > 0:
        del y
    try:
        return y
    except UnboundLocalError:
        return x


@program
def generators_made_in_a_comprehension_share_its_variable(x):
    return [list(row) for row in [(x * k for _ in range(2)) for k in range(3)]]


@program
def lambda_in_a_comprehension_that_a_tensor_filters(x):
    return [max(v, -v, key=lambda u: u) for v in x if v > 0]


@program
def generator_closed_by_hand(x):
    def without_gradients():
        with paddle.no_grad():
            yield x * 2
            yield x * 3

    steps = without_gradients()
    first = next(steps)
    steps.close()
    return first, x * first


@program
def starred_values_are_taken_before_later_calls(x):
    items, options, named = [x, x * 2, x * 3], {"a": x, "b": 1}, lambda *args, **kwargs: (args, kwargs)
    chosen = (x,) if x.sum() > 0 else (x, x)
    sequences = [*items, items.pop()], named(*items, items.pop()), named(*chosen, abs(x))
    return sequences, {**options, "c": options.pop("a")}, named(**options, d=options.pop("b"))


test_program_matches_eager = matches_eager(PROGRAMS)
