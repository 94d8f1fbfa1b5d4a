"""Outside objects that C code or a generated method reaches, and corners of Python's operators and iterators."""

import collections
import contextlib
import dataclasses
import decimal
import functools
import io
import itertools
import logging

import numpy as np
import pytest
from trial import table

import oarlock as paddle
from wrappers import assert_same_as_eager

CASES, case = table()


def scaled(x, gain=1.0, shift=0.0):
    return x * gain + shift


class Config:
    def __init__(self, gain):
        self.gain = gain


def by_config(x, config):
    return x * config.gain


@dataclasses.dataclass(frozen=True)
class Key:
    name: str


@case
def partial_of_outside_partial(wrap):
    f = wrap(lambda x, fn: functools.partial(fn, shift=1.0)(x))
    return [f(paddle.to_tensor(1.0), functools.partial(scaled, gain=gain)).item() for gain in (2.0, 3.0, 4.0)]


@case
def factory_is_bound_method(wrap):
    defaults = {"gain": 2.0}

    @dataclasses.dataclass
    class Options:
        table: dict = dataclasses.field(default_factory=defaults.copy)

    f, out = wrap(lambda x: x * Options().table["gain"]), []
    for defaults["gain"] in (2.0, 3.0, 4.0):
        out.append(f(paddle.to_tensor(1.0)).item())
    return out


@case
def factory_is_counter(wrap):
    @dataclasses.dataclass
    class Item:
        serial: int = dataclasses.field(default_factory=itertools.count().__next__)

    f = wrap(lambda x: x + Item().serial)
    return [f(paddle.to_tensor(1.0)).item() for _ in range(3)]


@case
def factory_is_partial(wrap):
    sizes = [1.0]

    @dataclasses.dataclass
    class Options:
        table: list = dataclasses.field(default_factory=functools.partial(list, sizes))

    f, out = wrap(lambda x: x * Options().table[0]), []
    for sizes[0] in (2.0, 3.0, 4.0):
        out.append(f(paddle.to_tensor(1.0)).item())
    return out


@case
def staticmethod_of_partial(wrap):
    config = Config(2.0)

    class Net:
        act = staticmethod(functools.partial(by_config, config=config))

    net, f, out = Net(), wrap(lambda net, x: net.act(x)), []
    for config.gain in (2.0, 3.0, 4.0):
        out.append(f(net, paddle.to_tensor(1.0)).item())
    return out


@case
def dict_view_out_of_branch(wrap):
    @wrap
    def f(x, a, b):
        weights = a.values() if x > 0 else b.values()
        return x * sum(weights)

    return [f(paddle.to_tensor(1.0), {"w": w}, {"w": -w}).item() for w in (2.0, 3.0, 4.0)]


class Meter:
    def __init__(self):
        self.sums = {"loss": 0.0}

    def __str__(self):
        return f"loss {self.sums['loss']}"


@case
def format_of_object_with_nested_write(wrap):
    @wrap
    def f(x, meter):
        meter.sums["loss"] += x.item()
        return "{}".format(meter), "%s" % meter  # noqa: UP031, UP032

    meter = Meter()
    return [f(paddle.to_tensor(1.0), meter) for _ in range(3)]


@case
def written_object_in_symbolic_slice(wrap):
    @wrap
    def f(x, configs, n):
        configs[0].gain = configs[0].gain + 1.0
        total = 0.0
        for config in configs[:n]:
            total = total + float(config.gain)
        return x * total

    configs = [Config(1.0) for _ in range(4)]
    return [f(paddle.to_tensor(1.0), configs, n).item() for n in (1, 2, 3, 4)]


@case
def written_object_in_data_dependent_list(wrap):
    @wrap
    def f(x, row):
        row["gain"] = x.item()
        picked = []
        if x > 0:
            picked.append(row)
        return [float(one["gain"]) for one in picked]

    row = {"gain": 0.0}
    return [f(paddle.to_tensor(value), row) for value in (1.0, 2.0, 3.0)]


@case
def members_of_outside_set(wrap):
    f = wrap(lambda x, active: x * 2 if Key("a") in active else x)
    return [f(paddle.to_tensor(1.0), {Key(name)}).item() for name in "aba"]


