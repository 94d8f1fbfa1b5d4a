"""Nested structures and version checks."""

import collections

import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import utils

Pair = collections.namedtuple("Pair", "left right")
NEST = {"b": [1, (2, "text")], "a": Pair(3, None)}


def test_leaves_are_in_the_order_of_sorted_keys():
    assert utils.flatten(NEST) == [3, None, 1, 2, "text"] and utils.flatten(5) == [5]
    packed = utils.pack_sequence_as(NEST, range(5))
    assert list(packed.items()) == [("b", [2, (3, 4)]), ("a", (0, 1))] and packed["a"].right == 1
    with pytest.raises(ValueError, match="5 leaves"):
        utils.pack_sequence_as(NEST, [1])
    with pytest.raises(ValueError, match=r"\[2, 1\]"):
        utils.map_structure(max, [1, 2], [3])


def test_map_structure_is_captured():
    def doubled(nest):
        return utils.map_structure(lambda a, b: a + b, nest, nest)

    nest = {"y": [paddle.ones([2])], "x": paddle.arange(3)}
    assert doubled(nest)["x"].tolist() == [0, 2, 4]
    assert_same_bits(paddle.jit.to_static(doubled, full_graph=True)(nest), doubled(nest))


def test_require_version():
    utils.require_version("2.6")
    utils.require_version("3.3.1", "3.3.1.0")
    for bounds in ("3.10",), ("2.0", "3.3"):
        with pytest.raises(RuntimeError, match="has the API of 3.3.1"):
            utils.require_version(*bounds)
    with pytest.raises(ValueError, match="not a version"):
        utils.require_version("2.x")


@pytest.mark.filterwarnings("error")
def test_deprecated():
    def old(**options):
        @utils.deprecated(update_to="paddle.new", **options)
        def function():
            """Gives 1."""
            return 1

        return function

    assert old()() == old(level=1, since="4.0")() == 1 and "Use paddle.new instead" in old().__doc__
    with pytest.warns(UserWarning, match="deprecated since 2.0"):
        assert old(level=1, since="2.0")() == 1
    with pytest.raises(RuntimeError, match="deprecated"):
        old(level=2)()
