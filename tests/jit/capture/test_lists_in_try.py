"""Under an `except` clause, an index or a division is a branch. A list that is being filled keeps its items."""

import pytest

import oarlock as paddle
from bits import assert_same_bits


def grown(first, turns):
    items = [first]
    for _ in range(turns):
        items.append(items[-1] * 2)
    return items


USES = {
    "comprehension": lambda x, n: sum([v * x for v in grown(x, n)]),
    "condition": lambda x, n: sum([v * x for v in grown(x, n) if v[0] > -10], x),
    "two clauses": lambda x, n: sum([a * b for a in grown(x, n) for b in grown(x, n)]),
    "starred": lambda x, n: sum([*grown(x, n), x]),
    "reversed": lambda x, n: sum([x, *reversed(grown(x, n))]),
    "zip": lambda x, n: sum([a * b for a, b in zip(grown(x, n), grown(x, n + 1))]),
    "slice": lambda x, n: sum(grown(x, n)[1:], x),
    "repeated": lambda x, n: sum(grown(x, n) * 2),
    "stack": lambda x, n: paddle.stack([v + 1 for v in grown(x, n)]).sum(0),
    "index that fails": lambda x, n: sum([x * [1, 2, 3][k] for k in range(n)], x),
    "division that fails": lambda x, n: sum([x * (6 // (2 - k)) for k in range(n)], x),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_list_of_open_length_is_filled_inside_a_try(use):
    def guarded(x, n):
        try:
            return use(x, n)
        except (IndexError, ZeroDivisionError):
            return x - 100

    captured, x = paddle.jit.to_static(guarded, full_graph=True), paddle.to_tensor([-3.0, 0.5])
    for n in map(paddle.to_tensor, range(5)):
        assert_same_bits(captured(x, n), guarded(x, n))
    assert captured.stats.eager_calls == 0
