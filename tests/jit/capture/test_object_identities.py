"""An object that a branch or a loop on a tensor lists, or gives two names, stays one object or is refused."""

import functools

import pytest

import oarlock as paddle
from wrappers import captured


def writes_a_tensor_that_a_branch_has_listed(x, flag):
    y, kept = x * 1, []
    if flag:
        y = x * 2
        kept.append(y)
    y.scale_(3)
    return kept


def changes_a_dict_that_a_branch_has_listed(x, flag):
    record, kept = {"x": x}, []
    if flag:
        record = {"x": x * 2}
        kept.append(record)
    record["x"] = x * 3
    return kept


@pytest.mark.parametrize(
    "function", [writes_a_tensor_that_a_branch_has_listed, changes_a_dict_that_a_branch_has_listed]
)
def test_a_change_to_what_a_branch_has_made_and_listed_is_refused(function):
    with pytest.raises(paddle.jit.CaptureError, match="in a list whose length depends on the data"):
        captured(function)(paddle.ones([2]), paddle.to_tensor(True))


class Record:
    def __init__(self, x):
        self.x = x


def lists_one_object_in_each_turn(make, x, count):
    one, kept = make(x), []
    for _ in range(count):
        kept.append(one)
    return kept


def lists_each_object_twice(make, x, count):
    kept = []
    for turn in range(count):
        kept += [make(x * turn)] * 2
    return kept


def lists_the_object_of_the_turn_before(make, x, count):
    state, kept = make(x), []
    for turn in range(count):
        kept.append(state)
        if turn != 1:
            state = make(x * turn)
    return kept


def lists_an_item_again(make, x, count):
    kept = [make(x)]
    if count > 0:
        kept.append(make(x * 2))
    kept.append(kept[0])
    return kept


def puts_an_object_in_two_lists(make, x, count):
    kept, others = [], []
    for turn in range(count):
        kept.append(made := make(x * turn))
        others.append(made)
    return kept + others


@pytest.mark.parametrize("make", [lambda x: [x], lambda x: {"x": x}, Record], ids=["list", "dict", "object"])
@pytest.mark.parametrize(
    "function",
    [
        lists_one_object_in_each_turn,
        lists_each_object_twice,
        lists_the_object_of_the_turn_before,
        lists_an_item_again,
        puts_an_object_in_two_lists,
    ],
)
def test_an_object_that_is_listed_twice_stays_one(function, make):
    def first_places(items):
        return [[*map(id, items)].index(id(item)) for item in items]

    static = captured(function)
    for count in (4, 0, 1):
        args = make, paddle.ones([2]), paddle.to_tensor(count)
        assert first_places(static(*args)) == first_places(function(*args))


def test_two_items_of_a_list_that_may_have_two_names_stay_one():
    def function(x, flag):
        if flag:
            one = other = [{"x": x}] * 2
        else:
            one, other = [{"x": x}, {"x": x}], [{"x": x}, {"x": x}]
        return one, other[0]["x"] * 2

    for flag in (True, False):
        (first, second), _ = captured(function)(paddle.ones([2]), paddle.to_tensor(flag))
        assert (first is second) == flag


def test_an_object_that_outlives_the_call_also_as_an_item_taken_from_a_list_is_refused():
    def function(x, flag):
        record, kept = Record(x), [Record(x)]
        if flag:
            kept.append(record)
        return record, kept[-1]

    with pytest.raises(paddle.jit.CaptureError, match="an object outlives the call"):
        captured(function)(paddle.ones([2]), paddle.to_tensor(True))


def test_a_chain_of_tensors_that_grows_in_each_turn_is_refused_without_delay():
    def function(x, flag, count):
        node, chain = Record(x), {"x": x * 1}
        for _ in range(count):
            chain = {"x": x * 2, "rest": chain}
            if flag:
                continue
            if flag:
                node.x = chain
        return x

    with pytest.raises(paddle.jit.CaptureError):
        captured(function)(paddle.ones([2]), paddle.to_tensor(True), paddle.to_tensor(2))


@pytest.mark.parametrize(
    "holder",
    [
        lambda table: table.values(),
        lambda table: ValueError(table),
        lambda table: functools.partial(len, table),
        lambda table: functools.partial(lambda held=table: held),
        lambda table: lambda: table,
    ],
    ids=["view", "exception", "partial", "default", "closure"],
)
def test_a_change_to_what_a_listed_object_holds_is_refused(holder):
    def function(x, count):
        table, kept = {"x": x}, []
        for _ in range(count):
            kept.append(holder(table))
        table["x"] = x * 2
        return kept

    with pytest.raises(paddle.jit.CaptureError, match="in a list whose length depends on the data"):
        captured(function)(paddle.ones([2]), paddle.to_tensor(2))


def test_a_write_to_a_tensor_in_a_listed_container_that_may_have_two_names_is_refused():
    def function(x, count):
        y, kept = x * 1, []
        if count > 0:
            one = other = [y]
        else:
            one, other = [y], [y]
        for _ in range(count):
            kept.append(one)
        y.scale_(3)
        return kept[0][0] + other[0]

    with pytest.raises(paddle.jit.CaptureError, match="in a list whose length depends on the data"):
        captured(function)(paddle.ones([2]), paddle.to_tensor(2))


def test_a_listed_object_is_the_item_that_is_taken_from_the_list():
    def function(x, count):
        record, kept = Record(x), [Record(x)]
        for _ in range(count):
            kept.append(record)
        return kept[-1] is record

    assert [captured(function)(paddle.ones([2]), paddle.to_tensor(count)) for count in (2, 0)] == [
        True,
        False,
    ]


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
@pytest.mark.parametrize(
    "compare",
    [
        lambda one, other: one is other,
        lambda one, other: one == other,
        lambda one, other: one in [other],
        lambda one, other: [one] == [other] and [one] != [5],
        lambda one, other: len({one, other}) == 1,
        lambda one, other: id(one) == id(other),
    ],
    ids=["is", "equal", "in", "lists", "key", "id"],
)
def test_two_names_that_a_tensor_may_have_made_one_object_compare_as_one(compare):
    def function(x, flag):
        if flag:
            one = other = Record(x)
        else:
            one, other = Record(x), Record(x)
        return compare(one, other)

    static = paddle.jit.to_static(function)
    assert [static(paddle.ones([2]), paddle.to_tensor(flag)) for flag in (True, False)] == [True, False]
