"""A set has the order that it has in eager mode, also after the call and after a branch on a tensor."""

import marshal
import random

import pytest

import oarlock as paddle
from oarlock.jit import CaptureError, to_static
from oarlock.jit.calling import sharing

UP, DOWN = paddle.ones([1]), -paddle.ones([1])
SPARSE = [64, 8, 16, 0, 24, 128]


def layout(members):
    """The order now, and after a change that shows more of the hash table."""
    order = list(members)
    members.update(range(1000, 1100, 32))
    return order, list(members), members.pop()


class Bag(set):
    pass


def grown(x):
    members = set()
    for member in range(0, 800, 8):
        members.add(member)
    members -= set(range(40, 760))
    return members


def changed_alike(x):
    members = set(SPARSE)
    if x.sum() < 0:
        members.add(32)
    else:
        members.add(32)
    return set(list(members)[:5])


def of_a_subclass(x):
    members = Bag(SPARSE)
    members |= {32}
    return members


@pytest.mark.parametrize(
    "function",
    [
        grown,
        changed_alike,
        of_a_subclass,
        lambda x: {64, 8, 16, 0, 24, 128},
        lambda x: grown(x) & set(range(780)),
        lambda x: dict.fromkeys(SPARSE).keys() - {8},
        lambda x: {(member, 1) for member in SPARSE}.union([(3, 3)]),
        lambda x: set(SPARSE) if x.sum() > 0 else set(SPARSE),
    ],
)
def test_a_set_that_is_returned(function):
    captured = to_static(function, full_graph=True)
    for x in (UP, DOWN, UP):
        assert layout(captured(x)) == layout(function(x))
    assert captured.stats.captures == 1


@pytest.mark.parametrize("use", [list, lambda members: members, lambda members: members.pop()])
def test_an_order_that_depends_on_a_tensor_is_refused(use):
    def function(x):
        members = set()
        if x.sum() > 0:
            members.update([0, 8])
        else:
            members.update([8, 0])
        return use(members)

    with pytest.raises(CaptureError, match="the order of a set"):
        to_static(function, full_graph=True)(UP)


def test_an_order_that_is_not_needed_may_depend_on_a_tensor():
    def function(x):
        members = set()
        if x.sum() > 0:
            members.update([0, 8])
        else:
            members.update([8, 0])
        return sorted(members), len(members | {1}), 8 in members, members == {0, 8}, members.issubset([0])

    assert to_static(function, full_graph=True)(DOWN) == function(DOWN)


def test_a_set_of_constants():
    def function(x):
        seen = [member for member in {32, 8, 16, 0, 24, 40, 1}]
        for member in {72, 8, 64 + 64, 0, 136, 200}:
            seen.append(member)
        return seen, list({96, 64, 32, 128, 0, 2**8})

    function.__code__ = marshal.loads(marshal.dumps(function.__code__))  # as from a .pyc file
    captured = to_static(function, full_graph=True)
    assert captured(UP) == function(UP)
    compile(captured.code, "converted", "exec")


def test_an_operand_is_taken_as_it_was():
    def function(a, b):
        b.add(32)
        before = set(a)
        b.update(a)
        a.add(40)
        return before

    def observe(function):
        a, b = {8, 0}, {16}
        return layout(function(a, b)), layout(a), layout(b)

    assert observe(to_static(function, full_graph=True)) == observe(function)


def run(steps, first, second, x):
    sets, seen = [first, second, set()], []
    for name, target, source, member in steps:
        members = sets[target]
        if name in ("add", "discard"):
            getattr(members, name)(member)
        elif name.endswith("update"):
            getattr(members, name)(sets[source] if member % 16 else [member, member + 8, 0])
        elif name == "list" or not members:
            seen.append(list(members))
        elif name == "pop":
            seen.append(members.pop())
        elif name == "branch":
            if x.sum() > 0:
                members.add(member)
            else:
                members.add(member)
        else:
            sets[2] = getattr(members, name)(sets[source])
    return sets[2], seen


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
def test_random_steps_on_sets_from_outside():
    names = "add add discard pop list branch union intersection difference symmetric_difference".split()
    names += ["update", "difference_update", "intersection_update", "symmetric_difference_update"]
    rng, graphs = random.Random(0), 0

    def observe(function, steps, members, removed):
        first, second = set(members), set(members[::-2])
        first.difference_update(removed)
        made, seen = function(steps, first, second, UP)
        return seen, layout(made), layout(first), layout(second)

    for _ in range(100):
        steps = [
            (rng.choice(names), rng.randrange(3), rng.randrange(3), rng.randrange(0, 99, 8)) for _ in range(5)
        ]
        sharing.forget()  # each program has a budget of its own
        members, captured = (
            rng.sample(range(0, 200, 8), rng.randrange(12)),
            to_static(run, backend="reference"),
        )
        for spare in ([], [*range(300, 400, 8)]):
            given = tuple(steps), members + spare, spare
            assert observe(captured, *given) == observe(run, *given)
        graphs += captured.stats.calls - captured.stats.eager_calls
    assert graphs > 100
