"""Shape changes, indexing, searching and linear algebra as methods and operators."""

from ..functions import linalg, structure
from ..functions.linalg import products
from ..functions.structure import indexing, shapes


class StructureMethods:
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    __iter__ = indexing.iterate
    __matmul__ = products.matmul_operator
    T = property(shapes.reverse_axes)
    mT = property(structure.matrix_transpose)

    broadcast_to = structure.broadcast_to
    chunk = structure.chunk
    expand = structure.expand
    expand_as = structure.expand_as
    flatten = structure.flatten
    flatten_ = structure.flatten_
    index_put = structure.index_put
    matrix_transpose = structure.matrix_transpose
    moveaxis = structure.moveaxis
    narrow = structure.narrow
    permute = structure.permute
    ravel = structure.ravel
    reshape = structure.reshape
    reshape_ = structure.reshape_
    slice = structure.slice
    split = structure.split
    squeeze = structure.squeeze
    squeeze_ = structure.squeeze_
    strided_slice = structure.strided_slice
    swapaxes = structure.swapaxes
    t = structure.t
    t_ = structure.t_
    tensor_split = structure.tensor_split
    transpose = structure.transpose
    transpose_ = structure.transpose_
    unbind = structure.unbind
    unflatten = structure.unflatten
    unsqueeze = structure.unsqueeze
    unsqueeze_ = structure.unsqueeze_
    unstack = structure.unstack
    view = structure.view
    view_as = structure.view_as

    matmul = linalg.matmul
