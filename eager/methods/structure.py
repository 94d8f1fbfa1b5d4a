"""Shape changes, indexing, searching and linear algebra as methods and operators."""

from ..functions import linalg, structure
from ..functions.linalg import products
from ..functions.structure import diagonals, indexing, patterns, shapes


class StructureMethods:
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    __iter__ = indexing.iterate
    __matmul__ = products.matmul_operator
    T = property(shapes.reverse_axes)
    mT = property(structure.matrix_transpose)

    argsort = structure.argsort
    bincount = structure.bincount
    broadcast_to = structure.broadcast_to
    bucketize = structure.bucketize
    chunk = structure.chunk
    diag = structure.diag
    diag_embed = structure.diag_embed
    diagflat = structure.diagflat
    diagonal = structure.diagonal
    diff = structure.diff
    expand = structure.expand
    expand_as = structure.expand_as
    flatten = structure.flatten
    flatten_ = structure.flatten_
    flip = structure.flip
    gather = structure.gather
    gather_nd = structure.gather_nd
    index_add = structure.index_add
    index_add_ = structure.index_add_
    index_fill = structure.index_fill
    index_fill_ = structure.index_fill_
    index_put = structure.index_put
    index_put_ = structure.index_put_
    index_sample = structure.index_sample
    index_select = structure.index_select
    kthvalue = structure.kthvalue
    masked_scatter = structure.masked_scatter
    masked_select = structure.masked_select
    matrix_transpose = structure.matrix_transpose
    median = structure.median
    moveaxis = structure.moveaxis
    narrow = structure.narrow
    nonzero = structure.nonzero
    permute = structure.permute
    put_along_axis = structure.put_along_axis
    put_along_axis_ = structure.put_along_axis_
    quantile = structure.quantile
    ravel = structure.ravel
    repeat_interleave = structure.repeat_interleave
    reshape = structure.reshape
    reshape_ = structure.reshape_
    roll = structure.roll
    rot90 = structure.rot90
    scatter = structure.scatter
    scatter_ = structure.scatter_
    scatter_add = structure.scatter_add
    scatter_nd_add = structure.scatter_nd_add
    slice = structure.slice
    sort = structure.sort
    split = structure.split
    squeeze = structure.squeeze
    squeeze_ = structure.squeeze_
    strided_slice = structure.strided_slice
    swapaxes = structure.swapaxes
    t = structure.t
    t_ = structure.t_
    take = structure.take
    take_along_axis = structure.take_along_axis
    tensor_split = structure.tensor_split
    tile = structure.tile
    topk = structure.topk
    trace = structure.trace
    transpose = structure.transpose
    transpose_ = structure.transpose_
    tril = structure.tril
    tril_ = structure.tril_
    triu = structure.triu
    triu_ = structure.triu_
    unbind = structure.unbind
    unflatten = structure.unflatten
    unique = structure.unique
    unique_consecutive = structure.unique_consecutive
    unsqueeze = structure.unsqueeze
    unsqueeze_ = structure.unsqueeze_
    unstack = structure.unstack
    view = structure.view
    view_as = structure.view_as
    fill_diagonal_ = diagonals.fill_diagonal_
    repeat = patterns.repeat

    matmul = linalg.matmul
