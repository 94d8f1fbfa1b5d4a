"""Convolutions, their transposes, and patches."""

import paddle
import paddle.nn.functional as F
from paddle import nn

from oracle import Cases, normal

cases = Cases(rtol=1e-4, atol=2e-5)

IMAGE, LAST, FILTERS = normal(2, 4, 6, 5), normal(2, 6, 5, 4), normal(3, 4, 3, 2)

cases.table(
    {
        "plain": lambda x, w: F.conv2d(x, w),
        "strided": lambda x, w: F.conv2d(x, w, stride=[2, 3], padding=1),
        "dilated": lambda x, w: F.conv2d(x, w, stride=2, padding=[2, 1], dilation=[2, 3]),
        "four_sides": lambda x, w: F.conv2d(x, w, padding=[1, 0, 2, 3]),
        "pairs": lambda x, w: F.conv2d(x, w, padding=[[0, 0], [0, 0], [1, 0], [0, 2]]),
        "same": lambda x, w: F.conv2d(x, w, stride=2, padding="SAME"),
        "same_drops_dilation": lambda x, w: F.conv2d(x, w, padding="same", dilation=2),
        "valid": lambda x, w: F.conv2d(x, w, padding="valid"),
        "bias": (lambda x, w, b: F.conv2d(x, w, b, padding=1), IMAGE, FILTERS, normal(3)),
        "groups": (lambda x, w: F.conv2d(x, w, groups=2), IMAGE, normal(6, 2, 2, 2)),
        "depthwise": (lambda x, w: F.conv2d(x, w, None, 2, 1, groups=4), IMAGE, normal(8, 1, 3, 3)),
        "pointwise": (lambda x, w: F.conv2d(x, w), normal(2, 2, 8, 9), normal(3, 2, 1, 1)),
        "pointwise_strided": (lambda x, w: F.conv2d(x, w, stride=2), IMAGE, normal(3, 4, 1, 1)),
        "channels_last": (
            lambda x, w, b: F.conv2d(x, w, b, 2, [[0, 0], [1, 0], [0, 2], [0, 0]], data_format="NHWC"),
            LAST,
            FILTERS,
            normal(3),
        ),
        "1d": (lambda x, w: F.conv1d(x, w, stride=2, padding=[1, 2]), normal(2, 3, 7), normal(2, 3, 3)),
        "1d_last": (lambda x, w: F.conv1d(x, w, data_format="NLC"), normal(2, 7, 3), normal(2, 3, 3)),
        "3d": (lambda x, w: F.conv3d(x, w, None, [1, 2, 1], 1), normal(1, 2, 3, 4, 3), normal(2, 2, 2, 3, 2)),
    },
    IMAGE,
    FILTERS,
)
cases.add(
    "second_order",
    lambda x, w: F.conv2d(x, w, stride=2, padding=1),
    normal(2, 2, 4, 4, dtype="float64"),
    normal(3, 2, 3, 3, dtype="float64"),
    grad=2,
    rtol=1e-10,
    atol=1e-12,
)
cases.table(
    {
        "transposed": lambda x, w: F.conv2d_transpose(x, w),
        "transposed_strided": lambda x, w: F.conv2d_transpose(x, w, None, [2, 3], [1, 0, 0, 2], [1, 2]),
        "transposed_dilated": lambda x, w: F.conv2d_transpose(x, w, stride=2, dilation=[2, 3], groups=2),
        "transposed_same": lambda x, w: F.conv2d_transpose(x, w, stride=2, padding="SAME"),
        "transposed_sized": lambda x, w: F.conv2d_transpose(x, w, stride=2, output_size=[8, 8]),
        "transposed_last": (
            lambda x, w, b: F.conv2d_transpose(x, w, b, 2, data_format="NHWC"),
            normal(2, 3, 2, 4),
            normal(4, 3, 3, 2),
            normal(3),
        ),
        "transposed_1d": (
            lambda x, w: F.conv1d_transpose(x, w, None, 3, 1, 2),
            normal(2, 3, 4),
            normal(3, 2, 3),
        ),
        "transposed_3d": (
            lambda x, w: F.conv3d_transpose(x, w, None, 2, 0, 0, 2),
            normal(1, 2, 2, 3, 2),
            normal(2, 1, 2, 1, 3),
        ),
    },
    normal(2, 4, 3, 4),
    normal(4, 3, 3, 2),
)
cases.table(
    {
        "unfold": lambda x: F.unfold(x, 2),
        "unfold_strided": lambda x: F.unfold(x, [3, 2], [2, 1], [1, 0, 2, 1], [1, 2]),
        "unfold_two_paddings": lambda x: nn.Unfold(2, 2, [1, 0], 3)(x),
    },
    normal(2, 2, 5, 4),
)

