"""Pooling, as functions and as layers."""

import paddle.nn.functional as F
from paddle import nn

from oracle import Cases, array, normal

cases = Cases()

IMAGE = normal(2, 3, 6, 7)

cases.table(
    {
        "max": lambda x: F.max_pool2d(x, 2),
        "max_overlapping": lambda x: F.max_pool2d(x, 3, 2, 1),
        "max_ceil": lambda x: F.max_pool2d(x, [3, 2], 2, ceil_mode=True),
        "max_same": lambda x: F.max_pool2d(x, 3, 2, "SAME"),
        "max_gaps": lambda x: F.max_pool2d(x, 2, 3, [1, 0, 0, 1]),
        "max_mask": lambda x: F.max_pool2d(x, 3, 2, 1, return_mask=True),
        "max_last": lambda x: F.max_pool2d(x, 2, 1, data_format="NHWC"),
        "max_ties": (lambda x: F.max_pool2d(x, 2, 1, return_mask=True), array([[[[1.0, 1, 0], [1, 1, 1]]]])),
        "avg": lambda x: F.avg_pool2d(x, 2),
        "avg_padded": lambda x: F.avg_pool2d(x, 3, 2, 1),
        "avg_inclusive": lambda x: F.avg_pool2d(x, 3, 2, 1, exclusive=False),
        "avg_ceil": lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        "avg_ceil_inclusive": lambda x: F.avg_pool2d(x, 3, 2, 1, True, False),
        "avg_same_inclusive": lambda x: F.avg_pool2d(x, 3, 2, "same", exclusive=False),
        "avg_divisor": lambda x: F.avg_pool2d(x, 3, 2, 1, divisor_override=2),
        "avg_overhanging": lambda x: F.avg_pool2d(x, 8),
        "avg_whole": lambda x: F.avg_pool2d(x, x.shape[2:]),
        "avg_last": lambda x: F.avg_pool2d(x, 2, 2, 1, data_format="NHWC"),
        "adaptive_avg": lambda x: F.adaptive_avg_pool2d(x, [4, 3]),
        "adaptive_avg_larger": lambda x: F.adaptive_avg_pool2d(x, [None, 9]),
        "adaptive_avg_one": lambda x: F.adaptive_avg_pool2d(x, 1),
        "adaptive_avg_one_last": lambda x: F.adaptive_avg_pool2d(x, 1, "NHWC"),
        "adaptive_max": lambda x: F.adaptive_max_pool2d(x, [4, 3], return_mask=True),
    },
    IMAGE,
)
cases.layers(
    {
        "MaxPool1D": lambda: nn.MaxPool1D(3, 2, 1, True, True),
        "AvgPool1D": lambda: nn.AvgPool1D(3, 2, 1, False, True),
        "AdaptiveAvgPool1D": lambda: nn.AdaptiveAvgPool1D(3),
        "AdaptiveMaxPool1D": lambda: nn.AdaptiveMaxPool1D(3, True),
    },
    normal(2, 18, 8),
)
cases.layers(
    {
        "MaxPool2D": lambda: nn.MaxPool2D(3, 2, 1, False, True),
        "AvgPool2D": lambda: nn.AvgPool2D(3, 2, 1, True, False, 4, "NHWC"),
        "AdaptiveAvgPool2D": lambda: nn.AdaptiveAvgPool2D((2, 4), "NHWC"),
        "AdaptiveMaxPool2D": lambda: nn.AdaptiveMaxPool2D(1),
    },
    IMAGE,
)
cases.layers(
    {
        "MaxPool3D": lambda: nn.MaxPool3D(2, [1, 2, 2], [0, 1, 0], True),
        "AvgPool3D": lambda: nn.AvgPool3D(2, 2, 1, data_format="NDHWC"),
        "AdaptiveAvgPool3D": lambda: nn.AdaptiveAvgPool3D([2, 3, None]),
        "AdaptiveMaxPool3D": lambda: nn.AdaptiveMaxPool3D(2, True),
    },
    normal(1, 2, 3, 4, 5),
)


@cases.case()
def descriptions():
    layers = nn.MaxPool2D(2), nn.AvgPool1D(3, 2, 1), nn.AdaptiveAvgPool2D(1), nn.AdaptiveMaxPool2D([2, 3])
    return [repr(layer) for layer in layers]


REFUSED = {
    "rank": (lambda x: F.max_pool2d(x[0], 2), "4 axes"),
    "stride": (lambda x: F.avg_pool2d(x, 2, 0), "stride must be at least 1"),
    "large_window": (lambda x: F.max_pool2d(x, 11, 1), "no window"),
    "valid_ceil": (lambda x: F.max_pool2d(x, 2, padding="VALID", ceil_mode=True), "ceil_mode"),
    "mask_last": (lambda x: F.max_pool2d(x, 2, return_mask=True, data_format="NHWC"), "return_mask"),
}
for name, (call, message) in REFUSED.items():
    cases.add(f"bad_{name}", call, IMAGE, raises=ValueError, match=message)
