"""Memory that is shared with other libraries. NumPy stands for them, and capsules are read by DLPack's own offsets."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits

BFLOAT = 4  # DLPack's code for that kind of number


def address(capsule, name=b"dltensor"):
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


def type_fields(capsule):
    """The code and the bits of the DLDataType in an unversioned capsule, which can be written to."""
    return (ctypes.c_uint8 * 2).from_address(address(capsule) + 20)


class Foreign:
    """A tensor of another library."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Old:
    """One from before DLPack 1.0."""

    def __init__(self, array):
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


def test_dlpack_shares_memory_both_ways():
    array = np.zeros(3, "float32")
    x = paddle.from_dlpack(array)
    others = [np.from_dlpack(x), paddle.from_dlpack(paddle.to_dlpack(x)), paddle.from_dlpack(x)]
    others.append(paddle.from_dlpack(Old(array)))
    for at in (1, 2):
        others[at][at] = at
    assert [item.tolist() for item in (array, x, *others)] == [[0, 1, 2]] * 6
    paddle.from_dlpack(array, copy=True).zero_()
    np.from_dlpack(x, copy=True)[:] = 0
    assert array[1] == 1


@pytest.mark.parametrize("shape", [[], [0, 2], [2, 3]])
@pytest.mark.parametrize(
    "dtype", "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128".split()
)
def test_every_dtype_makes_the_round_trip(dtype, shape):
    x = (paddle.rand(shape) * 9).astype(dtype)
    for source in (paddle.to_dlpack(x), Foreign(x), x.__dlpack__(max_version=(1, 0), copy=True)):
        assert_same_bits(paddle.from_dlpack(source), x)


def test_bfloat16_goes_out_through_dlpack():
    x = paddle.to_tensor([1.0, -2.5]).astype("bfloat16")
    capsule = paddle.to_dlpack(x)
    assert list(type_fields(capsule)) == [BFLOAT, 16]
    back = paddle.from_dlpack(capsule)
    assert (back.dtype, back.astype("float32").tolist()) == (paddle.bfloat16, [1, -2.5])


def test_bfloat16_comes_in_through_dlpack_and_shares_its_memory():
    bits = np.array([0x3F80, 0xC020], "uint16")
    capsule = bits.__dlpack__()
    type_fields(capsule)[0] = BFLOAT
    x = paddle.from_dlpack(capsule)
    assert (x.dtype, x.astype("float32").tolist()) == (paddle.bfloat16, [1, -2.5])
    bits[0] = 0x4000
    assert x.astype("float32").tolist() == [2, -2.5]


def test_the_producers_memory_lives_as_long_as_a_view_of_the_tensor():
    array = np.arange(4.0)
    owner, view = weakref.ref(array), paddle.from_dlpack(array)[2:]
    del array
    gc.collect()
    assert owner() is not None and view.tolist() == [2, 3]
    del view
    gc.collect()
    assert owner() is None


LAYOUTS = {
    "transposed": lambda a: a.T,
    "gaps": lambda a: a[::2, 1::2],
    "reversed": lambda a: a[::-1],
    "column": lambda a: a[:, 1:2],
}


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_strided_memory_is_shared(layout, captured):
    def double(x):
        x.scale_(2)
        return x.reshape([-1]).cumsum(0), x @ x.T, x.is_contiguous()

    array, expected = np.arange(12.0).reshape(3, 4), np.arange(12.0).reshape(3, 4)
    x = paddle.from_dlpack(LAYOUTS[layout](array), copy=False)
    sums, product, is_contiguous = (paddle.jit.to_static(double, full_graph=True) if captured else double)(x)
    view = LAYOUTS[layout](expected)
    view *= 2
    assert_same_bits([array, sums, product], [expected, view.cumsum(), view @ view.T])
    array += 1
    assert x.tolist() == (view + 1).tolist() and not is_contiguous


@pytest.mark.parametrize("pair", ["two imports", "an import and its source", "a source and its import"])
def test_capture_notices_that_an_import_overlaps_another_tensor(pair):
    def write_and_read(a, b):
        a.add_(paddle.ones_like(a))
        return b * 2

    function, x = paddle.jit.to_static(write_and_read), paddle.zeros([2, 2])
    imports = [paddle.from_dlpack(np.from_dlpack(x).T) for _ in range(2)]
    assert function(paddle.from_dlpack(np.zeros((2, 2), "float32")), imports[0]).sum() == 0
    assert function.stats.eager_calls == 0
    operands = {
        "two imports": imports,
        "an import and its source": (imports[0], x),
        "a source and its import": (x, imports[0]),
    }
    with pytest.warns(match="shares its memory"):
        assert function(*operands[pair]).tolist() == [[2, 2], [2, 2]]


