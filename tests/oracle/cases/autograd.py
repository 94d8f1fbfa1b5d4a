"""Jacobians, Hessians and `PyLayer`."""

import paddle
from paddle.autograd import PyLayer, hessian, jacobian

from oracle import Cases, normal

cases = Cases()

cases.table(
    {
        "jacobian": lambda x, y: jacobian(paddle.tanh(x * y.sum()), x)[:],
        "jacobian_parts": lambda x, y: [
            jacobian(x * y.sum(), y)[index] for index in (1, (2, 0), (slice(1, 3), 1), (-1, slice(None)))
        ],
        "jacobian_shapes": lambda x, y: [jacobian(out, y).shape for out in (y.sum(), x * y.sum())],
        "jacobian_of_scalar": lambda x, y: jacobian((x * x).sum(), x)[:],
        "jacobian_of_unrelated": lambda x, y: jacobian(x * x, y)[:],
        "jacobian_of_several": lambda x, y: [
            [j[:] for j in row] for row in jacobian([x * y[0], y * y], [x, y])
        ],
        "jacobian_arithmetic": lambda x, y: jacobian(x * x, x) * 2,
        "hessian": lambda x, y: hessian((x * x * x[0]).sum(), x)[:],
        "hessian_of_several": lambda x, y: [
            [h[:] for h in row] for row in hessian((x * x).sum() * (y * y).sum(), [x, y])
        ],
    },
    normal(3),
    normal(2),
    grad=1,
)
cases.table(
    {
        "batched_jacobian": lambda x, w: jacobian(paddle.tanh(x @ w), x, batch_axis=0)[:],
        "batched_jacobian_row": lambda x, w: jacobian(paddle.tanh(x @ w), x, batch_axis=0)[:, 1],
        "batched_jacobian_of_scalar": lambda x, w: jacobian((x * x).sum(1), x, batch_axis=0)[:, 1],
        "batched_hessian": lambda x, w: hessian(((x @ w) * (x @ w)).sum(1), x, batch_axis=0)[:],
    },
    normal(4, 3),
    normal(3, 2),
)
cases.table(
    {
        "jacobian_of_matrix": lambda x: jacobian(x * 2, x),
        "jacobian_batch_axis": lambda x: jacobian(x * 2, x, batch_axis=1),
        "hessian_of_vector": lambda x: hessian(x * x, x, batch_axis=0),
    },
    normal(2, 3),
    raises=ValueError,
)


class Blend(PyLayer):
    @staticmethod
    def forward(ctx, x, y, share=0.5):
        ctx.share = share
        ctx.save_for_backward(x, y)
        return x * y * share, x + y

    @staticmethod
    def backward(ctx, dproduct, dsum):
        x, y = ctx.saved_tensor()
        return dproduct * y * ctx.share + dsum, 7 * dproduct * x


cases.add("custom_gradient", lambda x, y: Blend.apply(x, y, share=0.25), normal(3), normal(3))
cases.add("custom_gradient_of_one_output", lambda x, y: Blend.apply(x * x, y)[0], normal(3), normal(3))
