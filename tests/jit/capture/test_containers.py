"""Lists, dicts, sets and deques, also where a tensor decides what they hold."""

import collections
import math
import typing

from language import Lazy, Mode, Vector, matches_eager
from trial import table

import oarlock as paddle

PROGRAMS, program = table()


@program
def shapes_join_tuples(x):
    rows = x.reshape(x.shape[:-1] + (1, -1))
    sizes = same = [2]
    sizes += rows.shape
    shapes = (1,) + rows.shape[1:], rows.shape + [4], [4] + rows.shape, rows.shape[: int(x.sum() > 0)] + [1]
    return rows, [list(shape) for shape in shapes], shapes[0].numel(), shapes[1] == (1, 3, 4), same


@program
def shapes_equal_tuples(x):
    return x.shape == (3,), (3,) != x.shape, x.shape in [(2,), (3,)], [x.shape[:1]] == [(3,)], x.shape == [3]


@program
def dict_methods(x):
    d = dict.fromkeys("ab", x) | {"c": x * 2}
    d.update(d=-x)
    d.setdefault("e", []).append(d.pop("a"))
    d |= {"b": x + 1}
    del d["c"]
    return (
        d,
        d.popitem(),
        d.get("z"),
        list(d.items()),
        "b" in d,
        d.keys() & {"b"},
        list(reversed(d)),
        d.copy(),
    )


@program
def dict_whose_keys_depend_on_a_tensor(x):
    d = {"a": x}
    if x.sum() > 0:
        d["b"] = x * 2
    return d, d.get("b", x), len(d), "b" in d, sum(d.values()), [key for key in d]


@program
def dict_looked_up_by_a_tensor(x):
    d = {0: x, 1: x * 2}
    n = int(x[0])
    return d.get(n, -x), n in d, d[n % 2], {True: 1, False: 2}[bool(x[1] > 0)]


@program
def dict_looked_up_by_a_chosen_string(x):
    name = "up" if x.sum() > 0 else "down"
    d = {"up": x, "down": -x}
    d[name] = d[name] * 2
    return d, d.get(name), {name: 1}, name in {"up"}, name.upper(), len(name), getattr(Mode, name.upper())


@program
def other_dicts(x):
    groups, counts = collections.defaultdict(list), collections.Counter("aab")
    ordered = collections.OrderedDict(a=1, b=2)
    for name, v in zip("aba", x):
        groups[name].append(v)
        counts[name] += 1
    ordered.move_to_end("a")
    return groups, counts, counts.most_common(1), ordered, collections.ChainMap({"a": x}, {"b": 1})["a"]


