"""Activations, as functions and as layers."""

import paddle
import paddle.nn.functional as F
from paddle import nn

from oracle import Cases, array, frozen, integers, normal, positive, uniform

cases = Cases()
WIDE = uniform(2, 3, 4, low=-7, high=7)

DEFAULTS = "CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh Identity Flatten LeakyReLU LogSigmoid"
DEFAULTS += " LogSoftmax Mish PReLU ReLU ReLU6 SELU Sigmoid Silu Softmax Softplus Softshrink Softsign Swish"
DEFAULTS += " Tanh Tanhshrink ThresholdedReLU"
cases.layers({name: lambda name=name: getattr(nn, name)() for name in DEFAULTS.split()}, WIDE)
cases.layers(
    {
        "celu_alpha": lambda: nn.CELU(0.5),
        "elu_alpha": lambda: nn.ELU(0.3),
        "gelu_tanh": lambda: nn.GELU(True),
        "glu_first": lambda: nn.GLU(0),
        "hardshrink_wide": lambda: nn.Hardshrink(3.0),
        "hardtanh_bounds": lambda: nn.Hardtanh(-2.0, 5.0),
        "leaky_relu_slope": lambda: nn.LeakyReLU(0.2),
        "log_softmax_middle": lambda: nn.LogSoftmax(1),
        "prelu_channels": lambda: nn.PReLU(3, data_format="NCL"),
        "prelu_channels_last": lambda: nn.PReLU(4, data_format="NLC"),
        "selu_constants": lambda: nn.SELU(1.5, 0.5),
        "softmax_first": lambda: nn.Softmax(0),
        "softplus_beta": lambda: nn.Softplus(2.0, 5.0),
        "softshrink_wide": lambda: nn.Softshrink(2.0),
        "thresholded_value": lambda: nn.ThresholdedReLU(2.0, -1.0),
        "flatten_front": lambda: nn.Flatten(0, 1),
        "linear": lambda: nn.Linear(4, 2),
        "linear_without_bias": lambda: nn.Linear(4, 2, bias_attr=False),
        "sequential": lambda: nn.Sequential(("a", nn.Linear(4, 2)), ("b", nn.Tanh()), ("c", nn.Linear(2, 1))),
    },
    WIDE,
)
cases.layers({"maxout": lambda: nn.Maxout(2), "maxout_last": lambda: nn.Maxout(3, -1)}, normal(1, 4, 2, 6))
cases.layers(
    {
        "cosine_similarity": lambda: nn.CosineSimilarity(),
        "pairwise_distance": lambda: nn.PairwiseDistance(3.0, keepdim=True),
    },
    normal(2, 3),
    normal(2, 3),
)

KINKS = array([-3.0, -1.0, -0.5, 0.0, 0.5, 1.0, 3.0, 6.0])
KINKED = (
    "relu relu6 leaky_relu elu selu hardtanh hardswish hardshrink softshrink thresholded_relu log_sigmoid"
)
cases.table({f"{name}_at_kinks": lambda x, name=name: getattr(F, name)(x) for name in KINKED.split()}, KINKS)
SMOOTH = "elu gelu silu softplus mish log_sigmoid"
FAR = array([-80.0, -30.0, 30.0, 200.0])
cases.table({f"{name}_far": lambda x, name=name: getattr(F, name)(x) for name in SMOOTH.split()}, FAR)

cases.table(
    {
        "hardsigmoid_slope": lambda x: F.hardsigmoid(x, 0.2, 0.4),
        "gelu_by_name": lambda x: F.gelu(x, "tanh") - 2 * F.gelu(x, "none"),
        "gelu_float64": (lambda x: F.gelu(x), normal(5, dtype="float64")),
        "softmax_scalar": (lambda x: F.softmax(x), normal()),
        "relu_in_place": lambda x: F.relu_(x * 2),
        "elu_in_place": lambda x: F.elu_(x * 2),
        "silu_in_place": lambda x: F.silu(x * 2, inplace=True),
        "normalize": lambda x: F.normalize(x),
        "normalize_l1": lambda x: F.normalize(x, 1, -2),
        "normalize_zeros": (lambda x: F.normalize(x, epsilon=0.5), array([[0.0, 0.0], [0.1, 0.2]])),
        "cosine_broadcast": (lambda a, b: F.cosine_similarity(a, b), normal(2, 3), normal(2, 1)),
        "cosine_short": lambda x: F.cosine_similarity(x * 0.01, x * 0.02, 0, eps=0.5),
        "label_smooth": lambda x: F.label_smooth(x, epsilon=0.2),
        "label_smooth_prior": (lambda x, p: F.label_smooth(x, p), positive(2, 3), frozen(positive(1, 3))),
        "linear_vector": (lambda x, w, b: F.linear(x, w, b), normal(3), normal(3, 2), normal(2)),
        "one_hot": (lambda x: F.one_hot(x, 5), integers(2, 3, high=5)),
        "one_hot_inferred": (lambda x: F.one_hot(x), array([2, 0, 3], dtype="int32")),
    },
    normal(2, 3),
)
cases.add("softmax_dtype", lambda x: F.softmax(x, 0, "float64"), normal(2, 3))
cases.add("softmax_empty", lambda x: F.softmax(x), normal(2, 0), grad=0)
cases.add("linear_twice", lambda x, w: paddle.tanh(F.linear(x, w)), normal(2, 3), normal(3, 2), grad=2)

cases.add("softmax_axis", lambda x: F.softmax(x, 2), normal(2, 3), raises=ValueError, match="axis 2")
cases.add("glu_odd", lambda x: F.glu(x), normal(2, 3), raises=ValueError, match="halves")
cases.add("prelu_channels_differ", F.prelu, normal(2, 3), normal(2), raises=AssertionError, match=r"\[2\]")
cases.add("linear_mismatch", F.linear, normal(2, 3), normal(4, 2), raises=ValueError, match="matmul")
cases.add("one_hot_high", lambda x: F.one_hot(x, 2), array([0, 2]), raises=ValueError, match="one is 2")
cases.add("one_hot_negative", lambda x: F.one_hot(x, 2), array([0, -1]), raises=ValueError, match="one is -1")


@cases.case(normal(2, 4))
def other_keywords(x):
    return [
        F.softmax(x, dim=0),
        F.glu(input=x, dim=0),
        F.normalize(x, dim=0, eps=2.0),
        F.pairwise_distance(x, x * x, eps=0.5),
    ]