@case
def keys_of_copied_dict(wrap):
    f = wrap(lambda x, table: x * table.copy().get(Key("a"), 1.0))
    return [f(paddle.to_tensor(1.0), {Key(name): 2.0}).item() for name in "aba"]


@case
def frozenset_of_objects_as_key(wrap):
    a, b, c = Config(1), Config(1), Config(1)
    table = {frozenset((a, b)): 2.0, frozenset((a, c)): 3.0}
    f = wrap(lambda x, p, q: x * table[frozenset((p, q))])
    return [f(paddle.to_tensor(1.0), a, other).item() for other in (b, c)]


@case
def frozenset_of_objects_returned(wrap):
    f = wrap(lambda x, p: (x + 1, frozenset([p])))
    return [next(iter(f(paddle.to_tensor(1.0), Config(gain))[1])).gain for gain in (1, 2)]


@case
def suppress_of_index_error(wrap):
    @wrap
    def f(x, at):
        gain = 1.0
        with contextlib.suppress(IndexError):
            gain = [2.0, 3.0][int(at)]
        return x * gain

    return [f(paddle.to_tensor(1.0), paddle.to_tensor(at)).item() for at in (0, 5)]


@case
def suppress_of_zero_division(wrap):
    @wrap
    def f(x, total):
        gain = 1.0
        with contextlib.suppress(ZeroDivisionError):
            gain = 1 / total
        return x * gain

    return [f(paddle.to_tensor(1.0), total).item() for total in (2.0, 4.0, 0.0)]


@case
def set_ior_with_keys(wrap):
    @wrap
    def f(x, required, batch):
        names = required
        names |= batch.keys()
        return x * len(names)

    required = {"a"}
    return [f(paddle.to_tensor(1.0), required, {name: 0}).item() for name in "bc"], sorted(required)


@case
def list_iadd_with_array(wrap):
    @wrap
    def f(x, offsets):
        sizes = [1.0, 2.0]
        sizes += offsets
        return x * len(sizes)

    return f(paddle.to_tensor(1.0), np.array([3.0, 4.0])).item()


@case
def logging_percent_r(wrap):
    stream, logger = io.StringIO(), logging.getLogger(__name__)
    logger.handlers, logger.propagate = [logging.StreamHandler(stream)], False

    @wrap
    def f(x, key):
        logger.warning("key %r", key)
        return x + 1

    f(paddle.to_tensor(1.0), Key("a"))
    return stream.getvalue()


@case
def hasattr_of_symbolic_range(wrap):
    @wrap
    def f(x, n):
        steps = range(n)
        return x * (len(steps) if hasattr(steps, "__len__") else -1)

    return [f(paddle.to_tensor(1.0), n).item() for n in (1, 2, 3, 4)]


@case
def enumerate_of_growing_list(wrap):
    @wrap
    def f(x):
        queue = [8.0]
        if x > 0:
            queue.append(4.0)
        total = 0.0
        for at, value in enumerate(queue):
            total += value * at
            if value > 1:
                queue.append(value / 2)
        return total

    return [f(paddle.to_tensor(value)) for value in (1.0, -1.0)]


@case
def islice_of_varying_count_after_branch(wrap):
    @wrap
    def f(x, n):
        if x < 0:
            return x
        return x * sum(itertools.islice([1.0, 2.0, 3.0, 4.0], n))

    return [f(paddle.to_tensor(1.0), n).item() for n in (1, 2, 3, 4)]


@case
def deque_of_varying_maxlen_after_branch(wrap):
    @wrap
    def f(x, n):
        if x < 0:
            return x
        return x * sum(collections.deque([1.0, 2.0, 3.0, 4.0], maxlen=n))

    return [f(paddle.to_tensor(1.0), n).item() for n in (1, 2, 3, 4)]


@case
def ordered_dict_union_copies_its_lists(wrap):
    @wrap
    def f(x, logs):
        merged = logs | {"other": []}
        merged["loss"].append(1)
        return x + 1

    logs = collections.OrderedDict(loss=[])
    f(paddle.to_tensor(1.0), logs)
    return logs["loss"]