def read_only(array):
    array.flags.writeable = False
    return array


UNSHAREABLE = {
    "read-only": lambda: read_only(np.arange(3.0)),
    "overlap": lambda: np.lib.stride_tricks.as_strided(np.arange(4.0), (3, 2), (8, 8)),
    "has elements": lambda: np.lib.stride_tricks.as_strided(np.arange(2.0), (3, 2), (0, 8)),
    "not aligned": lambda: np.zeros(25, "uint8")[1:].view("float64"),
}


@pytest.mark.parametrize("as_capsule", [False, True])
@pytest.mark.parametrize("reason", UNSHAREABLE)
def test_dlpack_copies_what_it_cannot_share(reason, as_capsule):
    array = UNSHAREABLE[reason]()
    source = lambda: array.__dlpack__(max_version=(1, 0)) if as_capsule else array
    x, before = paddle.from_dlpack(source()), array.copy()
    x.add_(paddle.ones_like(x))
    assert_same_bits([x, array], [before + 1, before])
    with pytest.raises(BufferError, match=reason):
        paddle.from_dlpack(source(), copy=False)


def strides(capsule):
    ndim = ctypes.c_int32.from_address(address(capsule) + 16).value
    pointer = ctypes.c_void_p.from_address(address(capsule) + 32).value
    return list((ctypes.c_int64 * ndim).from_address(pointer)) if pointer else []


@pytest.mark.filterwarnings("error")
def test_no_capsule_has_a_negative_stride():
    x = paddle.arange(6.0).reshape([2, 3])
    with pytest.warns(UserWarning, match="negative step.*copied") as caught:
        capsule = paddle.to_dlpack(x[:, ::-1])
    assert caught[0].filename == __file__ and min(strides(capsule), default=1) > 0
    assert paddle.from_dlpack(capsule).tolist() == [[2, 1, 0], [5, 4, 3]]
    with pytest.raises(BufferError, match="negative step"):
        np.from_dlpack(x[::-1], copy=False)
    copied = x[::-1].__dlpack__(max_version=(1, 0), copy=True)
    assert ctypes.c_uint64.from_address(address(copied, b"dltensor_versioned") + 24).value == 2  # "is copied"
    one_row = paddle.to_dlpack(paddle.from_dlpack(np.from_dlpack(x)[::-1, ::2][:1]))
    assert min(strides(one_row)) > 0
    paddle.from_dlpack(one_row).zero_()
    assert x.tolist() == [[0, 1, 2], [0, 4, 0]]


@pytest.mark.parametrize("kind", [Foreign, Old])
def test_to_tensor_copies_another_librarys_tensor(kind):
    array = np.arange(6.0).reshape(2, 3)
    x, narrow = paddle.to_tensor(kind(array.T), stop_gradient=False), paddle.to_tensor(kind(array), "int8")
    expected = [array.T.copy(), array.astype("int8")]
    array[:] = 9
    assert_same_bits([x, narrow], expected)
    assert x.is_contiguous() and x.is_leaf and not x.stop_gradient


def test_to_tensor_tells_another_class_called_tensor_from_its_own():
    with pytest.raises(TypeError, match=r"not a other\.Tensor"):
        paddle.to_tensor(type("Tensor", (), {"__module__": "other"})())


def test_a_view_that_pytorch_negates_lazily_is_refused():
    foreign = Foreign(np.ones(2))
    foreign.resolve_neg, foreign.is_neg = None, lambda: True
    with pytest.raises(BufferError, match="resolve_neg"):
        paddle.to_tensor(foreign)


def test_what_is_refused():
    with pytest.raises(TypeError, match="list"):
        paddle.from_dlpack([1])
    with pytest.raises(TypeError, match="uint16"):
        paddle.from_dlpack(np.ones(2, "uint16"))
    capsule = np.ones(2).__dlpack__(max_version=(1, 0))
    fields = (ctypes.c_int32 * 11).from_address(address(capsule, b"dltensor_versioned"))
    for at, wrong, message in ((0, 2, "of DLPack 2"), (10, 8, "device of DLPack's kind 8")):
        right, fields[at] = fields[at], wrong
        with pytest.raises(BufferError, match=message):
            paddle.from_dlpack(capsule)
        fields[at] = right
    assert paddle.from_dlpack(capsule).tolist() == [1, 1]
    with pytest.raises(ValueError, match="only once"):
        paddle.from_dlpack(capsule)
