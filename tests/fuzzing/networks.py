"""Small random networks, whose layouts, fused loops and tiles the programs over single functions seldom reach.

    cd tests && python -m fuzzing.networks FIRST END

Each runs under guard pages, and is compared with eager mode as any other program is.
"""

import random
import sys
from collections import Counter

from .programs import Input, Program
from .running import Worker, side_of

_OPEN_SIZES = {11: 14, 13: 9, 2: 3}  # no channels or filters have these


class _Network:
    def __init__(self, seed):
        self.random, self.inputs, self.lines = random.Random(seed), {}, []
        self.dtype = self.random.choice(["float32", "float32", "float64", "bfloat16"])

    def given(self, *shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = Input(shape, self.dtype, needs_grad=self.random.random() < 0.7)
        return name

    def images(self):
        pick = self.random.choice
        channels = pick([1, 3, 8, 17])
        self.lines.append(f"h = {self.given(pick([1, 2]), channels, 11, pick([13, 16]))}")
        for _ in range(pick([2, 3, 4])):
            groups = pick([1, 1, channels, channels, *[4] * (channels % 4 == 0)])
            outputs = pick([4, 8, 17, 20, 32]) if groups == 1 else groups * pick([1, 1, 1, 3])
            taps, dilation = pick([1, 3, 3, 5]), pick([1, 1, 2])
            weight, bias = (
                self.given(outputs, channels // groups, taps, taps),
                pick(["None", self.given(outputs)]),
            )
            geometry = f"{pick([1, 1, 2])}, {taps // 2 * dilation}, {dilation}, {groups}"
            self.lines.append(f"h = F.conv2d(h, {weight}, {bias}, {geometry})")
            step, times = pick(
                [
                    ("F.relu(h) * 0.5", 1),
                    ("h + h.tanh()", 1),
                    ("h - h.mean([2, 3], keepdim=True)", 1),
                    ("h / (1 + h.abs().sum([1, 2, 3], keepdim=True))", 1),
                    (f"F.group_norm(h, {pick([1, outputs])})", 1),
                    ("F.max_pool2d(h, 3, 1, 1)", 1),
                    (f"F.interpolate(h, scale_factor=2, mode={pick(['nearest', 'bilinear'])!r})", 1),
                    ("paddle.concat([h * 0.5, F.avg_pool2d(h, 3, 1, 1)], 1)", 2),
                    ("paddle.concat([h, h.sin()], 2)", 1),
                ]
            )
            self.lines.append(f"h = {step}")
            channels = outputs * times

    def rows(self):
        pick = self.random.choice
        batch, length, width = pick([1, 2, 3]), pick([11, 24, 40, 70]), pick([4, 16, 20])
        self.lines.append(f"h = {self.given(batch, length, 4, width)}")
        for _ in range(pick([1, 2, 3])):
            weight = self.given(width, width)
            step = pick(
                [
                    "F.scaled_dot_product_attention(h, h * 0.5, h.tanh(), is_causal=True)",
                    f"F.linear(h, {weight}, {self.given(width)}).tanh()",
                    f"h + (h @ {weight}).square().sum({pick([0, 1, 2, 3])}, keepdim=True) * 0.01",
                    f"F.softmax(h @ {weight}.T)",
                    f"h.index_select(paddle.arange(h.shape[1]) * 7 % h.shape[1], 1) @ {weight}",
                    "h * h.index_select(paddle.arange(h.shape[3]) // 2, 3)",
                    "(h.unsqueeze(-1) @ h.unsqueeze(-2)).mean(-1)",
                ]
            )
            self.lines.append(f"h = {step}")


def network(seed):
    made = _Network(seed)
    pick = made.random.choice
    pick([made.images, made.rows])()
    made.lines.append(pick(["return [h]", "return [(h * h).sum()]"]))
    mode, resized = pick(["captured", "inside"]), pick([{}, {}, _OPEN_SIZES])
    return Program(
        "\n".join(made.lines), made.inputs, pick([0, 1]), (mode,), resized, pick([True, True, False])
    )


if __name__ == "__main__":
    worker, counts = Worker(guarded=True), Counter()
    for seed in range(*map(int, sys.argv[1:])):
        if type(answer := worker.ask(network(seed), side_of(seed))) is tuple:
            print(f"seed {seed}:", *answer, network(seed), flush=True)
        counts.update(["failures"] if type(answer) is tuple else answer)
    worker.stop()
    print(*(f"{count:7} {what}" for what, count in sorted(counts.items())), sep="\n")
    sys.exit(bool(counts["failures"]))