cases.layers(
    {
        "Conv2D": lambda: nn.Conv2D(4, 3, 3, 2, 1),
        "Conv2D_no_bias": lambda: nn.Conv2D(4, 6, [1, 2], groups=2, bias_attr=False),
        "Conv2D_reflect": lambda: nn.Conv2D(4, 3, 3, padding=2, padding_mode="reflect", bias=False),
        "Conv2D_circular": lambda: nn.Conv2D(4, 3, 3, padding=1, padding_mode="circular"),
        "Conv2DTranspose": lambda: nn.Conv2DTranspose(4, 2, 3, 2, 1, 1),
    },
    IMAGE,
)
cases.layers(
    {
        "Conv1D": lambda: nn.Conv1D(4, 3, 3, padding=1, padding_mode="replicate"),
        "Conv1DTranspose": lambda: nn.Conv1DTranspose(4, 2, 3, 2, 0, 0, 2, 3),
    },
    normal(2, 4, 5),
)
cases.layers(
    {
        "Conv3D": lambda: nn.Conv3D(2, 3, 2, data_format="NDHWC"),
        "Conv3DTranspose": lambda: nn.Conv3DTranspose(2, 2, 2, 1, 0, 0, 2),
    },
    normal(1, 2, 3, 3, 2),
)


@cases.case(eager_only="it makes layers")
def descriptions():
    layers = [
        nn.Conv2D(4, 6, 3, 2, 1, groups=2, padding_mode="reflect", dilation=2),
        nn.Conv1DTranspose(4, 6, 3, 2, 1, 1),
        nn.Unfold(2),
    ]
    return [(repr(layer), {k: list(v.shape) for k, v in layer.state_dict().items()}) for layer in layers]


@cases.case(eager_only="it makes layers", rtol=0.05, atol=0)
def initial_spread():
    layers = [nn.Conv2D(32, 64, 3, groups=2), nn.Conv1D(64, 64, 3), nn.Conv2DTranspose(16, 64, 3)]
    return [(paddle.sqrt((layer.weight**2).mean()).detach(), layer.bias.detach()) for layer in layers]


REFUSED = {
    "rank": (lambda x, w: F.conv2d(x[0], w), r"4 axes, not float32\[4, 6, 5\]"),
    "channels": (lambda x, w: F.conv2d(x, w, groups=2), "groups=2"),
    "format": (lambda x, w: F.conv2d(x, w, data_format="NCL"), "NCHW or NHWC"),
    "negative_padding": (lambda x, w: F.conv2d(x, w, padding=-1), "padding must be at least 0"),
    "padding_name": (lambda x, w: F.conv2d(x, w, padding="full"), "'full'"),
    "padded_batch": (lambda x, w: F.conv2d(x, w, padding=[[1, 0], [0, 0], [0, 0], [0, 0]]), "batch"),
    "stride_count": (lambda x, w: F.conv2d(x, w, stride=[2]), "stride"),
    "output_size": (lambda x, w: F.conv2d_transpose(x[:, :3], w, stride=2, output_size=[15, 10]), "15"),
    "output_padding": (lambda x, w: F.conv2d_transpose(x[:, :3], w, None, 2, 0, 2), "output_padding"),
    "large_patch": (lambda x, w: F.unfold(x, 9), "larger"),
}
for name, (call, message) in REFUSED.items():
    cases.add(f"bad_{name}", call, IMAGE, FILTERS, raises=ValueError, match=message)
