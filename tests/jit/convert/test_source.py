"""The code that is captured, or run in a fallback, is the code that would run."""

import gc
import importlib
import linecache
import subprocess
import sys
import weakref
from pathlib import Path

import pytest

import oarlock as paddle
from oarlock.jit import CaptureError, to_static

may_run_eagerly = pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")

BEFORE_THE_EDIT = """
def f(x, y):
    if x.sum() > 100:
        x = x * 2
        x = x - y
    return x
"""
AFTER_THE_EDIT = BEFORE_THE_EDIT.replace("        x = x - y", "    x = x - y")


@may_run_eagerly
def test_a_reloaded_function_is_captured_from_its_new_source(module_from):
    module, x, y = module_from(BEFORE_THE_EDIT), paddle.to_tensor(5.0), paddle.to_tensor(1.0)
    assert paddle.jit.to_static(module.f)(x, y).item() == 5
    Path(module.__file__).write_text(AFTER_THE_EDIT)
    importlib.reload(module)
    assert paddle.jit.to_static(module.f)(x, y).item() == module.f(x, y).item() == 4


@may_run_eagerly
def test_editing_the_file_does_not_change_a_function_that_is_already_loaded(module_from):
    module, x, y = module_from(BEFORE_THE_EDIT), paddle.to_tensor(5.0), paddle.to_tensor(1.0)
    Path(module.__file__).write_text(AFTER_THE_EDIT)
    assert paddle.jit.to_static(module.f)(x, y).item() == module.f(x, y).item() == 5


EDITS = {
    "parameters": ("def f(x, y):\n    return x - y\n", "x, y", "y, x"),
    "keywords": ("def f(x, y):\n    return dict(a=x, b=y)['a']\n", "a=x, b=y", "b=x, a=y"),
    "star": ("def f(x, *y):\n    return x * len([*y] * 2)\n", "*y)", "y)"),
    "lambdas": ("f, g = lambda x, y: x - y, lambda x, y: x + y\n", "- y, lambda x, y: x +", "+ y, lambda x, y: x -"),
    "loop": ("def f(x, y):\n  for _ in 'ab':\n    x = x * 2\n    x = x - y\n  return x\n", "  x = x -", "x = x -"),
}  # fmt: skip


@may_run_eagerly
@pytest.mark.parametrize("reloads", [False, True], ids=["edited", "reloaded"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_keeps_the_instructions_is_noticed(edit, reloads, module_from):
    text, old, new = EDITS[edit]
    module, x, y = module_from(text), paddle.to_tensor([5.0]), paddle.to_tensor([1.0, 2.0])
    if reloads:
        to_static(module.f)(x, y)
    Path(module.__file__).write_text(text.replace(old, new) + "\n")
    function = to_static((importlib.reload(module) if reloads else module).f, full_graph=reloads)
    assert function(x, y).tolist() == module.f(x, y).tolist()


def test_a_nested_function_is_converted_from_the_text_of_the_one_around_it(module_from):
    text = "def f(x, calls):\n    def g():\n        return x * 2\n    return g() if calls else x\n"
    module, x = module_from(text), paddle.to_tensor(1.0)
    function = to_static(module.f, full_graph=True)
    function(x, False)
    Path(module.__file__).write_text(text.replace("* 2", "* 30"))
    linecache.checkcache()
    assert function(x, True).item() == 2


LAMBDAS = """
import oarlock as paddle

first, second = lambda: 1, lambda k=lambda: 2: k() + 1

def f(x):
    a, b, c = lambda: 4, lambda: 5, lambda: lambda: x
    return first(), second(), a(), b(), c()()

assert paddle.jit.to_static(f, full_graph=True, backend="reference")(6) == (1, 3, 4, 5, 6)
"""


@pytest.mark.parametrize("options", [[], ["-X", "no_debug_ranges"]], ids=["columns", "no columns"])
def test_lambdas_on_one_line_are_told_apart(options, tmp_path):
    (path := tmp_path / "script.py").write_text(LAMBDAS)
    subprocess.run([sys.executable, "-B", *options, path], check=True)


def test_an_edited_test_is_not_trusted(tmp_path, monkeypatch):
    path = tmp_path / "test_that_is_edited.py"
    path.write_text("def f(x):\n    assert x.ndim == 0\n    return x * 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    function = importlib.import_module(path.stem).f
    del sys.modules[path.stem]
    path.write_text(path.read_text().replace("* 2", "* 3"))
    with pytest.raises(CaptureError, match="has changed"):
        to_static(function, full_graph=True)(paddle.to_tensor(1.0))


def scaled(x, gain):
    return x * gain


@may_run_eagerly
def test_arguments_can_be_forwarded_with_locals():
    def forward(x, gain):
        return scaled(**locals())

    assert paddle.jit.to_static(forward)(paddle.to_tensor(2.0), 3).item() == 6


@may_run_eagerly
def test_a_function_sees_only_its_own_names():
    def names(x):
        return sorted(locals()), sorted(vars()), dir()

    assert paddle.jit.to_static(names)(paddle.to_tensor(2.0)) == (["x"], ["x"], ["x"])


@may_run_eagerly
def test_a_callee_that_reads_its_callers_frame_finds_no_other_names():
    def names(x):
        return list(sys._getframe().f_locals)

    assert to_static(names)(paddle.to_tensor(2.0)) == ["x"]


@may_run_eagerly
def test_a_function_that_has_fallen_back_can_be_collected():
    function = to_static(lambda x: scaled(x, x.numpy().size))
    function(paddle.ones([2]))
    cache = weakref.ref(function._cache)
    del function
    gc.collect()
    assert cache() is None
