"""The less common layers, losses and activations."""

import math

import paddle
import paddle.nn.functional as F
from paddle import nn

from oracle import Cases, array, frozen, integers, normal, positive, uniform

cases = Cases(atol=1e-5)
ROWS, IMAGES = normal(4, 3), normal(2, 4, 3, 5)
COUNTS = frozen(array([[0.0, 1.0, 2.0], [5.0, 0.0, 1.5]]))

for how in ("mean", "sum", "none"):
    rows = {
        "poisson": (nn.PoissonNLLLoss(reduction=how), normal(2, 3), positive(2, 3)),
        "poisson_full": (nn.PoissonNLLLoss(False, True, 0.1, how), positive(2, 3), COUNTS),
        "gaussian": (nn.GaussianNLLLoss(reduction=how), ROWS, ROWS, frozen(positive(4, 3))),
        "gaussian_full": (
            nn.GaussianNLLLoss(True, 0.5, how),
            ROWS,
            ROWS,
            frozen(array([0.0, 0.2, 1.0, 2.0])),
        ),
        "multi_margin": (nn.MultiMarginLoss(reduction=how), ROWS, array([2, 0, 1, 2])),
        "multi_label": (
            nn.MultiLabelMarginLoss(how),
            ROWS,
            array([[2, 0, -1], [-1, 1, 2], [1, 1, -1], [0, 1, 2]]),
        ),
        "multi_label_soft": (nn.MultiLabelSoftMarginLoss(reduction=how), ROWS, uniform(4, 3)),
        "triplet": (nn.TripletMarginWithDistanceLoss(reduction=how), ROWS, ROWS, ROWS),
    }
    for name, (layer, *inputs) in rows.items():
        cases.add(f"{name}_{how}", layer, *inputs)


def manhattan(a, b):
    return (a - b).abs().sum(-1)


cases.table(
    {
        "multi_margin_weighted": (
            lambda x, y, w: F.multi_margin_loss(x, y, 2, 0.7, w, "none"),
            ROWS,
            integers(4, high=3),
            positive(3),
        ),
        "multi_label_soft_weighted": (F.multi_label_soft_margin_loss, ROWS, uniform(4, 3), positive(3)),
        "triplet_own_distance": (
            lambda *rows: F.triplet_margin_with_distance_loss(*rows, manhattan, 0.5, True, "none"),
            ROWS,
            ROWS,
            ROWS,
        ),
        "dice": (F.dice_loss, uniform(2, 3, 4), integers(2, 3, 1, high=4), 0.1),
        "npair": (F.npair_loss, ROWS, ROWS, array([1, 0, 1, 2]), 0.3),
        "swiglu": (F.swiglu, ROWS, ROWS),
        "swiglu_halves": (F.swiglu, normal(3, 4)),
        "logsigmoid": (F.logsigmoid, ROWS),
        "rrelu_inference": (lambda x: F.rrelu(x, 0.2, 0.4, False), ROWS),
        "rrelu_one_slope": (nn.RReLU(0.25, 0.25), ROWS),
        "dropouts_off": (
            lambda x: [F.dropout1d(x, training=False), F.feature_alpha_dropout(x, training=False)],
            ROWS,
        ),
        "feature_alpha_all": (nn.FeatureAlphaDropout(0.0), ROWS),
        "temporal_shift": (lambda x: F.temporal_shift(x, 3, 0.2), normal(6, 8, 2, 1)),
        "temporal_shift_last": (lambda x: F.temporal_shift(x, 2, data_format="NHWC"), normal(4, 1, 2, 5)),
        "gather_tree": (F.gather_tree, integers(4, 2, 3, high=9), integers(4, 2, 3, high=3)),
        "lp_pool1d": (nn.LPPool1D(2, 3, 2, 1, True), normal(2, 2, 6)),
        "lp_pool1d_last": (nn.LPPool1d(1.5, 2, data_format="NLC"), positive(2, 5, 3)),
        "lp_pool2d": (nn.LPPool2D(3, 2, 1, data_format="NHWC"), positive(1, 3, 4, 2)),
        "lp_pool2d_sum": (lambda x: F.lp_pool2d(x, 1, 2, None, True), IMAGES),
        "bilinear": (F.bilinear, ROWS, normal(4, 2), normal(5, 3, 2)),
    }
)
cases.add("lp_pool_maximum", lambda x: F.lp_pool2d(x, math.inf, 2), IMAGES, grad=0)
cases.layers({"Bilinear": lambda: nn.Bilinear(3, 2, 4)}, ROWS, normal(4, 2))
cases.layers(
    {"Softmax2D": nn.Softmax2D, "Unflatten": lambda: nn.Unflatten(1, [2, -1]), "SiLU": nn.SiLU}, IMAGES
)

