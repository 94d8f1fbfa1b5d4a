"""The walker of nested values."""

from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

import oarlock
from oarlock.eager.core import trees

Pair = namedtuple("Pair", "first second")


@dataclass(frozen=True)
class Box:
    item: object


@pytest.mark.parametrize(
    "tree, options, expected",
    [
        (1, {}, [1]),
        ([1, (2, {"b": 3, "a": [4]}), [], "text"], {}, [1, 2, 3, 4, "text"]),
        ([{"b": 1, "a": 2, 10: 3, 9: 4}], {"sort_keys": True}, [4, 3, 2, 1]),
        ([1, {"a": 2}], {"into": trees.SEQUENCES}, [1, {"a": 2}]),
        ([Box(1), deque([2])], {}, [Box(1), deque([2])]),
        (
            [Box(1), deque([2]), SimpleNamespace(a=3), Box],
            {"into": trees.CONTAINERS_AND_RECORDS},
            [1, 2, 3, Box],
        ),
    ],
)
def test_leaves(tree, options, expected):
    assert trees.leaves(tree, **options) == expected


def test_each_path_is_an_expression_for_its_leaf():
    tree = {"a": [1, Box(2)], 3: ()}
    assert list(trees.leaves_with_paths(tree, "x")) == [("x['a'][0]", 1), ("x['a'][1].item", 2), ("x[3]", ())]


@pytest.mark.parametrize(
    "given, expected",
    [
        ([1], 1),
        ([[1, (2,)], (10, [20])], [11, (22,)]),
        ([Pair(1, [2]), (10, [20]), [100, [200]]], Pair(111, [222])),
        ([OrderedDict(b=1, a=2), {"a": 20, "b": 10}], {"b": 11, "a": 22}),
    ],
)
def test_a_map_has_the_form_of_its_first_tree(given, expected):
    assert repr(trees.map_leaves(lambda *numbers: sum(numbers), *given)) == repr(expected)


def test_sorting_keys_changes_only_the_order_of_the_calls():
    positions = iter(range(2))
    assert (
        repr(trees.map_leaves(lambda _: next(positions), {"b": 5, "a": 5}, sort_keys=True))
        == "{'b': 1, 'a': 0}"
    )


@pytest.mark.parametrize(
    "first, other",
    [([1], [1, 2]), ([1], 1), (1, [1]), ({"a": 1}, {"b": 1}), ({"a": 1}, {"a": 1, "b": 1}), ({0: 1}, [1])],
)
def test_trees_of_different_forms_are_refused(first, other):
    with pytest.raises(trees.TreeMismatch) as caught:
        trees.map_leaves(max, [0, first], [0, other])
    assert (caught.value.first, caught.value.other) == (first, other)


@pytest.mark.parametrize(
    "holding",
    [
        lambda x: [x, "text"],
        lambda x: Pair(None, (x,)),
        lambda x: defaultdict(list, a=x),
        lambda x: deque([x], maxlen=3),
        lambda x: Box(SimpleNamespace(a=x)),
    ],
)
def test_mapping_tensors_keeps_each_class_and_copies_only_what_holds_one(holding):
    x, plain = oarlock.ones([]), [1]
    tree = [holding(x), plain]
    mapped = trees.map_tensors(float, tree, trees.CONTAINERS_AND_RECORDS)
    assert repr(mapped[0]) == repr(holding(1.0)) and mapped[1] is plain
    assert [id(found) for found in trees.tensors_in(tree, trees.CONTAINERS_AND_RECORDS)] == [id(x)]
