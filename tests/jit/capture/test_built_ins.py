"""Built-in functions and the standard library, on tensors and on numbers that come from them."""

import bisect
import collections
import contextlib
import copy
import fractions
import functools
import heapq
import inspect
import itertools
import math
import operator
import pathlib
import types

import numpy as np
from language import matches_eager
from trial import table

import oarlock as paddle

PROGRAMS, program = table()


@program
def min_and_max(x):
    return min(x[0], x[1]), max(x[0], x[1], x[2]), max(x), min(x, key=abs), max([], default=x), max(x[0], 1.0)


@program
def max_of_sizes_and_numbers(x):
    n = int(x.sum())
    return max(n, 1), min(n, 2.5), max((n, 0, -n)), min(len(x), n), max(range(3), key=lambda at: x[at])


@program
def any_and_all(x):
    return any(x > 1), all(x > 0), any(v < 0 for v in x), all([x[0] > 0, x[1] > 0]), not any([])


@program
def int_float_bool(x):
    return int(x[1]), float(x[0]) * 2, bool(x[0] > 0), x * int(x[0] > 0), x[0].item(), round(float(x[1]))


@program
def rounding_and_divmod(x):
    v = float(x[1])
    return round(v, 1), math.floor(v), math.ceil(x[1]), divmod(int(v), 2), pow(v, 2), abs(x), math.trunc(v)


@program
def math_functions(x):
    v = abs(float(x[0]))
    return (
        math.sqrt(v),
        math.log(v, 2),
        math.hypot(v, 1),
        math.isclose(v, 0.5),
        math.prod([v, 2]),
        math.cosh(v),
    )


@program
def methods_of_numbers(x):
    return float(x[0] * 2).is_integer(), int(x[1]).bit_length(), float(x[0]).real


@program
def sums(x):
    return sum(x), sum([x, x * 2], x), sum(v * v for v in x if v > 0), sum([[1], [2]], []), sum(x > 0)


@program
def sum_of_floats(x):
    return (
        sum([0.1] * 10),
        sum(0.1 for _ in range(10)),
        sum(float(v) * 0.1 for v in x),
        sum([1e16, float(x[0]), -1e16]),
    )


@program
def sorted_tensors(x):
    return sorted(x), sorted([x[0], x[1]], reverse=True), sorted(range(3), key=lambda at: -x[at])


@program
def sorted_numbers_from_tensors(x):
    values = [float(v) for v in x]
    values.sort()
    return values, sorted([("b", x[0]), ("a", x[1])], key=operator.itemgetter(0))


@program
def sorted_by_many_tensors(x):
    return paddle.stack(sorted([*x, *(x * -0.7)]))


@program
def zip_enumerate_reversed(x):
    pairs = [(at, a * b) for at, (a, b) in enumerate(zip(x, reversed(x)), 1)]
    return pairs, list(zip(*pairs)), dict(zip("abc", x))


@program
def map_and_filter(x):
    return (
        list(map(abs, x)),
        list(map(operator.mul, x, x)),
        list(filter(lambda v: v > 0, x)),
        tuple(map(float, x)),
    )


@program
def iter_and_next(x):
    items = iter([x, x * 2])
    return next(items), next(items), next(items, None), next((v for v in x if v < 0), x[0])


@program
def tolist(x):
    a, b, c = x.tolist()
    return x * a + b, c


@program
def type_tests(x):
    y = x if x.sum() > 0 else None
    n = int(x[0])
    return (
        isinstance(y, paddle.Tensor),
        type(n) is int,
        isinstance(n, (str, float)),
        callable(y),
        type(x).__name__,
    )


@program
def the_operator_module(x):
    pair = types.SimpleNamespace(a=x, b=x * 2)
    return operator.attrgetter("b")(pair), operator.methodcaller("sum")(x), operator.neg(x), operator.gt(x, 0)


@program
def itertools_functions(x):
    steps = list(itertools.accumulate(x, lambda a, b: a * b if a > 0 else b))
    pairs = [a * b for a, b in itertools.product(x, [1, 2])] + [a - b for a, b in itertools.pairwise(x)]
    return steps, pairs, list(itertools.chain([x], (x,))), list(itertools.islice(itertools.cycle([x, 1]), 3))


@program
def more_itertools_functions(x):
    groups = [(key, list(group)) for key, group in itertools.groupby([1, 3, 2], key=lambda n: n % 2)]
    chained = list(itertools.chain.from_iterable([v, -v] for v in x))
    return groups, chained, list(itertools.zip_longest(x, "a")), list(itertools.starmap(pow, [(x, 2)]))


