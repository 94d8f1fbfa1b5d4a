"""Each kind of guard passes and fails when it should, and says the same in words."""

import enum
import functools
import types

import numpy as np
import pytest

import oarlock as paddle
from oarlock import jit, nn
from oarlock.jit.capture.outside import guards
from oarlock.jit.capture.outside.access import Access
from oarlock.jit.capture.outside.guard_set import MISS, GuardSet
from oarlock.jit.capture.outside.guards import (
    Absent,
    Answers,
    CallForm,
    Demand,
    Distinct,
    Equals,
    HasType,
    HasValue,
    Holds,
    Is,
    SameObject,
    SameSize,
    Topic,
    fact,
)
from oarlock.static import InputSpec

X, Y, Z = (Access.named(f"args[{at}]", name) for at, name in enumerate("xyz"))
MANY = [Access.named(f"args[{at}]", f"a{at}") for at in range(9)]  # too many to compare in pairs
OBJECTS = [object() for _ in MANY]


class Box:
    pass


class SmallBox(Box):
    pass


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


BOX, OTHER_BOX = Box(), Box()


def call(*args, **kwargs):
    return args, kwargs


def set_of(*members):
    made = GuardSet()
    for guard in members:
        made.add(guard)
    return made


def passes(guard_set, args, kwargs):
    """What the fast check says. To raise is to fail."""
    check = guard_set.compiled("check(function, args, kwargs)", [*guard_set.check_lines(), "return True"])
    try:
        return check(None, args, kwargs) is not MISS
    except (AttributeError, LookupError, TypeError):
        return False


