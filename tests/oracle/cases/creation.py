"""Making tensors, and turning them back into Python values."""

import numpy as np
import paddle

from oracle import Cases, array, frozen, integers, normal

cases = Cases()

cases.table(
    {
        "python_scalars": lambda: [paddle.to_tensor(v) for v in (1, 1.5, True, 1j)],
        "numpy_scalars": lambda: [paddle.to_tensor(v) for v in (np.float64(1.5), np.int32(2))],
        "lists": lambda: [paddle.to_tensor(v) for v in ([], [[1, 2]], (1, 2.5), [True], [np.float64(2)])],
        "to_dtype": lambda: [
            paddle.to_tensor([1.7, -1.7], d) for d in ("int32", "float16", "bfloat16", "bool")
        ],
        "zeros": lambda: [
            paddle.zeros(2),
            paddle.zeros(2, 3),
            paddle.zeros([]),
            paddle.zeros([0, 2], "int8"),
        ],
        "ones": lambda: [paddle.ones([2], "bool"), paddle.ones(size=[1, 2]), paddle.ones([1], "complex64")],
        "empty": lambda: paddle.empty([2, 3], "int32").shape,
        "full": lambda: [paddle.full([2], v) for v in (1, True, 1j, 0.1, "1.5", float("-inf"))],
        "full_integers": lambda: [paddle.full([2], -1.7, "int32"), paddle.full([1], 2**40 + 1, "int64")],
        "arange": lambda: [paddle.arange(*a) for a in ((3,), (3.0,), (3, 1), (5, -4, -3), (0, 1, 0.3))],
        "arange_dtypes": lambda: [paddle.arange(0.5, 4, 1, d) for d in ("int32", "float64")],
        "linspace": lambda: [paddle.linspace(-1, 2, n) for n in (0, 1, 2, 7)],
        "linspace_integers": lambda: paddle.linspace(0, 10, 4, "int32"),
        "eye": lambda: [paddle.eye(2), paddle.eye(2, 3, "int64"), paddle.eye(3, 0)],
        "assign_python": lambda: [paddle.assign(v) for v in (1, 1.5, [1, 2], [1.0, 2])],
        "requires_grad": lambda: paddle.ones([1], requires_grad=True).stop_gradient,
        "default_dtype": lambda: paddle.get_default_dtype(),
        "random_types": lambda: [
            (x.shape, x.dtype)
            for x in (
                paddle.rand(2, 3),
                paddle.randn([2], "float64"),
                paddle.normal(shape=[0]),
                paddle.uniform([]),
            )
        ],
        "uniform_default_range": lambda: [
            paddle.uniform([999]).min() >= 0,
            paddle.zeros([999]).uniform_().min() >= 0,
        ],
    }
)
cases.table(
    {
        "likes": lambda x: [paddle.zeros_like(x), paddle.ones_like(x, "int32"), paddle.full_like(x, 2.5)],
        "empty_like": lambda x: paddle.empty_like(x).shape,
        "clone": lambda x: [paddle.clone(x), x.clone(), paddle.assign(x)],
        "from_tensors": lambda x: [
            paddle.to_tensor(x),
            paddle.to_tensor([x, x]),
            paddle.to_tensor(x, "float64"),
        ],
        "sizes": lambda x: [paddle.shape(x), paddle.numel(x), x.numel(), paddle.rank(x), paddle.is_empty(x)],
        "python_sizes": lambda x: [x.size, x.size(), x.size(-1), x.dim(), len(x), x.element_size()],
        "kinds": lambda x: [paddle.is_tensor(x), paddle.is_tensor(1), x.is_floating_point(), x.is_complex()],
        "item": lambda x: [x.item(4), x.item(1, 2)],
        "fill_result": lambda x: (x * 2).fill_(3) * x,
    },
    normal(2, 3),
)
cases.add("full_of_tensor", lambda v: paddle.full([2], v, "float64"), frozen(normal(1)))
cases.add("shape_in_tensor", lambda s, n: [paddle.ones(s), paddle.ones([n, 2])], array([2, 3]), array(3))
cases.add("arange_of_tensors", lambda a, b: paddle.arange(a, b), array(2), array(6))
cases.add("linspace_of_tensors", lambda a, b: paddle.linspace(a, b, 4), normal(1), normal(1), grad=0)
cases.add("numbers", lambda x, n: [float(x), int(x), bool(x), x.item(), n.item()], array(2.5), integers(1))
cases.add("values", lambda x: [x.numpy(), x.tolist()], normal(2, 2), eager_only="reads the values")
cases.table(
    {
        "fill_": lambda x, y: x.fill_(2),
        "zero_": lambda x, y: x.zero_(),
        "copy_": lambda x, y: x.copy_(y),
        "set_value": lambda x, y: x.set_value(y),
        "assign_into": lambda x, y: paddle.assign(y, x),
        "out": lambda x, y: paddle.ones([2, 3], out=x),
    },
    normal(2, 3),
    normal(2, 3),
    grad=0,
)
cases.table(
    {
        "ragged": lambda: paddle.to_tensor([[1], [1, 2]]),
        "negative_size": lambda: paddle.zeros([2, -1]),
        "zero_step": lambda: paddle.arange(0, 1, 0),
        "fill_leaf": (lambda x: x.fill_(1), normal(2)),
        "item_of_many": (lambda x: x.item(), normal(2)),
        "truth_of_many": (lambda x: bool(x), normal(2)),
        "set_value_shape": (lambda x, y: x.set_value(y), normal(2), normal(3)),
    },
    raises=ValueError,
)
cases.table(
    {
        "text": lambda: paddle.to_tensor("a"),
        "fractional_size": lambda: paddle.zeros([2.5]),
        "random_integers": lambda: paddle.rand([2], "int32"),
        "len_of_scalar": (lambda x: len(x), normal()),
    },
    raises=TypeError,
)
cases.table(
    {
        "constructor": lambda: [paddle.Tensor(v) for v in ([1, 2], np.ones(2), np.ones(2, "int32"))],
        "constructor_sizes": lambda: [paddle.Tensor(2, 3).shape, paddle.Tensor().shape],
    },
    eager_only="only to_tensor makes a tensor inside a graph",
)
cases.table(
    {
        "limits": lambda: [
            [getattr(paddle.finfo(dtype), field) for field in ("min", "max", "eps", "tiny", "bits")]
            for dtype in ("float16", "bfloat16", "float32", "float64", "complex64")
        ],
        "integer_limits": lambda: [(paddle.iinfo(d).min, paddle.iinfo(d).max) for d in ("uint8", "int64")],
        "discrete_types": lambda: [
            (x.shape, x.dtype)
            for x in (
                paddle.randint(3),
                paddle.randperm(4, "int32"),
                paddle.bernoulli(paddle.ones([2], "float64")),
                paddle.multinomial(paddle.ones([2, 3]), 2),
            )
        ],
        "called_module": lambda: paddle.tensor([1, 2]),
        "device": lambda: [paddle.get_device(), paddle.ones([1]).device, str(paddle.CPUPlace())],
        "one_process": lambda: [paddle.distributed.get_rank(), paddle.distributed.ParallelEnv().nranks],
    }
)
cases.table(
    {
        "to": lambda x: [x.to("float64"), x.to("cpu", "float64") * 2, x.to(dtype=paddle.int32), x.cpu() * 2],
        "contiguous": lambda x: [x.is_contiguous(), x.T.is_contiguous(), x.T.contiguous().is_contiguous()],
        "keyword_aliases": lambda x: [
            paddle.zeros_like(input=x),
            paddle.get_device(x),
        ],
        "data": lambda x: x.data * x,
        "new_filled": lambda x: [x.new_zeros([2]), x.new_ones(2, 3), x.new_full([1], 3, dtype="int32")],
    },
    normal(2, 3),
)


@cases.case()
def lists_of_arrays():
    return [paddle.to_tensor([np.ones(2, kind)]) for kind in ("uint8", "int8", "int16", "int32", "float64")]
