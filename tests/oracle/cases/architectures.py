"""The architectures of `vision.models`: their keys, and their results for the same weights."""

import hashlib

import numpy as np
import paddle
from paddle.vision import models

from oracle import Cases, normal

cases = Cases(grad=0, rtol=1e-3, atol=1e-4)
PATTERN = np.random.default_rng(0).random(10007, "float32") - 0.5  # repeated, since drawing all is slow


def seeded(name, options):
    """In evaluation mode, with weights that are scaled so that the input still shows in the results."""

    def setup():
        paddle.nn.initializer.set_global_initializer(paddle.nn.initializer.Constant())
        try:
            net = getattr(models, name)(**options)
        finally:
            paddle.nn.initializer.set_global_initializer(None)
        net.eval()
        state = net.state_dict()
        for at, (key, tensor) in enumerate(state.items()):
            size, rank = int(np.prod(tensor.shape)), tensor.ndim
            scale = 0.2 if rank == 1 else 4.5 / (size / tensor.shape[rank == 2]) ** 0.5
            offset = key.endswith(("weight", "variance")) and rank == 1
            values = np.roll(PATTERN, 37 * at) * np.float32(scale) + np.float32(offset)
            tensor.set_value(np.resize(values, tuple(tensor.shape)))
            tensor.stop_gradient = True
        keys = hashlib.md5(
            str([(key, list(tensor.shape)) for key, tensor in state.items()]).encode()
        ).hexdigest()

        def run(x):
            results = net(x)
            return [
                (y / y.abs().max(), y.abs().max())
                for y in (results if isinstance(results, tuple) else [results])
            ], keys

        return run

    return setup


FEW, NONE = {"num_classes": 3}, {"num_classes": 0}
CAPTURED = ("mobilenet_v3_small", "shufflenet_v2_x0_25", "squeezenet1_1")
for name, (side, options) in {
    "alexnet": (224, FEW),
    "vgg11": (32, FEW),
    "vgg13": (32, {**NONE, "with_pool": False, "batch_norm": True}),
    "vgg16": (32, {**NONE, "with_pool": False}),
    "vgg19": (32, {**NONE, "with_pool": False}),
    "mobilenet_v1": (33, {**FEW, "scale": 0.3}),
    "mobilenet_v2": (33, {**FEW, "scale": 0.35}),
    "mobilenet_v3_small": (16, {**FEW, "scale": 0.5}),
    "mobilenet_v3_large": (33, {**FEW, "scale": 1.25}),
    "densenet121": (32, {**FEW, "dropout": 0.1, "bn_size": 2}),
    **{f"densenet{depth}": (32, {**FEW, "bn_size": 1}) for depth in (161, 169, 201, 264)},
    "squeezenet1_0": (40, {**FEW, "with_pool": False}),
    "squeezenet1_1": (33, {"num_classes": 8}),
    **{f"shufflenet_v2_{kind}": (16, FEW) for kind in "x0_25 x0_33 x0_5 x1_0 x1_5 x2_0 swish".split()},
    "googlenet": (224, FEW),
    "inception_v3": (107, FEW),
}.items():
    reason = (
        None
        if name in CAPTURED
        else "it is made of the same blocks as the three that are, and slow to compile"
    )
    cases.build(name, seeded(name, options), normal(1, 3, side, side), eager_only=reason)

for name, (make, error, match) in {
    "no_weights": (lambda: models.mobilenet_v1(True, 0.25), AssertionError, "scale=0.25"),
    "unknown_depth": (lambda: models.DenseNet(100), AssertionError, "100"),
    "unknown_scale": (lambda: models.ShuffleNetV2(0.7), NotImplementedError, "0.7"),
    "fixed_version": (lambda: models.squeezenet1_0(version="1.1"), TypeError, "version"),
}.items():
    cases.add(name, make, raises=error, match=match, eager_only="it makes a layer")
