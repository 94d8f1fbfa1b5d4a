"""A seeded slice of the random Python programs, and those that once showed a difference."""

import pytest
import random_programs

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
}


# 374: an error that is raised at one of two places, only one of which has a line.
@pytest.mark.parametrize("seed", [*range(40), 374])
def test_a_random_program_does_what_it_does_eagerly(seed):
    random_programs.check(seed)


@pytest.mark.parametrize("seed", FOUND)
def test_a_program_that_once_differed(seed):
    random_programs.check(seed, random_programs.PROLOGUE + FOUND[seed])
