"""Shape changes, indexing, gathering, scattering, searching and sorting."""

from .combining import cartesian_prod, combinations, tril_indices, triu_indices
from .counting import argwhere, bincount, nonzero, unique, unique_consecutive
from .diagonals import diag, diag_embed, diagflat, diagonal, trace, tril, tril_, triu, triu_
from .embedding import block_diag, diagonal_scatter, select_scatter, slice_scatter
from .gathering import (
    gather,
    gather_nd,
    index_sample,
    index_select,
    masked_select,
    multiplex,
    take,
    take_along_axis,
    take_along_dim,
)
from .indexing import index_put, narrow, strided_slice
from .indexing import slice_axes as slice
from .joining import (
    cat,
    chunk,
    column_stack,
    concat,
    concatenate,
    dsplit,
    dstack,
    hsplit,
    hstack,
    row_stack,
    split,
    stack,
    tensor_split,
    unbind,
    unstack,
    vsplit,
    vstack,
)
from .ordering import argsort, bucketize, kthvalue, median, msort, quantile, searchsorted, sort, topk
from .patterns import crop, diff, flip, meshgrid, repeat_interleave, reverse, roll, rot90, tile, vander
from .ranks import isin, mode, nanmedian, nanquantile
from .scattering import (
    index_add,
    index_add_,
    index_fill,
    index_fill_,
    index_put_,
    masked_scatter,
    masked_scatter_,
    put_along_axis,
    scatter,
    scatter_,
    scatter_add,
    scatter_add_,
    scatter_nd,
    scatter_nd_add,
    scatter_reduce,
)
from .shapes import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    broadcast_shape,
    broadcast_shapes,
    broadcast_tensors,
    broadcast_to,
    expand,
    expand_as,
    flatten,
    flatten_,
    matrix_transpose,
    moveaxis,
    permute,
    ravel,
    reshape,
    reshape_,
    squeeze,
    squeeze_,
    swapaxes,
    swapdims,
    t,
    t_,
    transpose,
    transpose_,
    unflatten,
    unsqueeze,
    unsqueeze_,
    view,
    view_as,
)
from .strides import as_strided, unfold

__all__ = [
    "argsort", "argwhere", "as_strided", "atleast_1d", "atleast_2d", "atleast_3d", "bincount", "block_diag",
    "broadcast_shape", "broadcast_shapes", "broadcast_tensors", "broadcast_to", "bucketize", "cartesian_prod",
    "cat", "chunk", "column_stack", "combinations", "concat", "concatenate", "crop", "diag", "diag_embed",
    "diagflat", "diagonal", "diagonal_scatter", "diff", "dsplit", "dstack", "expand", "expand_as", "flatten",
    "flatten_", "flip", "gather", "gather_nd", "hsplit", "hstack", "index_add", "index_add_", "index_fill",
    "index_fill_", "index_put", "index_put_", "index_sample", "index_select", "isin", "kthvalue",
    "masked_scatter", "masked_scatter_", "masked_select", "matrix_transpose", "median", "meshgrid", "mode",
    "moveaxis", "msort", "multiplex", "nanmedian", "nanquantile", "narrow", "nonzero", "permute",
    "put_along_axis", "quantile", "ravel", "repeat_interleave", "reshape", "reshape_", "reverse", "roll",
    "rot90", "row_stack", "scatter", "scatter_", "scatter_add", "scatter_add_", "scatter_nd",
    "scatter_nd_add", "scatter_reduce", "searchsorted", "select_scatter", "slice", "slice_scatter", "sort",
    "split", "squeeze", "squeeze_", "stack", "strided_slice", "swapaxes", "swapdims", "t", "t_", "take",
    "take_along_axis", "take_along_dim", "tensor_split", "tile", "topk", "trace", "transpose", "transpose_",
    "tril", "tril_", "tril_indices", "triu", "triu_", "triu_indices", "unbind", "unflatten", "unfold",
    "unique", "unique_consecutive", "unsqueeze", "unsqueeze_", "unstack", "vander", "view", "view_as",
    "vsplit", "vstack",
]  # fmt: skip