class Outputs(collections.OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        setattr(self, key, value)


@program
def subclass_of_an_ordered_dict(x):
    outputs = Outputs(a=x * 2)
    if x.sum() > 0:
        outputs["b"] = x
    return outputs, outputs.a, getattr(outputs, "b", None)


@program
def sets(x):
    seen = {1, 2}
    seen.add(3)
    seen -= {1}
    seen.update([5], (6,))
    seen.discard(9)
    return seen, seen | {7}, seen <= {2}, frozenset(seen), int(x[0]) in seen, sorted(seen), len(seen)


@program
def deques(x):
    window = collections.deque(maxlen=2)
    for v in x:
        window.append(v if v > 0 else -v)
    window.rotate()
    window.appendleft(window.pop() * 2)
    return window, sum(window), window[0], len(window), list(window)


@program
def list_methods(x):
    items = [x, x * 2]
    items.insert(0, -x)
    items[1:2] = [x + 1, x + 2]
    items += (x,)
    items.reverse()
    del items[0]
    numbers = [3, 1, 2] * 2
    numbers.remove(1)
    return items.pop(1), items.copy(), numbers.index(2), numbers.count(3), numbers == [3], [x] * int(x[0] > 0)


@program
def numbers_that_grow_in_a_loop(x):
    sizes, pairs = [], []
    while x.abs().sum() > 1:
        x = x / 2
        sizes.append(float(x[0]))
        pairs += ((len(sizes), x),)
    return sizes, pairs, max(sizes), sizes[-1], sizes[::-1], len(pairs), sum(v for _, v in pairs)


@program
def tensor_from_a_grown_list(x):
    found = [at for at in range(3) if x[at] < 3.5]
    return paddle.to_tensor(found), x[found], 1 in found, sorted(found, reverse=True), found.index(found[-1])


@program
def changes_to_a_grown_list(x):
    items = [v for v in x if v < 3.5]
    items.insert(0, x.sum())
    items[-1] = items[0] * 2
    first = items.pop(0)
    return first, items + [first], items.copy(), bool(items), items[1:]


@program
def stack_that_a_tensor_empties(x):
    pending, total = [x], x * 0
    while pending:
        y = pending.pop()
        if y.abs().sum() > 3:
            pending += [y / 2, y / 3]
        else:
            total = total + y
    return total


@program
def shapes_as_lists(x):
    y = x[x > 0]
    shape = y.shape + [1]
    return (
        y.reshape(shape),
        shape == [3, 1],
        tuple(y.shape),
        math.prod(y.shape),
        len(y),
        y.shape[0] in (0, 3),
        y.size(0),
    )


@program
def tuple_that_grows_in_a_branch(x):
    out = (x,)
    if x.sum() > 0:
        out += (x * 2,)
    return out, out[-1], len(out), sum(out)


@program
def cast_keeps_identity(x):
    items = [x]
    typing.cast(list[paddle.Tensor], items).append(x)
    return items


@program
def objects_as_keys(x):
    a, b = Lazy(), Lazy()
    d = dict.fromkeys([a, b], x)
    return d[a], a in {a, b} - {b}, len({a, b, a}), [a, b].index(b), (a, 1) == (a, 1), hash(a) == hash(a)


@program
def histogram(x):
    counts = [0] * 4
    for v in x:
        counts[min(int(abs(v)), 3)] += 1
    return counts, counts.index(max(counts))


@program
def user_containers(x):
    d, items = collections.UserDict(a=x), collections.UserList([x])
    items.append(d["a"] * 2)
    return dict(d), list(items), paddle.stack(list(items)), "a" in d


@program
def slices_and_ellipsis(x):
    n = int(x[0] > 0)
    items = [x, x * 2, x * 3]
    return items[n:], x[..., n:], x[slice(n, None)], items[: n + 1][-1], (1, 2, 3)[n:]


class History(collections.deque):
    pass


class Groups(collections.defaultdict):
    pass


class Doubling(dict):
    def __iter__(self):
        return super().__iter__()

    def __getitem__(self, key):
        return super().__getitem__(key) * 2


@program
def copies_of_subclasses(x):
    made = Outputs(a=x), History([x], 2), Groups(list, a=x), Doubling(a=x)
    return [one.copy() for one in made], dict(made[-1]), (lambda **named: named)(**made[-1])


@program
def changes_during_iteration(x):
    items, table, seen = [x, x * 2], {1: x, 2: x}, []
    for item in reversed(items):
        seen.append(item)
        items[0] = x * 3
    try:
        for key in table:
            seen.append(key)
            table[3] = x
    except RuntimeError:
        return seen


# Containers that a loop replaces on some turns


@program
def list_replaced_unless_the_loop_breaks(x):
    cache = [(x, x * 2) for _ in range(2)]
    while x.abs().sum() > 0.5:
        if x[0] > 3:
            break
        x, cache = x / 2, [(paddle.concat([key, x]), value + x) for key, value in cache]
    return x, cache


@program
def containers_replaced_on_some_turns(x):
    best, state, turns = {"x": x, "at": [0]}, Vector(x), 0
    while x.abs().sum() > 0.25:
        x, turns = x * -0.5, turns + 1
        if x[0] > 0:
            best = {"x": best["x"] + x, "at": [turns]}
        elif x[1] > 0:
            best, state = {"x": x, "at": best["at"]}, Vector(state.v * x)
    return best, state.v


@program
def list_replaced_on_some_turns_and_changed_on_others(x):
    pair = [x, x + 1]
    while x.abs().sum() > 0.25:
        x = x * -0.5
        if x[0] > 0:
            pair = [pair[1], x]
        pair[0] = pair[0] * 3
    return pair


test_program_matches_eager = matches_eager(PROGRAMS)
