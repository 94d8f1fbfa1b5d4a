"""Random programs that make, alias, hold and change objects. Eager and captured calls must leave the same objects.

python -m fuzzing.identities FIRST END
"""

import itertools
import linecache
import random
import sys
import types
import warnings
from collections import Counter

import oarlock as paddle

PROLOGUE = """\
class Node:
    def __init__(self, value):
        self.value = value

def make(x):
    return {new}

@paddle.jit.not_to_static
def outside(value=None):
    return value

def program(x, p, q, n, box):
    a, b, c, total = make(x), make(x), {third}, x * 0
    kept, table, node, pair = [make(x)], dict(k=make(x)), Node(make(x)), (make(x), 1)
"""
# How to make an object of each kind, to change it, and to read a number of it.
KINDS = [
    ("[{}]", "{0}[0] = {0}[0] + 1", "{}[0]"),
    ("[{}]", "{0}.append({0}[-1] + 1)", "{}[-1]"),
    ("dict(v={})", "{0}['v'] += 1", "{}['v']"),
    ("Node({})", "{0}.value += 1", "{}.value"),
    ("([{}], 2)", "{0}[0][0] += 1", "{}[0][0]"),
    ("dict(v=[{}])", "{0}['v'][0] += 1", "{}['v'][0]"),
    ("x * {}", "{0}.add_(x)", "{}"),
    ("[x * {}]", "{0}[0].add_(x)", "{}[0]"),
    ("Node([{}])", "{0}.value[0] += 1", "{}.value[0]"),
    ("(x * {}, 2)", "{0}[0].add_(x)", "{}[0]"),
    ("{{{}}}", "{0}.add(len({0}) + 10)", "len({})"),
]
OWN = ["a", "a", "b", "b", "c", "table['k']", "node.value", "kept[-1]", "kept[0]"]
SHARED = ["box.item", "box.items[-1]", "box.table['k']"]
STATEMENTS = [
    *["{place} = {value}"] * 6, *["{change}"] * 3, *["kept.append({value})"] * 3, "total = total + {read}",
    "pair = ({value}, 1)", "a, b = b, a", "node = Node({value})", "node.other = kept", "node.other = table",
    "table = dict(k={value})", "table = dict(k={value}, other=table)", "table['all'] = [{value}, {value}]",
    "kept = [{value}]", "kept = [{value}, {value}]", "kept = kept + [{value}]", "kept.extend([{value}] * 2)",
    "kept = kept[:]", "kept = kept[::-1]", "kept.append({value}); {place} = kept.pop()",
]  # fmt: skip
SHARING = ["box.items.append({value})", "box.items.append({value})", "box.items = kept", "box.table = table"]
BREAKING = ["outside()", "outside()", "{place} = outside({value})"]
RESULTS = ["a", "b", "c", "kept", "kept", "table", "node", "pair"]
TESTS = ["p", "q", "not p", "n > 1"]


class _Draft(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.make, self.change, self.read = self.choice(KINDS)
        shares, breaks = self.random() < 0.5, self.random() < 0.35
        self.places = ["a", *self.sample(OWN + SHARED * shares, 4)]
        self.forms = STATEMENTS + SHARING * shares + BREAKING * breaks

    def held(self):
        return self.choice([*self.places * 3, "pair[0]"])

    def value(self):
        chance = self.random()
        if chance < 0.1:
            return f"({self.value()} if {self.choice(TESTS)} else {self.value()})"
        return self.make.format(self.randint(2, 9)) if chance < 0.45 else self.held()

    def __getitem__(self, field):
        """Fills a field of a statement."""
        if field in ("change", "read"):
            return getattr(self, field).format(self.held())
        return self.choice(self.places) if field == "place" else getattr(self, field)()

    def results(self):
        return ", ".join(["total", *self.sample(RESULTS, self.randint(1, 3))])

    def block(self, depth, in_loop=False):
        lines = []
        for _ in range(self.randint(1, 3) if depth else self.randint(2, 5)):
            chance = self.random()
            if chance > (0.45, 0.2, 0)[depth]:
                lines.append(self.choice(self.forms).format_map(self))
            elif self.random() < 0.35:
                head = self.choice(["for _ in range(n):"] * 4 + ["for c in kept[:]:"])
                lines += [head, *self.block(depth + 1, True)]
            else:
                lines += [f"if {self.choice(TESTS)}:", *self.block(depth + 1, in_loop)]
                if self.random() < 0.15:
                    lines.append(
                        "    " + self.choice([f"return {self.results()}", *["break", "continue"] * in_loop])
                    )
                if self.random() < 0.4:
                    lines += ["else:", *self.block(depth + 1, in_loop)]
        return ["    " + line for line in lines]


def generate(seed):
    d = _Draft(seed)
    start = PROLOGUE.format(new=d.make.format(1), third=d.choice(["make(x)", "box.item"]))
    lines = [*d.block(0), *["    {change}".format_map(d)] * d.randint(0, 1), f"    return {d.results()}"]
    return start + "\n".join(lines) + "\n"


def described(value, seen):
    """Equal for equal objects that share the same parts."""
    if isinstance(value, tuple):
        return tuple(described(item, seen) for item in value)
    if isinstance(value, int):
        return value
    if id(value) in seen:
        return f"#{seen[id(value)]}"
    seen[id(value)] = len(seen)
    if isinstance(value, paddle.Tensor):
        return "tensor", value.tolist()
    if isinstance(value, list | set):
        return [described(item, seen) for item in (value if type(value) is list else sorted(value))]
    items = value if isinstance(value, dict) else vars(value)
    return {key: described(item, seen) for key, item in items.items()}


def observed(source, seed, wrap):
    """After each call, the results so far and the outside objects."""
    name, names = f"<identities {seed}>", {"paddle": paddle, "__name__": "identities_program"}
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), names)
    program = wrap(names["program"])
    make, x = names["make"], paddle.ones([1])
    box = types.SimpleNamespace(item=make(x), items=[make(x)], table={"k": make(x)})
    results, seen = [], []
    for p, q, n in random.Random(seed).sample(
        [*itertools.product([False, True], [False, True], [0, 1, 3])], 4
    ):
        results.append(program(x, *map(paddle.to_tensor, (p, q, n)), box))
        seen.append(((p, q, n), described((results, box), {})))
    return seen


def check(seed):
    """Whether the program is captured without a graph break."""
    source = generate(seed)
    expected = observed(source, seed, lambda program: program)
    with warnings.catch_warnings(record=True) as breaks:
        warnings.simplefilter("always")
        got = observed(source, seed, lambda program: paddle.jit.to_static(program, backend="reference"))
    for one, other in zip(expected, got):
        assert one == other, f"\n{source}\neager    {one}\ncaptured {other}"
    return not breaks


if __name__ == "__main__":
    counts = Counter()
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            counts["whole" if check(seed) else "with breaks"] += 1
        except Exception as error:
            counts["failures"] += 1
            print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
    print(dict(counts))
    sys.exit(bool(counts["failures"]))
