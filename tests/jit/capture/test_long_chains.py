"""Generated code can be far longer and deeper than what anyone writes."""

import pytest
from trial import compare

import oarlock as paddle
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
