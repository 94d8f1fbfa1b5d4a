"""Helpers for building and training models."""

import numpy as np
import paddle
from paddle import nn
from paddle.vision import models

from oracle import Cases, normal

cases = Cases(rtol=1e-4, atol=2e-5)


def evaluating(layer):
    layer.eval()
    return layer


cases.layers(
    {
        **{
            f"weight_norm_{dim}": lambda dim=dim: nn.utils.weight_norm(nn.Conv1D(2, 3, 2), dim=dim)
            for dim in (0, -2, -1, None)
        },
        "weight_norm_linear": lambda: nn.utils.weight_norm(nn.Linear(4, 3), dim=1),
        "spectral_linear": lambda: nn.utils.spectral_norm(nn.Linear(4, 3)),
        "spectral_conv": lambda: nn.utils.spectral_norm(nn.Conv1D(2, 3, 2), n_power_iterations=2),
        "spectral_transposed": lambda: nn.utils.spectral_norm(nn.Conv1DTranspose(2, 3, 2)),
        "spectral_eval": lambda: evaluating(nn.utils.spectral_norm(nn.Linear(4, 3))),
    },
    normal(2, 2, 4),
    calls=2,
)
# Paddle's gradient of this layer disagrees with finite differences.
cases.build("spectral_layer", lambda: nn.SpectralNorm([2, 2, 4], 1, 2), normal(2, 2, 4), calls=2, grad=0)


def clipped(clip):
    def setup():
        net = nn.Linear(4, 3)

        def step(x):
            net(x).square().sum().backward()
            result = clip(net.parameters())
            return result, net.weight.grad.clone(), net.bias.grad.clone()

        return step, net

    return setup


for name, clip in {
    "norm": lambda p: nn.utils.clip_grad_norm_(p, 0.5),
    "norm_1": lambda p: nn.utils.clip_grad_norm_(p, 0.5, 1),
    "norm_inf": lambda p: nn.utils.clip_grad_norm_(p[0], 0.5, float("inf")),
    "norm_loose": lambda p: nn.utils.clip_grad_norm_(p, 1e4),
    "value": lambda p: nn.utils.clip_grad_value_(p, 0.5),
}.items():
    cases.build(f"clip_{name}", clipped(clip), normal(2, 4), grad=0)


@cases.setup(normal(9), grad=0)
def vectors():
    net = nn.Linear(2, 3)

    def swap(new):
        old = nn.utils.parameters_to_vector(net.parameters())
        nn.utils.vector_to_parameters(new, net.parameters())
        return old

    return swap, net


def seeded(name, **options):
    """A model in evaluation mode, with frozen weights that are scaled to keep its outputs moderate."""

    def setup():
        net, rng = evaluating(getattr(models, name)(**options)), np.random.default_rng(0)
        for key, tensor in net.state_dict().items():
            values = rng.random(tensor.shape, "float32") - 0.5
            scale = 4 / values[0].size ** 0.5 if values.ndim == 4 else 0.2
            offset = key.endswith(("weight", "variance")) and values.ndim == 1
            tensor.set_value(values * np.float32(scale) + np.float32(offset))
            tensor.stop_gradient = True
        return lambda x: (net(x), " ".join(net.state_dict()))

    return setup


cases.build("lenet", seeded("LeNet"), normal(1, 1, 28, 28))
cases.build("resnet18", seeded("resnet18", num_classes=4), normal(1, 3, 16, 16), rtol=1e-3, atol=1e-3)


def bottleneck():
    shortcut = nn.Sequential(nn.Conv2D(3, 8, 1, 2, bias_attr=False), nn.BatchNorm2D(8))
    return paddle.vision.models.resnet.BottleneckBlock(3, 2, 2, shortcut, groups=2, base_width=96, dilation=2)


cases.build("bottleneck", bottleneck, normal(2, 3, 5, 5), rtol=1e-3, atol=1e-4)


@cases.case(normal(2, 3))
def fp16_guard_in_eager_mode(x):
    with paddle.static.amp.fp16_guard():
        return x @ x.t()
