"""Programs on which the modes once differed."""

import pytest

from .modes import check
from .programs import Input, Program


def leaf(*shape):
    return Input(shape, "float32", needs_grad=True)


FOUND = {
    "set_value keeps the old values though a write on the tape follows": Program(
        "v1 = x0 @ x1\nx0.set_value(x0.detach() * 0.7)\nx0[1] = v1[2] * 0.7\nreturn []",
        {"x0": Input((3, 3), "float32", passed="{}"), "x1": leaf(3, 3)},
        order=1,
        modes=("captured",),
    ),
    "using a detached view does not bring the view that it came from up to date": Program(
        """
v2 = x0.detach()
x0[2].add_(x0[:, :2].sum(1) * 1.3)
v2[2].add_(x1[:, 1:].sum(1))
return [v2 + x0]
""",
        {
            "x0": Input((3, 3), "float32", needs_grad=True, passed="{}.T"),
            "x1": Input((3, 3), "float32", passed="x0_base"),
        },
        order=1,
        modes=("captured",),
        beforehand="x0_base[0] = 0.5",
    ),
    "whether a matrix is square is asked before its size is computed": Program(
        "return [(x0 * paddle.sin(x0[:, :1])).lu()[0], x0[:, 1:].lu()[0]]",
        {"x0": Input((5, 5, 17), "float32")},
        modes=("captured", "saved"),
        resized={5: 19, 17: 4},
    ),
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
    "a gradient that its own rule reads is summed apart from the user's uses of it": Program(
        "return [paddle.asin(x0 / 2)]", {"x0": leaf(5, 17)}, 3, ("static",), summed=True
    ),
    "a reshape begins a loop when that of its operand is full": Program(
        "return [F.cosine_similarity(x0, x0)]", {"x0": leaf(17, 3, 2, 3)}, 3, ("captured",)
    ),
    "a view moves on the tape only on the path that writes its base": Program(
        "v1 = (x0 * 3).T\nv2 = x0.T\nif x1:\n    v1[0] = 1.0\n    v2 = v1 - v1.sum(0)\nreturn [v1, v2]",
        {"x0": leaf(5, 17), "x1": Input((), "bool")},
        1,
        ("captured", "inside", "saved"),
        summed=True,
    ),
    "a view moves on the tape only if a turn writes its base": Program(
        "v1 = (x0 - x0.sum()).T\nv2 = v1 - v1.max(-1)\nfor _ in range(x2):\n    v1.scale_(0.5)\n"
        "return [F.relu(v1 @ v1.T) * v2]",
        {"x0": leaf(5, 5), "x2": Input((), "int64", 4)},
        1,
        ("captured", "saved"),
    ),
    "a view that is behind its base moves once, under either of its names": Program(
        "v1 = x0 * 3\nv2 = v1.T\nv3 = x0.T\nif x0.abs().sum() > 0:\n    v1[0] = 1.0\n    v3 = v2\n"
        "return [v1 + 1, v2 - v2.sum(0), v3 - v3.sum(0), v2 + 2]",
        {"x0": leaf(5, 17)},
        1,
        ("captured",),
    ),
    "an argument that is written takes the very place on the tape that the results depend on": Program(
        "x0.reshape([9])[4] = 2.5\nreturn [x0 - x0 @ x0 * 0.3, x0]",
        {"x0": leaf(3, 3)._replace(passed="{}")},
        2,
        ("captured", "saved"),
    ),
    "a given view that is written on and off the tape": Program(
        "v2 = x1.detach()\nv2[0] = 0.5\nx1.scale_(0.6)\nreturn []",
        {"x1": leaf(3, 3)._replace(passed="{}[None][0]")},
        1,
        ("captured",),
    ),
    "a shape whose length depends on the path": Program(
        "return [paddle.uniform(paddle.squeeze(x0).shape)]", {"x0": leaf(1, 3, 2)}, 0, ("captured",), {3: 1}
    ),
    "an unused product of sizes that only a run can tell still raises": Program(
        "v1 = x0[x0 > 0] @ x1.T\nreturn []", {"x0": leaf(5), "x1": leaf(2, 9)}, 0, ("captured",)
    ),
    "a write of an open size into a fixed size of 1": Program(
        "v1 = paddle.zeros([1, 3])\nv1.add_(x0)\nreturn [v1]", {"x0": leaf(1, 3)}, 1, resized={1: 4}
    ),
    "an unused reshape that does not fit still raises": Program(
        "v1 = x0.T.reshape([15])\nreturn []", {"x0": leaf(3, 5)}, resized={5: 19}
    ),
    "an empty operand with an open size is not packed": Program(
        "return [x0 @ x1.T]", {"x0": leaf(1280, 17), "x1": Input((0, 17), "float32")}, 1, ("saved",), {17: 1}
    ),
} | {
    f"an open size that is not broadcast regroups no sum in {text}": Program(
        f"return [{text}]", {"x0": leaf(*shape), "x1": leaf(*shape)}, order, ("captured",), {17: 17}
    )
    for text, shape, order in [
        ("(x0 * x0) / x1", (17, 5), 3),
        ("(x0 * x0).expand_as(x1) / x0", (17, 5), 3),
        ("x0 @ x1 * x0", (17, 5, 5), 2),
        ("paddle.linalg.solve(x0, x1) * x0", (17, 5, 5), 2),
        ("F.cosine_similarity(x0, x1) * x0[:, 0]", (17, 5), 1),
    ]
}


@pytest.mark.parametrize("name", FOUND)
def test_a_program_that_once_differed(name):
    counts = check(FOUND[name])
    assert sum(count for what, count in counts.items() if " ran, " in what) == len(FOUND[name].modes)


def test_saving_names_the_open_size_that_it_needs_and_not_the_error_of_its_example():
    inputs = {"x0": Input((5, 3), "float32"), "x1": Input((2, 1), "int64", 5), "x2": Input((2, 3), "float32")}
    program = Program("return [paddle.scatter_nd_add(x0, x1, x2)]", inputs, 0, ("saved",), {1: 1})
    assert check(program) == {"saved skipped: an open size decides the rank": 1}


@pytest.mark.parametrize(
    "start, shape, resized",
    [
        ("v1 = (x0 * 2).T if x1 > 1 else x0 * 3\nv2 = v1.reshape([-1])", (5, 5), {}),
        ("v1 = x0 * 1\nfor _ in range(x1):\n    v1 = v1 * v1\nv2 = v1.T.reshape([-1])", (1, 3), {1: 4}),
    ],
)
def test_a_write_is_refused_if_only_a_run_can_tell_whether_a_reshape_is_a_view(start, shape, resized):
    inputs = {"x0": Input(shape, "float32"), "x1": Input((), "int64", 4)}
    counts = check(Program(f"{start}\nv1.zero_()\nreturn [v2]", inputs, 0, ("captured",), resized))
    assert counts == {"captured skipped: a write whose aliases only a run can tell": 1}
