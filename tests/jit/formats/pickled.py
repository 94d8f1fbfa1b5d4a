"""The objects in each release's `files/*.pickles`. `pickle` wrote them, and so named our classes and their fields."""

import pickle

import numpy as np

import oarlock as paddle
from oarlock import nn

X = np.cos(np.arange(24, dtype="float32")).reshape(2, 3, 4)


def doubling_hook(layer, inputs, output):
    return output * 2


def _tensor():
    return paddle.to_tensor(X, stop_gradient=False)


def _parameter():
    return paddle.create_parameter([4], "float32", attr=paddle.ParamAttr(name="scale", learning_rate=0.5))


def _configured():
    attr = paddle.ParamAttr(
        initializer=nn.initializer.Normal(0.0, 0.5),
        regularizer=paddle.regularizer.L2Decay(0.1),
        learning_rate=2.0,
    )
    layer = nn.utils.weight_norm(nn.Linear(4, 2, weight_attr=attr, bias_attr=attr))
    layer.register_forward_post_hook(doubling_hook)
    return layer


def _captured():
    spec = paddle.static.InputSpec([None, 3, 4], "float32", "x")
    layer = paddle.jit.to_static(nn.Sequential(nn.Linear(4, 2), nn.Tanh()), [spec], full_graph=True)
    layer(paddle.to_tensor(X))
    return layer


def _batch_norm():
    layer = nn.BatchNorm1D(3, momentum=0.5)
    layer(paddle.to_tensor(X) + 1)
    return layer


MAKERS = {
    "tensor": _tensor,
    "parameter": _parameter,
    "configured": _configured,
    "captured": _captured,
    "lstm": lambda: nn.LSTM(4, 2, direction="bidirect"),
    "batch_norm": _batch_norm,
}


def behaviour(obj):
    """What it says of itself, and what it gives before and after a step of training, as plain data."""
    x = paddle.to_tensor(X)
    if isinstance(obj, paddle.Tensor):
        (obj * x).sum().backward()
        facts = [type(obj).__name__, obj.stop_gradient, getattr(obj, "optimize_attr", None)]
        return {"facts": facts, "stored": [obj.numpy()], "computed": [obj.grad.numpy()]}

    def output():
        return obj(x)[0] if isinstance(obj, nn.LSTM) else obj(x)

    state = obj.state_dict()
    facts = [repr(obj), obj.training, list(state), [weight.name for weight in state.values()]]
    stored = [weight.numpy() for weight in state.values()]
    before = output()
    (before * before.detach().cos()).sum().backward()
    paddle.optimizer.SGD(0.1, parameters=obj.parameters()).step()
    obj.eval()
    return {"facts": facts, "stored": stored, "computed": [before.numpy(), output().numpy()]}


def record(folder):
    """For each name, the object's pickle and its `behaviour`."""
    paddle.seed(0)
    entries = {}
    for name, make in MAKERS.items():
        obj = make()
        entries[name] = pickle.dumps(obj, 4), behaviour(obj)
    with open(f"{folder}/{paddle.__version__}.pickles", "wb") as stream:
        pickle.dump(entries, stream, 4)