@case
def ordered_fromkeys_leaks_proxies(wrap):
    @wrap
    def f(x, a, b):
        unique = list(collections.OrderedDict.fromkeys([a, b, a]))
        return x + 1, unique[0] is a, isinstance(unique[0], Config), type(unique[0]) is Config

    return f(paddle.to_tensor(1.0), Config(1), Config(2))[1:]


@case
def returned_defaultdict_keeps_old_factory(wrap):
    f = wrap(lambda x, config: (x + 1, collections.defaultdict(lambda: config.gain)))
    return [f(paddle.to_tensor(1.0), Config(gain))[1]["new"] for gain in (1, 2)]


@case
def groupby_compares_outside_keys(wrap):
    f = wrap(lambda x, rows: x * len([1 for _ in itertools.groupby(rows, key=lambda row: row["tags"])]))
    return [f(paddle.to_tensor(1.0), [{"tags": ["a"]}, {"tags": [tag]}]).item() for tag in "ab"]


@case
def compress_and_filterfalse_test_outside_lists(wrap):
    @wrap
    def f(x, groups):
        kept = list(itertools.compress("ab", groups))
        return x + 1, kept, len(list(itertools.filterfalse(None, groups)))

    return [f(paddle.to_tensor(1.0), groups)[1:] for groups in ([[1], []], [[1], [2]])]


class Versioned:
    def __init__(self, name, version):
        self.name, self.version = name, version

    def __hash__(self):
        return hash(self.name)

    def __eq__(self, other):
        return (self.name, self.version) == (other.name, other.version)


@case
def eq_reads_more_than_hash(wrap):
    f = wrap(lambda x, a, b: x * len({a, b}))
    return [f(paddle.to_tensor(1.0), Versioned("a", "1"), Versioned("a", version)).item() for version in "12"]


@case
def numpy_bool_through_or(wrap):
    @wrap
    def f(x):
        values = x.numpy()
        return bool(~(values[0] > 0 or values[1] > 0))

    return f(paddle.to_tensor([1.0, -1.0]))


DEFAULT = (0.9, 0.99)


@case
def identity_of_outside_tuples(wrap):
    f = wrap(lambda x, betas: x if betas is DEFAULT else x * 2)
    return [
        f(paddle.to_tensor(1.0), betas).item()
        for betas in (DEFAULT, tuple(list(DEFAULT)), (0.5, 0.5), DEFAULT)
    ]


class Phase(complex):
    pass


class Money(decimal.Decimal):
    pass


@case
def subclass_of_complex(wrap):
    return wrap(lambda x: x * abs(Phase(3, 4)))(paddle.to_tensor(1.0)).item()


@case
def subclass_of_decimal(wrap):
    return wrap(lambda x: x * float(Money("2.5")))(paddle.to_tensor(1.0)).item()


@case
def repr_of_dict_keys(wrap):
    f = wrap(lambda x, key: (x + 1, str({Key(key.name): 1}), str(key.table)))
    holders = [Config(1), Config(1)]
    for holder, name in zip(holders, "ab"):
        holder.name, holder.table = "n", {Key(name): 1}
    return [f(paddle.to_tensor(1.0), holder)[1:] for holder in holders]


@case
def late_binding_generator_as_argument(wrap):
    @wrap
    def f(x):
        streams = [enumerate(v * k for v in (1.0, 2.0)) for k in (1.0, 10.0)]
        return x * sum(v for stream in streams for _, v in stream)

    return f(paddle.to_tensor(1.0)).item()


REFUSED = {
    subclass_of_decimal: "neither Python code that can be converted nor known to be pure",
    factory_is_counter: "a count from outside the function is advanced",
    dict_view_out_of_branch: "known only when the graph runs",
    format_of_object_with_nested_write: "would call a method or a function of yours",
    written_object_in_data_dependent_list: "`row` is changed by the function",
    groupby_compares_outside_keys: "`groupby` compares a list",
}


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
@pytest.mark.parametrize("run", CASES, ids=lambda run: run.__name__)
def test_it_does_what_it_does_eagerly(run):
    assert_same_as_eager(run, run in REFUSED, REFUSED.get(run))
