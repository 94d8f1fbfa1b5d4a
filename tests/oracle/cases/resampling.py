"""Padding, resizing, sampling and folding of images."""

import itertools

import paddle.nn.functional as F
from paddle import nn

from oracle import Cases, array, integers, normal, uniform

cases = Cases(rtol=1e-4, atol=1e-5)

# Padding

for mode in ("constant", "reflect", "replicate", "circular"):
    cases.build(f"pad1d_{mode}", lambda m=mode: nn.Pad1D([2, 1], m, 1.5), normal(2, 2, 4))
    cases.build(
        f"pad2d_{mode}", lambda m=mode: nn.Pad2D([1, 0, 2, 1], m, data_format="NHWC"), normal(1, 3, 2, 2)
    )
    cases.build(f"pad3d_{mode}", lambda m=mode: nn.Pad3D(1, m), normal(1, 1, 2, 3, 2))
    cases.add(f"crop_{mode}", lambda x, m=mode: F.pad(x, [-1, 2], m), normal(1, 2, 4))
cases.table(
    {
        "pad_all_axes": lambda x: F.pad(x, [1, 0, 0, 0, 0, 2, 1, 0], value=3.0),
        "pad_from_right": lambda x: F.pad(x, [1, 0, 0, 0, 0, 2, 1, 0], pad_from_left_axis=False),
        "pad_last_axis": lambda x: F.pad(x, [1, 2]),
        "pad_three_axes": lambda x: F.pad(x, [1, 0, 0, 0, 1, 0]),
        "pad_wraps_twice": lambda x: F.pad(x, [7, 3, 0, 0], "circular"),
        "pad_nothing": lambda x: F.pad(x, [0, 0, 0, 0], "reflect"),
        "pad_zeros": lambda x: nn.ZeroPad2D([1, 0, 0, 2])(x),
    },
    normal(1, 2, 2, 3),
)
cases.add("pad_by_tensor", F.zeropad2d, normal(1, 1, 2, 3), array([1, 0, 0, 2], "int32"))
cases.add("pad_integers", F.pad, integers(1, 2, 3), [1, 0], "constant", 2.7)

# Interpolation

SHAPES = {
    "linear": (2, 2, 5),
    "bilinear": (1, 2, 4, 5),
    "bicubic": (1, 2, 4, 5),
    "trilinear": (1, 1, 3, 4, 5),
}
ALIGNMENTS = {"edges": {}, "first": {"align_mode": 1}, "corners": {"align_corners": True}}
for (mode, shape), (label, alignment) in itertools.product(SHAPES.items(), ALIGNMENTS.items()):
    axes = len(shape) - 2
    targets = {"size": {"size": [7, 3, 8][:axes]}, "scale": {"scale_factor": [1.7, 0.7, 2.0][:axes]}}
    for kind, target in targets.items():
        options = {"mode": mode, **alignment, **target}
        cases.add(f"{mode}_{label}_{kind}", lambda x, o=options: F.interpolate(x, **o), normal(*shape))
for name, options in {
    "nearest_size": {"size": [7, 3]},
    "nearest_scale": {"scale_factor": 1.9},
    "nearest_last": {"scale_factor": 2, "data_format": "NHWC"},
    "bilinear_last": {"size": [3, 9], "mode": "bilinear", "data_format": "NHWC"},
    "bilinear_recomputed": {"scale_factor": 1.9, "mode": "BILINEAR", "recompute_scale_factor": True},
    "bilinear_same_size": {"scale_factor": 1.1, "mode": "bilinear"},
    "bilinear_to_one": {"size": [1, 3], "mode": "bilinear"},
    "bicubic_to_one": {"size": [3, 1], "mode": "bicubic"},
    "area": {"size": [3, 7], "mode": "area"},
    "antialias_bilinear": {"size": [6, 2], "mode": "bilinear", "antialias": True},
    "antialias_bicubic": {"scale_factor": 0.55, "mode": "bicubic", "antialias": True},
    "antialias_corners": {"size": [2, 3], "mode": "bilinear", "antialias": True, "align_corners": True},
}.items():
    cases.add(name, lambda x, o=options: F.interpolate(x, **o), normal(1, 2, 4, 5))
