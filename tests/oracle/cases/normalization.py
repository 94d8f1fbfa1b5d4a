"""Normalisation, as functions and as layers."""

import paddle
import paddle.nn.functional as F
from paddle import nn

from oracle import Cases, frozen, integers, normal, positive

cases = Cases(rtol=1e-4, atol=2e-5)


def evaluating(make):
    def build():
        layer = make()
        layer.eval()
        return layer

    return build


def in_double(make):
    def build():
        paddle.set_default_dtype("float64")
        try:
            return make()
        finally:
            paddle.set_default_dtype("float32")

    return build


cases.layers(
    {
        "batch": lambda: nn.BatchNorm2D(4),
        "batch_last": lambda: nn.BatchNorm2D(2, 0.6, 0.1, data_format="NHWC"),
        "batch_eval": evaluating(lambda: nn.BatchNorm2D(4)),
        "batch_eval_last": evaluating(lambda: nn.BatchNorm2D(2, data_format="NHWC")),
        "batch_global": lambda: nn.BatchNorm2D(4, use_global_stats=True),
        "batch_plain": lambda: nn.BatchNorm2D(4, weight_attr=False, bias_attr=False),
        "old": lambda: nn.BatchNorm(4, act="relu"),
        "old_hard_swish": lambda: nn.BatchNorm(2, act="hard_swish", data_layout="NHWC"),
        "old_eval": evaluating(lambda: nn.BatchNorm(4)),
        "old_global": lambda: nn.BatchNorm(4, use_global_stats=True, trainable_statistics=True),
        "layer": lambda: nn.LayerNorm(2),
        "layer_many": lambda: nn.LayerNorm([4, 3, 2], eps=1e-3),
        "layer_plain": lambda: nn.LayerNorm([3, 2], elementwise_affine=False),
        "layer_no_bias": lambda: nn.LayerNorm([3, 2], bias=False),
        "group": lambda: nn.GroupNorm(2, 4),
        "instance": lambda: nn.InstanceNorm2D(4, 0.01),
        "instance_eval": evaluating(lambda: nn.InstanceNorm2D(4, weight_attr=False, bias_attr=False)),
        "response_odd": lambda: nn.LocalResponseNorm(3, alpha=0.7),
        "response_even": lambda: nn.LocalResponseNorm(2, 0.5, 0.6, 2.0),
    },
    normal(3, 4, 3, 2),
    calls=2,
)
cases.build("batch_rows", lambda: nn.BatchNorm1D(4), normal(5, 4))
cases.build("batch_1d_last", lambda: nn.BatchNorm1D(4, data_format="NLC"), normal(2, 3, 4))
cases.build("batch_3d", lambda: nn.BatchNorm3D(2), normal(2, 2, 3, 1, 2))
cases.build("group_last", lambda: nn.GroupNorm(2, 6, data_format="NHWC"), normal(2, 3, 2, 6))
cases.build("group_rank_6", lambda: nn.GroupNorm(2, 4), normal(2, 4, 2, 1, 3, 2))
cases.build("group_rank_2", lambda: nn.GroupNorm(2, 8), normal(3, 8))
cases.build("instance_1d", lambda: nn.InstanceNorm1D(4), normal(2, 4, 5))
cases.build("instance_3d", lambda: nn.InstanceNorm3D(2), normal(2, 2, 3, 1, 2))
cases.layers(
    {
        "batch_double": in_double(lambda: nn.BatchNorm1D(4)),
        "layer_double": in_double(lambda: nn.LayerNorm(5)),
    },
    normal(3, 4, 5, dtype="float64"),
    rtol=1e-6,  # Paddle keeps epsilon and the momentum in float32
    atol=1e-7,
)
# Without a weight, Paddle's gradient disagrees with finite differences.
cases.build("group_plain", lambda: nn.GroupNorm(4, 4, affine=False), normal(3, 4, 3, 2), grad=0)
# Where the old layer's flags disagree with its mode, Paddle's gradient does not match its output.
cases.layers(
    {
        "old_is_test": lambda: nn.BatchNorm(4, is_test=True),
        "old_trainable": evaluating(lambda: nn.BatchNorm(4, is_test=True, trainable_statistics=True)),
    },
    normal(3, 4, 2),
    grad=0,
)
cases.add(
    "functional_batch",
    lambda x, mean, variance, w, b: F.batch_norm(x, mean, variance, w, b, True, 0.75, 0.01, "NCL"),
    normal(3, 4, 2),
    frozen(normal(4)),
    frozen(positive(4)),
    normal(4),
    normal(4),
)

cases.table(
    {
        "dropout_inference": lambda x: F.dropout(x, 0.3, training=False),
        "dropout_downscale": lambda x: F.dropout(x, 0.3, training=False, mode="downscale_in_infer"),
        "dropout_none": lambda x: F.dropout(x, 0.0),
        "dropout_all": lambda x: F.dropout(x, 1.0),
        "dropout_all_channels": lambda x: F.dropout2d(x, 1.0),
        "alpha_inference": lambda x: F.alpha_dropout(x, 0.3, training=False),
    },
    normal(2, 3, 2, 2),
)
cases.add(
    "alpha_levels", lambda x: (lambda y: [y.min(), y.max()])(F.alpha_dropout(x * 0, 0.3)), normal(99), grad=0
)

for name, call, match in [
    ("weight_size", lambda x: F.layer_norm(x, 4, paddle.ones([3])), r"weight must have the shape \[4\]"),
    ("weight_dtype", lambda x: F.layer_norm(x, 4, paddle.ones([4], "float64")), "weight is float64"),
    ("trailing_shape", lambda x: F.layer_norm(x, [2, 4]), "normalized_shape"),
    ("groups", lambda x: F.group_norm(x, 2), "3 channels"),
    ("format", lambda x: F.group_norm(x, 1, data_format="CNL"), "data_format"),
    ("statistics", lambda x: F.batch_norm(x, x[0, 0], x[0, 0], x[0, 0], x[0, 0]), "running_mean"),
    ("probability", lambda x: F.dropout(x, 1.5), "between 0 and 1"),
    ("mode", lambda x: F.dropout(x, mode="up"), "mode"),
    ("axis", lambda x: F.dropout(x, axis=3), "axis"),
    ("rank", lambda x: F.dropout2d(x), "4 axes"),
]:
    cases.add(f"bad_{name}", call, normal(2, 3, 4), raises=ValueError, match=match)
cases.add("bad_integers", lambda x: F.layer_norm(x, 4), integers(2, 4), raises=TypeError, match="floating")
