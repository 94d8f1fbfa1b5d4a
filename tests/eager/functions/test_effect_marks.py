"""Each public function that changes a tensor says so with `has_effects`. Capture tells from nothing else."""

import importlib
import json
import types
from pathlib import Path

import pytest

import oarlock
from oarlock import Tensor
from oarlock.jit.capture.core.purity import is_traced, only_returns

PUBLIC = json.loads((Path(__file__).parents[2] / "names" / "public.json").read_text())
CLASSES = {"oarlock.Tensor", "oarlock.nn.Layer"}


def public_in_place_forms():
    modules = [importlib.import_module(name) for name in PUBLIC if name not in CLASSES]
    for owner in [Tensor, *modules]:
        for name in dir(owner):
            if name.endswith("_") and not name.startswith("_"):
                function = getattr(owner, name)
                if type(function) is types.FunctionType and is_traced(function):
                    yield f"{owner.__name__}.{name}", function


def test_every_in_place_form_is_marked():
    forms = dict(public_in_place_forms())
    assert {"Tensor.reshape_", "oarlock.tanh_", "oarlock.nn.functional.relu_"} <= forms.keys()
    assert [name for name, function in forms.items() if only_returns(function)] == []


@pytest.mark.parametrize(
    "function",
    [
        oarlock.assign,
        oarlock.increment,
        oarlock.grad,
        oarlock.autograd.backward,
        Tensor.__setitem__,
        Tensor.set_value,
        Tensor.numpy,
        Tensor.backward,
        Tensor.clear_grad,
        Tensor.clear_gradient,
        Tensor.register_hook,
        Tensor.retain_grads,
        Tensor.data.fset,
        Tensor.grad.fset,
        Tensor.requires_grad.fset,
        Tensor.stop_gradient.fset,
    ],
    ids=lambda function: function.__qualname__,
)
def test_so_is_each_other_function_that_changes_a_tensor(function):
    assert not only_returns(function)


@pytest.mark.parametrize("function", [oarlock.tanh, oarlock.reshape, oarlock.scatter, Tensor.add])
def test_the_function_behind_an_in_place_form_is_not(function):
    assert only_returns(function)
