"""What the layers compute, as functions without state."""

# ruff: noqa: F403, F405
from oarlock.runtime.roles import Role

from .activation import *
from .affine import bilinear, linear
from .attention import scaled_dot_product_attention
from .classification import cross_entropy, ctc_loss, nll_loss, softmax_with_cross_entropy
from .conv import *
from .conv import unfold
from .converted import gather_tree, triplet_margin_with_distance_loss
from .dropouts import alpha_dropout, dropout, dropout1d, dropout2d, dropout3d, feature_alpha_dropout
from .lookup import embedding, sequence_mask
from .loss import *
from .margins import *
from .norm import *
from .padding import pad, zeropad2d
from .pooling import *
from .resizing import interpolate, upsample
from .scattering import fold, max_unpool1d, max_unpool2d, max_unpool3d
from .vectors import cosine_similarity, label_smooth, normalize, one_hot, pairwise_distance
from .vision import *

__role__ = Role.PUBLIC_FUNCTIONS

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "affine_grid", "alpha_dropout", "avg_pool1d", "avg_pool2d",
    "avg_pool3d", "batch_norm", "bilinear", "binary_cross_entropy", "binary_cross_entropy_with_logits",
    "celu", "channel_shuffle", "conv1d", "conv1d_transpose", "conv2d", "conv2d_transpose", "conv3d",
    "conv3d_transpose", "cosine_embedding_loss", "cosine_similarity", "cross_entropy", "ctc_loss",
    "dice_loss", "dropout", "dropout1d", "dropout2d", "dropout3d", "elu", "elu_", "embedding",
    "feature_alpha_dropout", "fold", "gather_tree", "gaussian_nll_loss", "gelu", "glu", "grid_sample",
    "group_norm", "gumbel_softmax", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "hardtanh_",
    "hinge_embedding_loss", "instance_norm", "interpolate", "kl_div", "l1_loss", "label_smooth", "layer_norm",
    "leaky_relu", "leaky_relu_", "linear", "local_response_norm", "log_loss", "log_sigmoid", "log_softmax",
    "logsigmoid", "lp_pool1d", "lp_pool2d", "margin_ranking_loss", "max_pool1d", "max_pool2d", "max_pool3d",
    "max_unpool1d", "max_unpool2d", "max_unpool3d", "maxout", "mish", "mse_loss", "multi_label_margin_loss",
    "multi_label_soft_margin_loss", "multi_margin_loss", "nll_loss", "normalize", "npair_loss", "one_hot",
    "pad", "pairwise_distance", "pixel_shuffle", "pixel_unshuffle", "poisson_nll_loss", "prelu", "relu",
    "relu6", "relu_", "rms_norm", "rrelu", "scaled_dot_product_attention", "selu", "sequence_mask", "sigmoid",
    "sigmoid_focal_loss", "silu", "smooth_l1_loss", "soft_margin_loss", "softmax", "softmax_",
    "softmax_with_cross_entropy", "softplus", "softshrink", "softsign", "square_error_cost", "swiglu",
    "swish", "tanh", "tanh_", "tanhshrink", "temporal_shift", "thresholded_relu", "thresholded_relu_",
    "triplet_margin_loss", "triplet_margin_with_distance_loss", "unfold", "upsample", "zeropad2d",
]  # fmt: skip