# A guard, its topic and demand, a call that passes, and calls that fail with what is said of each.
GUARDS = {
    "equal shape": (
        Equals(X, (2, 3), Topic.TENSOR), Topic.TENSOR, "x == [2, 3]", call((2, 3)),
        [(call((2, 4)), "`x` was [2, 3], and is now [2, 4]"), (call(()), "`x` was [2, 3], and is now []")],
    ),
    "unshared": (
        guards.Unshared("args[0] == 1", Demand(Topic.STRUCTURE, "x", "is", "alone"), "`x` is shared",
                        tensors=[], exchanged=()),
        Topic.STRUCTURE, "x is alone", call(1), [(call(2), "`x` is shared")],
    ),
    "equal internal value": (
        Equals(X.attribute("__len", "len(args[0])"), 1), Topic.STRUCTURE, "x.__len == 1", call("a"),
        [(call("ab"), "`x.__len` was 1, and is now 2"), (call(None), "`x.__len == 1` no longer holds")],
    ),
    "int": (
        HasValue(X, 1), Topic.VALUE, "x == 1", call(1),
        [(call(2), "`x` was 1, and is now 2"), (call(1.0), "`x` was 1, and is now 1.0"),
         (call(True), "`x` was 1, and is now True"), (call(np.int64(1)), f"`x` was 1, and is now {np.int64(1)!r}")],
    ),
    "float": (
        HasValue(X, 2.0), Topic.VALUE, "x == 2.0", call(4 / 2),
        [(call(2), "`x` was 2.0, and is now 2"), (call(2.5), "`x` was 2.0, and is now 2.5")],
    ),
    "zero": (
        HasValue(X, 0.0), Topic.VALUE, "x == 0.0", call(0.0),
        [(call(-0.0), "`x` was 0.0, and is now -0.0"), (call(0), "`x` was 0.0, and is now 0")],
    ),
    "nan": (
        HasValue(X, float("nan")), Topic.VALUE, "x == nan", call(float("nan")),
        [(call(1.0), "`x` was nan, and is now 1.0")],
    ),
    "text that needs escapes": (
        HasValue(X, "'\n"), Topic.VALUE, '''x == "'\\n"''', call("'\n"),
        [(call(b"a"), '''`x` was "'\\n", and is now b'a\'''')],
    ),
    "none": (
        Is(X, None), Topic.VALUE, "x is None", call(None),
        [(call(0), "`x` was None, and is now 0"), (call(BOX), "`x` was None, and is now a Box")],
    ),
    "bool": (Is(X, True), Topic.VALUE, "x is True", call(True), [(call(1), "`x` was True, and is now 1")]),
    "enum": (
        Is(X, Colour.RED, Topic.STRUCTURE), Topic.STRUCTURE, "x is Colour.RED", call(Colour(1)),
        [(call(Colour.BLUE), "`x` was Colour.RED, and is now Colour.BLUE")],
    ),
    "object without a name": (
        Is(X, BOX), Topic.VALUE, "x is the same object", call(BOX),
        [(call(OTHER_BOX), "`x` is now another object (a Box)"), (call(3), "`x` is now another object (3)")],
    ),
    "object under its own name": (
        Is(Access.named("args[0]", "Box"), Box), Topic.VALUE, "Box is the same object", call(Box),
        [(call(SmallBox), "`Box` is now another object (SmallBox)")],
    ),
    "object with a namesake": (
        Is(X, Box), Topic.VALUE, "x is Box", call(Box),
        [(call(type("Box", (), {})), "`x` is now another object (Box)")],
    ),
    "true answer": (
        Answers(X.attribute("is_empty", "args[0] is None or not args[0]"), True), Topic.VALUE,
        "x.is_empty is True", call([]), [(call([1]), "`x.is_empty` was True, and is now False")],
    ),
    "false answer": (
        Answers(X.attribute("is_empty", "args[0] is None or not args[0]"), False), Topic.VALUE,
        "x.is_empty is False", call([1]), [(call(None), "`x.is_empty` was False, and is now True")],
    ),
    "class": (
        HasType(X, Box, Topic.STRUCTURE), Topic.STRUCTURE, "x is a Box", call(OTHER_BOX),
        [(call(SmallBox()), "`x` was a Box, and is now a SmallBox"),
         (call(type("Box", (), {})()), "`x` is now another object (a Box)")],
    ),
    "number that may vary": (
        HasType(X, int), Topic.VALUE, "x is an int", call(7), [(call(True), "`x` was an int, and is now True")],
    ),
    "same object": (
        SameObject(Y, X), Topic.STRUCTURE, "y is x", call(BOX, BOX),
        [(call([], []), "`y` is now another object ([])")],
    ),
    "same object by one name": (
        SameObject(X.with_code("args[1]"), X), Topic.STRUCTURE, "x is the same object", call(BOX, BOX),
        [(call(BOX, OTHER_BOX), "`x` is now another object (a Box)")],
    ),
    "same size": (
        SameSize(Y, X), Topic.TENSOR, "y == x", call(1000, int("1000")), [(call(3, 4), "`y == x` no longer holds")],
    ),
    "few distinct": (
        Distinct([X, Y, Z]), Topic.STRUCTURE, "x, y, z are distinct objects", call([], [], []),
        [(call(BOX, BOX, 1), "`x` and `y` are now one object"), (call(BOX, 1, BOX), "`x` and `z` are now one object"),
         (call(1, BOX, BOX), "`y` and `z` are now one object")],
    ),
    "many distinct": (
        Distinct(MANY), Topic.STRUCTURE, "a0, a1, a2, a3, a4, a5, a6, a7, a8 are distinct objects", call(*OBJECTS),
        [(call(*OBJECTS[:8], OBJECTS[2]), "`a2` and `a8` are now one object")],
    ),
    "absent": (
        Absent("'k' in args[0]", "'k'", "x"), Topic.STRUCTURE, "'k' not in x", call({"j": 1}),
        [(call({"k": None}), "`x` now has 'k'")],
    ),
    "call by position": (
        CallForm(1, []), Topic.MODE, "the call has 1 positional argument and no keywords", call(0),
        [(call(0, 0), "the positional arguments of the call were 1, and are now 2"),
         (call(0, a=0), "the keywords of the call were [], and are now ['a']")],
    ),
    "call by keywords": (
        CallForm(0, ["a", "b"]), Topic.MODE, "the call has 0 positional arguments and the keywords ['a', 'b']",
        call(a=1, b=2),
        [(call(b=2, a=1), "the keywords of the call were ['a', 'b'], and are now ['b', 'a']"),
         (call(), "the keywords of the call were ['a', 'b'], and are now []")],
    ),
    "test with its own words": (
        Holds("args[0] > 0 or args[1]", Demand(Topic.VALUE, "x", "is", "positive"), "`x` is too small"),
        Topic.VALUE, "x is positive", call(0, True),
        [(call(0, False), "`x` is too small"), (call(None, False), "`x is positive` no longer holds")],
    ),
    "fact": (
        fact("not args[0]", "x", "has no hook"), Topic.STRUCTURE, "x has no hook", call([]),
        [(call([print]), "`x has no hook` no longer holds")],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", GUARDS)
def test_a_guard_passes_fails_and_reads_as_it_should(name):
    guard, topic, demand, good, bad = GUARDS[name]
    guard_set = set_of(guard)
    assert [(made.topic, str(made)) for made in guard_set.demands()] == [(topic, demand)]
    assert passes(guard_set, *good) and guard_set.trial(None, *good)[:2] == (1, None)
    for arguments, failure in bad:
        assert not passes(guard_set, *arguments)
        assert guard_set.trial(None, *arguments)[:2] == (0, failure)


def test_every_kind_of_guard_has_a_row():
    kinds = {kind for name, kind in vars(guards).items() if isinstance(kind, type) and name[0] != "_"}
    concrete = {kind for kind in kinds if issubclass(kind, guards.Guard)} - {guards.Guard}
    assert {type(guard) for guard, *_ in GUARDS.values()} == concrete


def chain():
    """Six steps, each of which relies on those before it."""
    guard_set = set_of(CallForm(1, []), HasType(X, types.SimpleNamespace))
    sizes = guard_set.bind(X.attribute("sizes"))
    guard_set.add(HasType(sizes, list))
    guard_set.add(HasValue(guard_set.bind(sizes.item(1)), 5))
    return guard_set


@pytest.mark.parametrize(
    ("arguments", "steps_passed", "failure"),
    [
        (call(), 0, "the positional arguments of the call were 1, and are now 0"),
        (call(BOX), 1, "`x` was a SimpleNamespace, and is now a Box"),
        (call(types.SimpleNamespace()), 2, "`x.sizes` is no longer there"),
        (call(types.SimpleNamespace(sizes=None)), 3, "`x.sizes` was a list, and is now None"),
        (call(types.SimpleNamespace(sizes=[4])), 4, "`x.sizes[1]` is no longer there"),
        (call(types.SimpleNamespace(sizes=[4, 6])), 5, "`x.sizes[1]` was 5, and is now 6"),
        (call(types.SimpleNamespace(sizes=[0, 5])), 6, None),
    ],
)
def test_a_trial_stops_where_the_compiled_check_does(arguments, steps_passed, failure):
    guard_set = chain()
    constants = dict(guard_set.constants)
    assert guard_set.trial(None, *arguments)[:2] == (steps_passed, failure)
    assert guard_set.constants == constants  # so it keeps nothing of the call
    assert passes(guard_set, *arguments) is (failure is None)


def test_nothing_is_read_or_checked_twice():
    guard_set = GuardSet()
    for _ in range(2):
        guard_set.add(Is(guard_set.bind(X.attribute("box")), BOX))
    assert guard_set.check_lines() == ["v0 = args[0].box", "if v0 is not c0: return MISS"]
    assert guard_set.bind(Access.named("v0", "box")).code == "v0"
    assert guard_set.trial(None, *call(types.SimpleNamespace(box=BOX))).variables["v0"] is BOX


def test_equal_objects_are_different_constants():
    guard_set, objects = GuardSet(), [[], [], 1, True, 1.0, "it's", None]
    found = [eval(guard_set.constant(obj), guard_set.constants) for obj in objects]
    assert found[0] is objects[0] and found[1] is objects[1] and repr(found) == repr(objects)


OWN_GLOBALS = Access("c0", "", "model")  # the module of the captured function, whose name the user leaves out
ACCESSES = [
    (X, ("args[0]", "x", "x", False)),
    (X.with_code("v0"), ("v0", "x", "x", False)),
    (X.item(2), ("args[0][2]", "x[2]", "x[2]", False)),
    (X.derived("len(v0)", "len({})"), ("len(v0)", "len(x)", "len(x)", False)),
    (Access.named("v0", "d['{}']").item(0), ("v0[0]", "d['{}'][0]", "d['{}'][0]", False)),
    (X.attribute("scale"), ("args[0].scale", "x.scale", "x.scale", False)),
    (X.attribute("scale", "v7['scale']"), ("v7['scale']", "x.scale", "x.scale", False)),
    (X.attribute("0", "v7['0']"), ("v7['0']", "x[0]", "x[0]", False)),
    (X.attribute("a b", "v7['a b']"), ("v7['a b']", "x['a b']", "x['a b']", False)),
    (X.attribute("__dict__"), ("args[0].__dict__", "vars(x)", "vars(x)", False)),
    (X.attribute("__defaults__").item(0), ("args[0].__defaults__[0]", *["x.__defaults__[0]"] * 2, True)),
    (X.attribute("_forward_pre_hooks", "v1"), ("v1", *["x._forward_pre_hooks"] * 2, True)),
    (OWN_GLOBALS.namespace("c0"), ("c0", "globals()", "vars(model)", False)),
    (OWN_GLOBALS.attribute("RATE", "c0['RATE']"), ("c0['RATE']", "RATE", "model.RATE", False)),
    (Access.tuple_of([]), ("()", "()", "()", False)),
    (Access.tuple_of([X]), ("(args[0],)", "(x,)", "(x,)", False)),
    (Access.tuple_of([X, OWN_GLOBALS.attribute("k", "v1")]), ("(args[0], v1)", "(x, k)", "(x, model.k)", False)),
]  # fmt: skip


@pytest.mark.parametrize(("access", "expected"), ACCESSES, ids=[expected[1] for _, expected in ACCESSES])
def test_an_access_spells_its_code_label_and_path(access, expected):
    assert (access.code, access.label, access.path, access.is_internal) == expected


@pytest.mark.parametrize(
    ("name", "owner", "is_namespace"),
    [("__dict__", X, True), ("_parameters", X, False), ("_sub_layers", X, False), ("table", None, False)],
)
def test_a_dict_whose_items_are_read_as_attributes_knows_its_owner(name, owner, is_namespace):
    access = X.attribute(name).with_code("v0")
    assert (access.owner, access.is_namespace) == (owner, is_namespace)


def outside_state():
    """A function, and the objects of each kind that it reads."""

    class Base:
        gain = 2

    class Derived(Base):
        @functools.cached_property
        def width(self):
            return 3

    class Slotted:
        __slots__ = ("high", "low")

    key, derived, slotted, layers = Box(), Derived(), Slotted(), nn.LayerList([nn.Linear(2, 2)])
    table, members, slotted.low = {(1, "a"): 2, (1,): 2, key: 2, Colour.RED: 2}, {1, 2}, derived.width

    def function(x):
        x = layers[0](x) * table[1, "a"] * table[(1,)] * table[key] * table[Colour.RED]
        x = x * table.get((2, key), 1) * derived.gain * derived.width
        return x * slotted.low * getattr(slotted, "high", 1) * len(members)

    return function, locals()


CHANGES = [
    ("table[1, 'a'] = 3", "`table[(1, 'a')]` was 2, and is now 3"),
    ("table[1,] = 3", "`table[(1,)]` was 2, and is now 3"),
    ("table[key] = 3", "`table[key]` was 2, and is now 3"),
    ("table[Colour.RED] = 3", "`table[Colour.RED]` was 2, and is now 3"),
    ("table[2, key] = 3", "`table` now has (2, key)"),
    ("del table[key]", "`table[key]` is no longer there"),
    ("Base.gain = 3", "`Base.gain` was 2, and is now 3"),
    ("Derived.gain = 3", "`vars(Derived)` now has 'gain'"),
    ("derived.gain = 3", "`vars(derived)` now has 'gain'"),
    ("derived.width = 4", "`derived.width` was 3, and is now 4"),
    ("slotted.low = 3.0", "`slotted.low` was 3, and is now 3.0"),
    ("slotted.high = 3", "`slotted` now has 'high'"),
    ("members.add(3)", "`len(members)` was 2, and is now 3"),
    ("layers[0] = nn.ReLU()", "`layers[0]` was a Linear, and is now a ReLU"),
    ("layers[0].bias.stop_gradient = True", "`layers[0].bias.stop_gradient` was False, and is now True"),
]


@pytest.mark.parametrize(("change", "cause"), CHANGES, ids=[change for change, _ in CHANGES])
def test_a_real_capture_names_what_has_changed(change, cause):
    function, objects = outside_state()
    captured, x = jit.to_static(function, full_graph=True, backend="reference"), paddle.ones([2])
    captured(x)
    exec(change, globals(), objects)
    assert f"Cause of the capture: {cause} (a guard of capture 1)." in str(jit.explain(captured, x))


def test_a_written_tensor_that_now_shares_memory_is_named():
    captured, x = jit.to_static(lambda x, y: x.add_(y), backend="reference"), paddle.ones([2])
    captured(x, paddle.ones([2]))
    assert "(`x`) now shares memory with another tensor (a guard" in str(jit.explain(captured, x, x[:]))


@pytest.mark.parametrize("key", ["a", 1, (1,), (1, "a")], ids=repr)
def test_an_input_spec_finds_the_path_of_a_dict_item(key):
    specs = [{key: InputSpec([None])}]
    captured = jit.to_static(lambda given: given[key] * 2, specs, full_graph=True, backend="reference")
    assert [captured({key: paddle.ones([n])}).shape for n in (2, 3)] == [[2], [3]]
    assert captured.stats.captures == 1
