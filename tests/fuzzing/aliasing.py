"""Draws programs of views, writes and control flow alone. Every variable is 3 by 3, so any statement fits."""

import random

from .programs import Input, Program

_VIEWS = [
    *["{}"] * 3,
    *["{}.T"] * 2,
    "{}.reshape([9]).reshape([3, 3])",
    "{}[::-1]",
    "{}[None][0]",
    "{}[:, ::-1].reshape([1, 3, 3, 1])[0, :, :, 0]",
    "{}.unfold(0, 3, 1)[0]",
    "{}.detach()",
]
_VALUES = ["{} + {}", "{} - {} * 0.3", "{} * 1.7", "{}.clone()", "{} - {}.sum(0)"]
_KEEPING = ["{} * {}", "{}.tanh()", "{} @ {}"]  # a later write to what these keep spoils the gradient
_WRITES = [
    "{}[0] = 0.5",
    "{}[1] = {}[2] * 0.7",
    "{}.scale_(0.6)",
    "{}.set_value({}.detach() * 0.7)",
    "{}.add_({} * 0.9)",
    "{}.T[2].add_({}[0])",
    "{}.reshape([9])[4] = 2.5",
    "{}.diagonal().scale_(0.8)",
    "{}.diagonal(-1, 1, 0).add_({}[0, :2] * 0.4)",
    "{}.unfold(0, 1, 2).scale_(1.1)",
    "{}[2].add_({}.unfold(1, 2, 1).sum([1, 2]))",
    "with paddle.no_grad(): {}.scale_(1.3)",
]


class _Draft(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.names, self.inputs = ["v0", "v1", "v2"], {}
        self.has_list = self.random() < 0.25

    def new(self, *form, **options):
        self.inputs[name := f"x{len(self.inputs)}"] = Input(*form, **options)
        return name

    def start(self):
        needs_grad, layout = self.random() < 0.7, self.choice(["dense", "dense", "strided"])
        if self.random() < 0.2:
            return self.new((3, 3), "float32", needs_grad=needs_grad, passed=self.choice(_VIEWS))
        name = self.new((3, 3), "float32", layout=layout, needs_grad=needs_grad)
        return f"{name} * 1.1" if needs_grad or self.random() < 0.4 else name

    def filled(self, forms, names=None):
        return self.choice(forms).format(*self.choices(names or self.names, k=2))

    def value(self):
        chance = self.random()
        if chance < 0.2 and self.has_list:
            return self.choice(["kept[-1]", "kept[0]"])
        return self.filled(_VIEWS if chance < 0.6 else _VALUES if chance < 0.88 else _KEEPING)

    def statement(self, depth):
        chance = self.random()
        if chance < 0.25 and depth < 2:
            body = lambda: [
                "    " + line for _ in range(self.randint(1, 3)) for line in self.statement(depth + 1)
            ]
            if chance < 0.08:
                return [f"for _ in range({self.new((), 'int64', 3)}):", *body()]
            return [f"if {self.new((), 'bool')}:", *body(), *(["else:", *body()] if chance < 0.15 else [])]
        if chance < 0.5:
            return [self.filled(_WRITES)]
        if chance < 0.6 and self.has_list:
            return [f"kept.append({self.value()})"]
        return [f"{self.choice(self.names)} = {self.value()}"]


def generate(seed):
    d = _Draft(seed)
    lines = [f"v0 = {d.start()}", f"v1 = {d.start()}", f"v2 = {d.choice(_VIEWS).format('v0')}"]
    if d.has_list:
        lines.append("kept = [v1 * 0.8]")
    lines += [line for _ in range(d.randint(2, 6)) for line in d.statement(0)]
    results = [d.filled(["{}", "{}", *d.choice([_VIEWS, _VALUES])]) for _ in range(d.randint(1, 4))]
    rest = " + kept" if d.has_list and d.random() < 0.5 else ""
    program = Program(
        "\n".join([*lines, f"return [{', '.join(dict.fromkeys(results))}]{rest}"]),
        d.inputs,
        order=d.choice([1, 1, 2]),
        modes=(d.choice(["captured", "captured", "inside", "saved"]),),
        low_thresholds=seed % 4 == 0,
        summed=d.random() < 0.7,
        reused=d.random() < 0.5,
        afterwards="\n".join(d.filled(_WRITES, ["r[0]", "r[-1]"]) for _ in range(d.choice([0, 0, 1, 2]))),
    )
    return _with_stale_view(program, d)


def _with_stale_view(program, d):
    """Sometimes the caller writes the base of an argument before the call, and perhaps passes that base too."""
    passed = [name for name, given in program.inputs.items() if given.passed]
    if not passed or d.random() < 0.4:
        return program
    base, inputs = f"{passed[0]}_base", dict(program.inputs)
    if d.random() < 0.7:
        other = "x1" if passed[0] == "x0" else "x0"
        inputs[other] = inputs[passed[0]]._replace(passed=d.choice(_VIEWS).format(base))
    return program._replace(inputs=inputs, beforehand=f"{base}[0] = 0.5")
