"""What a case imports: the namespace `F`, the `case` decorator and some inputs."""

import dataclasses
import types

import numpy as np

import oarlock

POS = [0.5, 1.25, 0.75]
NEG = [-0.5, -1.5, -0.25]
MIX = [1.5, -2.25, 0.25]
BIG = [3.0, 4.5, 2.5]
SMALL = [0.02, 0.05, 0.01]


@dataclasses.dataclass
class Case:
    name: str
    kind: str
    body: types.FunctionType
    max_captures: int | None


def case(kind, max_captures=None):
    return lambda body: Case(f"{kind}.{body.__name__}", kind, body, max_captures)


def data(seed, *shape):
    """Reproducible float32 values in (-1, 1)."""
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype("float32")


def _param(values):
    values = np.asarray(values, "float32")
    initializer = oarlock.nn.initializer.Assign(values)
    return oarlock.create_parameter(list(values.shape), "float32", default_initializer=initializer)


def _linear(n_in, n_out, seed):
    layer = oarlock.nn.Linear(n_in, n_out)
    layer.weight.set_value(data(seed, n_in, n_out))
    layer.bias.set_value(data(seed + 100, n_out))
    return layer


F = types.ModuleType("F")
vars(F).update({name: getattr(module, name) for module in (oarlock, oarlock.nn) for name in module.__all__})
F.PyLayer, F.tensor, F.dataclass = oarlock.autograd.PyLayer, oarlock.to_tensor, dataclasses.dataclass
F.param, F.linear = _param, _linear
F.detach = lambda x: x.detach()
F.derivative = lambda fn, x: F.grad(fn(x), x, create_graph=True)[0]
F.saved = lambda ctx: ctx.saved_tensor()
F.make = lambda array, grad: oarlock.to_tensor(array, stop_gradient=not grad)
F.numpy = lambda x: np.array(x.numpy())
F.needs_grad = lambda x: not x.stop_gradient
F.set_trainable = lambda p, on: setattr(p, "stop_gradient", not on)
F.clear_grad = lambda x: x.clear_gradient(False)
F.sgd = lambda layer, lr: oarlock.optimizer.SGD(lr, parameters=layer.parameters())
F.pre_hook = lambda layer, fn: layer.register_forward_pre_hook(fn)
F.post_hook = lambda layer, fn: layer.register_forward_post_hook(fn)
