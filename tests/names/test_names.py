"""Each listed name exists, and takes every call that Paddle's signature allows, with the same defaults."""

import inspect

import pytest
from parameters import describe, name_of, split
from signatures import recorded, resolve

from oarlock.eager.functions.structure.arguments import flexible

RECORDED = recorded()

TAKES_OUT = flexible(lambda: None).__code__  # this wrapper adds `out=` without showing it


def _takes_out(item):
    return getattr(item, "__code__", None) is TAKES_OUT


def _fits(ours, theirs):
    """The same parameter. Ours may have a default where Paddle's has none, or one that is not plain data."""
    return (
        ours == theirs or (theirs.endswith("=...") or "=" not in theirs) and name_of(ours) == name_of(theirs)
    )


@pytest.mark.parametrize("name", RECORDED)
def test_name_and_signature(name):
    item, theirs = resolve(name), RECORDED[name]
    ours = describe(item)
    if theirs is None:
        return
    assert ours is not None, f"{name} cannot be called"
    skipped = int(name.startswith("Tensor."))  # the tensor itself is never passed by name
    (positional, keywords), (wanted, wanted_keywords) = split(ours[skipped:]), split(theirs[skipped:])
    if _takes_out(inspect.unwrap(item, stop=_takes_out)):
        keywords.add("out=None")
    if wanted[-1:] == ["out=None"] and "out=None" not in positional:  # here it goes by keyword only
        wanted_keywords.add(wanted.pop())
    context = f"ours ({', '.join(ours)}), Paddle's ({', '.join(theirs)})"
    assert len(positional) >= len(wanted) and all(map(_fits, positional, wanted)), context
    others = [*positional[len(wanted) :], *keywords]
    for keyword in wanted_keywords:
        assert any(_fits(word, keyword) for word in others), context
    if not any(word.startswith("*") and word != "*" for word in theirs):
        required = {word for word in others if "=" not in word}
        assert required <= wanted_keywords, context
