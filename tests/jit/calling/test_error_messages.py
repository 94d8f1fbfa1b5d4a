"""An error's message shows the real sizes, and its text never decides whether the function runs again."""

import pytest

import oarlock as paddle
from oarlock.static import InputSpec

OPEN = [InputSpec([None, None], "float32")]


def raises_at_once(x):
    if x.sum() > 0:
        raise ValueError("sensor s1 failed")
    return x


def raises_after_work(x):
    y = x
    while y.sum() < 100:
        y = y * 2
        if y.sum() > 10:
            raise KeyError("s1", 2)
    return y


def asserts(x):
    assert x.sum() < 0, "s12 and s3 differ"
    return x


def raises_after_a_check_on_sizes(x):
    halves = paddle.split(x, 2)
    if x.sum() > 0:
        raise ValueError("sensor s1 failed")
    return halves


def message_of(function, *args):
    with pytest.raises(Exception) as caught:
        function(*args)
    return caught.type, str(caught.value)


@pytest.mark.parametrize("backend", [None, "reference"])
@pytest.mark.parametrize(
    "function", [raises_at_once, raises_after_work, asserts, raises_after_a_check_on_sizes]
)
def test_a_message_that_only_looks_symbolic_does_not_run_the_function_again(function, backend):
    captured = paddle.jit.to_static(function, input_spec=OPEN, backend=backend, full_graph=True)
    kind, message = message_of(captured, paddle.ones([2, 3]))
    assert kind is message_of(function, paddle.ones([2, 3]))[0]
    assert "s1" in message
    assert captured.stats.eager_calls == 0


def fails_on_one_path(x):
    if x.sum() > 0:
        return paddle.matmul(x, paddle.ones([]))
    return x


WITH_SIZES = {
    "a function's own check": lambda x: paddle.split(x, 2),
    "an op's shape rule": lambda x: paddle.matmul(x, x),
    "a write": lambda x: paddle.assign(x.T, x.clone()),
    "a test in Python": lambda x: paddle.nn.functional.group_norm(x[None], 2),
    "every path": lambda x: paddle.matmul(x, paddle.ones([])),
    "one path": fails_on_one_path,
}


@pytest.mark.parametrize("backend", [None, "reference"])
@pytest.mark.parametrize("case", WITH_SIZES)
def test_a_message_about_open_sizes_shows_the_numbers(case, backend):
    function, x = WITH_SIZES[case], paddle.ones([5, 7])
    captured = paddle.jit.to_static(function, input_spec=OPEN, backend=backend, full_graph=True)
    expected = message_of(function, x)
    assert "5" in expected[1]
    assert message_of(captured, x) == expected


def test_a_message_from_a_path_that_calls_python_shows_the_numbers(capsys):
    calls = []

    def function(x):
        calls.append(x)
        if x.sum() > 0:
            print("failing")
            return paddle.matmul(x, paddle.ones([]))
        return x

    captured, x = paddle.jit.to_static(function, input_spec=OPEN, full_graph=True), paddle.ones([5, 7])
    assert message_of(captured, x) == message_of(function, x)
    assert (capsys.readouterr().out, len(calls)) == ("failing\n" * 2, 2)


def test_an_unused_reshape_of_a_strided_tensor_raises():
    def function(x):
        x.reshape([])

    captured = paddle.jit.to_static(function, input_spec=OPEN, full_graph=True)
    assert message_of(captured, paddle.ones([5, 7]).T)[0] is ValueError
