"""Generated code can be far longer and deeper than what anyone writes."""

import pytest
from trial import compare

import oarlock as paddle
from bits import assert_same_bits
from oarlock.jit.capture.control.paths import Paths
from wrappers import captured


def test_a_chain_of_190_elifs_is_captured(module_from):
    arms = "".join(f"    elif x < {i}:\n        y = x * {i}\n" for i in range(190))
    source = f"def f(x):\n    if x < -1:\n        y = x\n{arms}    else:\n        y = -x\n    return y\n"
    function = captured(module_from(source).f)
    assert [function(paddle.to_tensor(x)).item() for x in (3.5, 188.5, 500.0)] == [14, 188.5 * 189, -500]


def each(template, count, separator=""):
    return separator.join(template.format(i=i) for i in range(count))


def elifs(count, subject="x"):
    arms = each(f"    elif {subject} < {{i}}:\n        y = x * {{i}}\n", count)
    return f"    if {subject} < -1:\n        y = x\n{arms}    else:\n        y = -x\n    return y\n"


CHAINS = {
    "elif": elifs(40),
    "elif on numbers": elifs(1900, subject="1890"),
    "elif that stops early": elifs(40).replace("x < 30", "True").replace("x < 31", "x.numpy()"),
    "elif that is never taken": elifs(40).replace("x < 9:\n        y = x", "False:\n        y = x.numpy()"),
    "elif in a loop": "    for _ in range(2):\n        if x > 99:\n            continue\n"
    + each("        elif (z := x - {i}) < 0:\n            x = z * z\n            break\n", 20)
    + "        x = x - 30\n    return x\n",
    "returns": each("    if x < {i}:\n        return x * {i}\n", 210) + "    return -x\n",
    "conditional expression": "    return " + each("x * {i} if x < {i} else ", 40) + "-x\n",
    "match": "    match int(x):\n"
    + each("        case {i}:\n            x = x * {i}\n", 40)
    + "    return x\n",
    "and": "    return x * 2 if " + each("x > {i} / 10", 210, " and ") + " else x\n",
    "or": "    return " + each("x * (x < {i})", 40, " or ") + "\n",
    "sum": "    return " + each("x * {i}", 900, " + ") + "\n",
    "methods": "    return x" + ".abs()" * 450 + "\n",
}


@pytest.mark.parametrize("chain", CHAINS)
def test_a_long_chain_is_one_graph(chain, module_from):
    try:
        function = module_from(f"def f(x):\n{CHAINS[chain]}").f
    except (RecursionError, MemoryError):
        pytest.skip("this Python cannot compile it")
    compare(lambda t: t.each(t.jit(function), -2.0, 3.5, 17.5, 38.5, 500.0), "reference", most_captures=1)


def test_what_cannot_be_flattened_runs_eagerly(module_from):
    function = module_from(f"def f(x):\n    return x * 2 if {each('x + {i}', 300, ' < ')} else x\n").f
    with pytest.warns(paddle.jit.CaptureWarning, match="nested more than"):
        assert paddle.jit.to_static(function)(paddle.to_tensor(3.0)).item() == 6


@pytest.mark.parametrize("body", ["x = x.sin()", "x, y, z = y + z, z * 0.5, x.sin()"])
def test_the_traces_of_nested_loops_do_not_multiply(body, module_from, monkeypatch):
    depth, traces, trace = 8, [], Paths._trace
    lines = ["import oarlock as paddle", "def f(x):", "    y = z = paddle.ones([2])"]
    for level in range(1, depth + 1):
        indent, count = "    " * level, f"count{level}"
        lines += [f"{indent}{count} = paddle.zeros([])", f"{indent}while {count} < {1 + level % 2}:"]
        lines += [f"{indent}    {body}", f"{indent}    {count} = {count} + 1"]
    function = module_from("\n".join([*lines, "    return x + y"])).f
    monkeypatch.setattr(Paths, "_trace", lambda *args: traces.append(None) or trace(*args))
    paddle.testing.assert_parity(function, paddle.to_tensor([0.3, 0.5], stop_gradient=False))
    assert depth < len(traces) < 3 * depth**2


@pytest.mark.parametrize(("ops", "is_rolled"), [(2, False), (100, True)])
def test_a_loop_is_rolled_by_the_size_that_it_would_have(ops, is_rolled, module_from):
    function = module_from(
        f"def f(x):\n    for _ in range(100):\n        x = x{'.sin()' * ops}\n    return x"
    ).f
    compiled, x = captured(function), paddle.ones([2])
    assert compiled(x).tolist() == function(x).tolist()
    assert ("loop(" in str(compiled.concrete_program)) is is_rolled


@pytest.mark.parametrize("matrix", [paddle.autograd.jacobian, paddle.autograd.hessian])
def test_a_loss_on_a_whole_matrix_of_derivatives_is_one_native_call(matrix):
    def step(x):
        y = (x.sin() * x.sum()).tanh()
        rows = matrix(y.sum() if matrix is paddle.autograd.hessian else y, x)[:]
        return rows, paddle.grad(rows.square().sum(), x)[0]

    function, x = captured(step), paddle.linspace(-0.1, 0.2, 20)
    x.stop_gradient = False
    assert_same_bits(function(x), step(x))
    assert (function.stats.native_calls, function.stats.host_ops) == (1, 0)


def test_many_tensors_that_are_known_not_to_be_none_are_stacked():
    def filled(x):
        found = [entry * 2 if entry > 0 else None for entry in x]
        for at, entry in enumerate(found):
            if entry is None:
                entry = paddle.zeros([])
            found[at] = entry
        return paddle.stack(found)

    x = paddle.linspace(-1, 1, 14)
    assert captured(filled)(x).tolist() == filled(x).tolist()
