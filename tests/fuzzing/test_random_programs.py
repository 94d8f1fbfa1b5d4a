"""A seeded slice of the random Python programs, and those that once showed a difference."""

import pytest

from fuzzing import random_programs

# seed: body. The seed chooses the inputs and the order of the gradients.
FOUND = {
    # A replay for a higher order needed an input that the function itself had overwritten.
    2: """\
    if (a * box.buffer).sum() > -1.0:
        a = a * box.buffer.clone()
    box.buffer.add_(y.detach())
    return a * b, c, k
""",
    # A stretch handed on the placeholder of a path not taken, for which its replay has no edge.
    133: """\
    for i0 in range(2):
        if a.sum() > 1.0:
            return paddle.sin(a) * a, b, k
        c = slope(b * c * paddle.sin(x), x)
        for i1 in range(n):
            b = x * box.buffer.clone()
        a, b = b, box.total * x
    return c + a * b, c, k
""",
    # An error is raised at one of two places, only one of which has a line.
    374: """\
    a = c * box.weight[k % 3]
    try:
        if (c[0] < 0.4 or len(kept) > 2):
            if (m % 2 == 0 or n > m):
                c = paddle.stack(kept).sum(0)
            else:
                kept.append(box.total + c)
            if (b.sum() > 0.0 and box.flag):
                raise ValueError('stop')
        for i0 in range(2):
            c = b * b[m % 3]
            rate = float(c.sum())
            c = kept[-1] * 1; c[:2].add_(a[1:]); c = c * 1
    except ValueError:
        maybe = a * SCALE
    return kept[-1].detach() * x + a * b, c, k
""",
    # A replay whose own pass refines one of its stretches left those nodes out of the tape's order.
    146: """\
    a = a * 1
    b = a * a
    return b, slope(a, a), k
""",
    # The pass inside a replay came before the optimiser's write.
    191: """\
    descend(x * box.weight, False)
    box.optimizer.step()
    for i0 in range(n):
        a = box.weight
    return x * a, b, k
""",
    # A pass frees only the nodes on the path taken.
    921: """\
    for i0 in range(n):
        b = c
    descend(box.weight if c.sum() > 0.0 else c, False)
    return b - y, b, k
""",
    # A hook ran on a result that does not lead to the input of grad().
    5751: """\
    b = y * 2 if n > 0 else x * 2
    hook(b, watcher(4))
    return slope(b * paddle.sin(x), x), c, k
""",
    # A replay forgot what an earlier pass had freed.
    5741: """\
    if c.sum() > 0.0:
        return box.weight * box.gain, y, k
    descend(a - c, False)
    return y if k == 0 else c, c, k
""",
    # The pass inside a replay ran a hook that had come after it.
    6236: """\
    c = paddle.stack(kept).sum(0)
    descend(c * y, False)
    box.optimizer.step()
    hook(y, watcher(0))
    return c, b, k
""",
    # A higher order through a stretch with control flow that a pass had freed.
    6538: """\
    for i0 in range(3):
        b = slope(y * paddle.sin(x), x)
        box.optimizer.step()
    descend(paddle.sin(b) * box.weight, False)
    return b, a, k
""",
    # A variable that only a hook still holds was not joined where the function's ways of ending meet.
    11444: """\
    box.calls += 1
    if n > 1:
        c = y * 2
    hook(b, lambda g: c.detach())
    if n > 2:
        c = y * 3
        raise ValueError('stop')
    c = y * 4
    return y, c, k
""",
    # A replay forgot what a pass inside had freed.
    2641: """\
    descend(c * SCALE, False)
    hook(c, lambda g: g)
    return a, c, k
""",
    # A pass that may have reached a result, but did not, dropped the values that it needed.
    314246: """\
    b = x * SCALE
    i0 = 0
    while i0 < 3 and (a[0] < -0.5 or n > m):
        i0 += 1
        if n > m:
            b = x * k
        c = b * box.weight
        descend((c if c.sum() > 0.0 else box.weight), False)
    box.optimizer.clear_grad()
    return y.detach() * a + a * b, c, k
""",
    # A higher order needed a factor that the first did not, since the other factor was a leaf made inside.
    321983: """\
    c = box.weight if maybe is None else maybe * x
    b = slope(c, c)
    a = c - y * box.gain
    return b * a.sum() + a * b, b, k
""",
}
REFUSED = {3}  # the optimiser writes a weight that is in a list whose length depends on the data


@pytest.mark.parametrize("seed", sorted(set(range(60)) - REFUSED))
def test_a_random_program_does_what_it_does_eagerly(seed):
    random_programs.check(seed)


@pytest.mark.parametrize("seed", FOUND)
def test_a_program_that_once_differed(seed):
    random_programs.check(seed, random_programs.PROLOGUE + FOUND[seed])


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
def test_random_programs_that_call_out_of_the_graph():
    stats = [
        random_programs.check(seed, calls_out=True) for seed in [*range(100, 130), 330979]
    ]  # the last once freed too much
    assert sum(bool(each.graph_breaks and each.native_calls) for each in stats) > 20
