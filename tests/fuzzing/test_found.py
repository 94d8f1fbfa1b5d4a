"""Programs on which the modes once differed."""

import pytest

from .modes import Difference, check
from .programs import Input, Program

FOUND = {
    "an operand without a rule is a constant in higher orders too": Program(
        "return [F.binary_cross_entropy(F.sigmoid(x0), x0)]",
        {"x0": Input((3,), "float32", needs_grad=True)},
        order=2,
    ),
    "an open size that is not broadcast regroups no sum of the second order": Program(
        "return [x0 @ x1 + x2]",
        {
            "x0": Input((17, 1), "float32", needs_grad=True),
            "x1": Input((1, 17), "float32", needs_grad=True),
            "x2": Input((17, 17), "float32", needs_grad=True),
        },
        order=2,
        resized={17: 17},
    ),
    "a view that is returned after a write joins the tape when it is next used": Program(
        "v1 = x0 * 3\nv2 = v1.reshape([-1]).scale_(0.5)\nreturn [v1, v2]",
        {"x0": Input((5, 17), "float32", needs_grad=True)},
        order=1,
        modes=("captured", "inside", "saved"),
        summed=True,
    ),
    "a tensor in the place of a number is read at each call": Program(
        "v1 = x1 * 1\nv2 = F.thresholded_relu(x0, value=v1)\nv1 += 1\n"
        "return [v2, F.thresholded_relu(x0, value=v1), F.thresholded_relu(x0, value=x1)]",
        {"x0": Input((5,), "float32"), "x1": Input((), "float32")},
    ),
    "a tensor that exists on some paths only is saved with sizes of its own": Program(
        "return [paddle.squeeze(x0)]",
        {"x0": Input((5, 2), "float32", needs_grad=True)},
        1,
        ("saved",),
        {5: 1, 2: 4},
    ),
    "an empty loop follows no operand's layout": Program(
        "v1 = x0.T.reshape([-1, 1, 3])\nreturn [(v1 * paddle.sin(v1[:, 1::3])) @ x1.T]",
        {"x0": Input((3, 5), "float32"), "x1": Input((2, 3), "float32")},
        low_thresholds=True,
    ),
    "a narrowing store of one lane leaves its neighbours alone": Program(
        "return [paddle.concat([(x0 * 9).astype('int8'), (x1 * 9).astype('int8')][::-1], 1), "
        "paddle.concat([(x1 * 9).astype('int32'), (x0 * 9).astype('int32')][::-1])]",
        {"x0": Input((1, 1), "float32"), "x1": Input((1, 1), "float32")},
        modes=("captured",),
    ),
}


@pytest.mark.parametrize("name", FOUND)
def test_a_program_that_once_differed(name):
    counts = check(FOUND[name])
    assert sum(count for what, count in counts.items() if " ran, " in what) == len(FOUND[name].modes)


@pytest.mark.xfail(
    raises=Difference, reason="the view joins the tape again at another moment, which regroups a sum"
)
@pytest.mark.parametrize(
    "mode, body",
    [
        (
            "captured",
            "v1 = (x0 * 3).T\nv2 = x0.T\nif x0.abs().sum() > 0:\n    v1[0] = 1.0\n    v2 = v1 - v1.sum(0)\n"
            "return [v1, v2]",
        ),
    ],
)
def test_the_last_bit_of_a_gradient_through_a_view_of_a_written_tensor(mode, body):
    check(Program(body, {"x0": Input((5, 17), "float32", needs_grad=True)}, 1, (mode,), summed=True))


def test_saving_names_the_open_size_that_it_needs_and_not_the_error_of_its_example():
    inputs = {"x0": Input((5, 3), "float32"), "x1": Input((2, 1), "int64", 5), "x2": Input((2, 3), "float32")}
    program = Program("return [paddle.scatter_nd_add(x0, x1, x2)]", inputs, 0, ("saved",), {1: 1})
    assert check(program) == {"saved skipped: an open size decides the rank": 1}