for rank, shape in {1: (2, 2, 4), 2: (1, 2, 3, 4), 3: (1, 1, 3, 3, 4)}.items():
    amounts = [2, 1, 0, 2, 1, 1][: 2 * rank]
    for kind, value in {"Constant": [1.5], "Reflection": [], "Replication": [], "Circular": []}.items():
        cases.add(f"{kind}Pad{rank}D", getattr(nn, f"{kind}Pad{rank}d")(amounts, *value), normal(*shape))

for name, args in {
    "hardtanh_": (-0.5, 0.3),
    "leaky_relu_": (0.2,),
    "softmax_": (0,),
    "tanh_": (),
    "thresholded_relu_": (0.1, 2.0),
}.items():

    def overwritten(x, name=name, args=args):
        y = x * 2
        return getattr(F, name)(y, *args) is y, y

    cases.add(name, overwritten, ROWS)

for name, (call, error, match) in {
    "negative_variance": (lambda x: F.gaussian_nll_loss(x, x, -x.abs()), ValueError, "variances"),
    "misfit_variance": (lambda x: F.gaussian_nll_loss(x, x, x[0].abs()), ValueError, "does not fit"),
    "poisson_epsilon": (lambda x: F.poisson_nll_loss(x, x, epsilon=0), ValueError, "epsilon"),
    "label_too_large": (lambda x: F.multi_margin_loss(x, paddle.full([4], 3, "int64")), ValueError, "labels"),
    "label_too_small": (
        lambda x: F.multi_label_margin_loss(x, paddle.full([4, 3], -2, "int64")),
        ValueError,
        "labels",
    ),
    "negative_distance": (
        lambda x: F.triplet_margin_with_distance_loss(x, x, x, lambda a, b: a),
        ValueError,
        "distances",
    ),
    "odd_halves": (F.swiglu, ValueError, "halves"),
    "slopes_reversed": (lambda x: F.rrelu(x, 0.5, 0.2), ValueError, "lower <= upper"),
    "norm_zero": (lambda x: F.lp_pool2d(x[None, None], 0, 2), ValueError, "norm_type"),
    "partial_clip": (lambda x: F.temporal_shift(x[..., None, None], 3), ValueError, "multiple of 3"),
    "bilinear_misfit": (lambda x: F.bilinear(x, x, x[None]), ValueError, "do not fit"),
}.items():
    cases.add(name, call, ROWS, raises=error, match=match)


class Translator(nn.Layer):
    def __init__(self, cell, **options):
        super().__init__()
        self.embedding, self.cell, self.head, self.options = (
            nn.Embedding(5, 3),
            cell(3, 3),
            nn.Linear(3, 5),
            options,
        )

    def forward(self, state):
        decoder = nn.BeamSearchDecoder(self.cell, 0, 2, 3, self.embedding, lambda x: self.head(x) * 4)
        inits = (state, state * 2) if isinstance(self.cell, nn.LSTMCell) else state
        return nn.dynamic_decode(decoder, inits, **self.options)


cases.layers(
    {
        "beam_search": lambda: Translator(nn.GRUCell, max_step_num=8, return_length=True),
        "beam_search_cut_short": lambda: Translator(nn.LSTMCell, max_step_num=2, output_time_major=True),
    },
    normal(2, 3),
)
cases.add("tile_beams", nn.BeamSearchDecoder.tile_beam_merge_with_batch, ROWS, 2)


class Doubling(nn.decode.Decoder):
    def initialize(self, inits):
        return inits, inits, inits[:, 0] > 8

    def step(self, time, inputs, states, factor):
        states = states * factor + time.astype("float32")
        return {"sum": inputs + states}, states, inputs + 1, states[:, 0] > 8


for impute in (False, True):
    cases.add(
        f"own_decoder_{impute}",
        lambda x, impute: nn.dynamic_decode(
            Doubling(), x, impute_finished=impute, return_length=True, factor=2.0
        ),
        array([[0.5, 1.0], [3.0, -1.0]]),
        impute,
    )