@program
def islice_of_an_endless_generator(x):
    def powers(y):
        while True:
            yield y
            y = y * x

    return list(itertools.islice(powers(x), 3))


@program
def reduce_and_partial(x):
    scale = functools.partial(paddle.scale, scale=2.0)
    return functools.reduce(lambda a, b: a if a > b else b, x), scale(x), functools.reduce(operator.add, x, 1)


@program
def heaps_and_bisection(x):
    heap = []
    for rank, v in zip([2, 0, 1], x):
        heapq.heappush(heap, (rank, v))
    order = [1, 3]
    bisect.insort(order, 2)
    return heapq.heappop(heap), heap, order, bisect.bisect([0.0, 1.0], float(x[0]))


@program
def numpy_on_constants(x):
    table = np.linspace(0, 1, 3, dtype="float32")
    table[0] = 4
    return x * paddle.to_tensor(table) / np.sqrt(x.shape[0]), int(np.prod(x.shape)), table


@program
def copies(x):
    state = {"a": [x * 2], "n": 1}
    shallow, deep = copy.copy(state), copy.deepcopy({"n": [1, 2]})
    shallow["n"] += 1
    deep["n"].append(3)
    return state, shallow, deep


@program
def numpy_on_sizes(x):
    y = x[x < 3.5]
    return y / np.sqrt(y.shape[0]), y * float(np.log(len(y) + 1))


@program
def lambda_keys_and_dict_extremes(x):
    scores = {"a": x[0], "b": x[1], "c": x[2]}
    best = max(scores, key=scores.get)
    return best, scores[best], sorted(scores.items(), key=lambda kv: -kv[1])[0]


@program
def fraction(x):
    return x * float(fractions.Fraction(1, 2))


def halves(x):
    while True:
        x = x / 2
        yield x


@program
def itertools_over_a_generator_that_a_tensor_stops(x):
    def until_small():
        for y in halves(x):
            if y.abs().max() < 0.2:
                return
            yield y

    settled = next(b for a, b in itertools.pairwise(halves(x)) if (a - b).abs().max() < 0.3)
    below = next(itertools.dropwhile(lambda y: y.max() > 1, until_small()), x)
    negative = list(itertools.filterfalse(lambda y: y[0] > 0, until_small()))
    return settled, below, negative, list(itertools.islice(until_small(), 1, 4, 2))


@program
def itertools_over_a_range_from_a_tensor(x):
    n = int(x.abs().sum())
    return (
        list(itertools.pairwise(range(n))),
        list(itertools.islice(range(n), n // 2, None)),
        list(itertools.repeat(x, n - 3)),
    )


@program
def generator_zipped_with_a_range(x):
    for turn, y in zip(range(20), halves(x)):  # noqa: B007
        if y.abs().max() < 0.3:
            break
    first, second = ((k for k in range(5)) for _ in range(2))
    return turn, y, list(zip(range(2), first)), list(zip(second, range(2))), next(first), next(second)


@program
def iterators_go_no_further_than_they_must(x):
    searched, compressed, sliced, seen = iter([1, 2, 3]), iter([1, 2, 3]), (k for k in range(9)), []
    a, b = itertools.tee(seen.append(k) or k for k in range(9))
    found = 2 in searched, list(itertools.compress(compressed, [1])), list(itertools.islice(sliced, 1, 5, 3))
    return x, found, next(a), next(b), seen, list(searched), list(compressed), next(sliced)


@program
def types_of_iterators(x):
    n = int(x[0])
    made = map(abs, [1]), filter(None, [1]), enumerate([1]), enumerate(range(n)), zip(range(n)), halves(x)
    return x, [(type(it), inspect.isgenerator(it), isinstance(it, collections.abc.Iterator)) for it in made]


@program
def arguments_that_python_refuses(x):
    for call in (lambda: max(x[0], x[1], default=x), lambda: sum(["a"], "")):
        with contextlib.suppress(TypeError):
            return call()
    return x


@program
def pure_paths(x):
    return x, (pathlib.PurePosixPath("runs") / "best.pdparams").suffix


@program
def long_zip_that_a_tensor_leaves(x):
    for k, _ in zip(iter([*range(40)]), itertools.islice(iter(range(50)), 45)):
        if x.sum() * k > 50:
            break
    return x * k


test_program_matches_eager = matches_eager(PROGRAMS)