cases.add("nearest_rounding", F.interpolate, normal(1, 1, 26, 14), [22, 46], grad=0)
cases.add("nearest_3d", F.upsample, normal(1, 1, 2, 3, 2), [3, 2, 4])
cases.add("nearest_integers", F.interpolate, integers(1, 1, 2, 3), [3, 4])
cases.add("size_tensor", F.interpolate, normal(1, 1, 2, 3), array([3, 5], "int32"), None, "bilinear")
cases.layers(
    {
        "upsample": lambda: nn.Upsample(scale_factor=2, mode="bilinear", align_mode=1),
        "upsample_nearest": lambda: nn.UpsamplingNearest2D([3, 5]),
        "upsample_bilinear": lambda: nn.UpsamplingBilinear2D(scale_factor=2),
        **{
            f"{layer}_{layout}": lambda layer=layer, layout=layout: getattr(nn, layer)(2, layout)
            for layer in ("PixelShuffle", "PixelUnshuffle", "ChannelShuffle")
            for layout in ("NCHW", "NHWC")
        },
    },
    normal(1, 8, 2, 8),
)

# Sampling

for options in itertools.product(("bilinear", "nearest"), ("zeros", "border", "reflection"), (True, False)):
    name = "_".join(map(str, options))
    cases.add(
        f"sample_{name}", F.grid_sample, normal(2, 2, 3, 4), uniform(2, 4, 3, 2, low=-2, high=2), *options
    )
cases.add("sample_3d", F.grid_sample, normal(2, 2, 2, 3, 4), uniform(2, 2, 1, 3, 3, low=-1.3, high=1.3))
for corners in (True, False):
    cases.add(f"affine_{corners}", F.affine_grid, normal(2, 2, 3), [2, 1, 3, 4], corners)
    cases.add(f"affine_3d_{corners}", F.affine_grid, normal(2, 3, 4), [2, 1, 2, 3, 2], corners)

# Scattering

cases.add("fold", F.fold, normal(2, 8, 6), [3, 4], 2)
cases.build("fold_padded", lambda: nn.Fold([4, 5], [2, 3], [2, 1], 1, 2), normal(1, 12, 6))
for rank, shape in enumerate([(2, 2, 6), (2, 2, 4, 6), (1, 2, 2, 4, 4)], 1):
    pool, unpool = getattr(F, f"max_pool{rank}d"), getattr(nn, f"MaxUnPool{rank}D")
    cases.add(f"unpool_{rank}d", lambda x, p=pool, u=unpool: u(2)(*p(x, 2, return_mask=True)), normal(*shape))
PLACES = array([[[[1, 9]], [[0, 3]]]], "int32")
cases.add("unpool_sized", F.max_unpool2d, normal(1, 2, 1, 2), PLACES, 2, None, 0, "NCHW", [1, 2, 3, 5])
cases.add(
    "unpool_sized_in_the_call",
    lambda x, at: nn.MaxUnPool2D(2)(x, at, [1, 2, 3, 5]),
    normal(1, 2, 1, 2),
    PLACES,
)
cases.add("unpool_bad_index", F.max_unpool2d, normal(1, 2, 1, 2), PLACES, 2, raises=IndexError)

for name, call, match in [
    ("fold", lambda x: F.fold(x[0], [3, 3], 2), "4 patches of 4 pixels"),
    ("pad_mode", lambda x: F.pad(x, [1, 1, 1, 1], "edge"), "mode"),
    ("pad_amounts", lambda x: F.pad(x, [1, 1], "reflect"), "do not fit"),
    ("pad_reflection", lambda x: F.pad(x, [4, 0, 0, 0], "reflect"), "too short"),
    ("pad_format", lambda x: F.pad(x, [1, 0, 0, 0], data_format="NCL"), "data_format"),
    ("no_target", lambda x: F.interpolate(x), "exactly one"),
    ("two_targets", lambda x: F.interpolate(x, [2, 2], 2), "exactly one"),
    ("size_count", lambda x: F.interpolate(x, [2]), "each of 2 axes"),
    ("size_zero", lambda x: F.interpolate(x, [0, 2]), "positive"),
    ("mode_rank", lambda x: F.interpolate(x, [2, 2], mode="linear"), "3 axes"),
    ("nearest_corners", lambda x: F.interpolate(x, [2, 2], align_corners=True), "align_corners"),
    ("shuffle", lambda x: F.pixel_shuffle(x, 2), "not a multiple of 4"),
    ("grid", lambda x: F.grid_sample(x, x), "does not fit"),
    ("theta", lambda x: F.affine_grid(x[0], [2, 1, 2, 2]), "does not fit"),
]:
    cases.add(f"bad_{name}", call, normal(1, 2, 3, 4), raises=ValueError, match=match)
