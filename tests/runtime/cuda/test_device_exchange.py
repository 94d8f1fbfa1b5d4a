"""A GPU's memory, shared with other libraries. CuPy stands for them."""

from types import SimpleNamespace

import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock.runtime import capsules
from oarlock.runtime.cuda import machine


class Foreign:
    """Another library's array over the memory of `x`. It says what it is told to, and notes the streams given."""

    def __init__(self, x, kind=capsules.ON_GPU, flags=0):
        self.array, self.kind, self.flags, self.streams = machine.current().from_dlpack(x), kind, flags, []

    def __dlpack_device__(self):
        return self.kind, 0

    def __dlpack__(self, **options):
        self.streams.append(options.get("stream"))
        capsule = self.array.__dlpack__(**options)
        header = capsules.header(capsule)
        header.tensor.device_kind, header.flags = self.kind, self.flags
        return capsule


def sources(foreign):
    return foreign, foreign.__dlpack__(max_version=(1, 0))


def test_read_only_memory_is_copied(either):
    x = paddle.to_tensor([1.0, 2.0], place="gpu")
    for source in sources(Foreign(x, flags=capsules.READ_ONLY)):
        copy = paddle.from_dlpack(source).scale_(2)
        assert (copy.place, copy.tolist(), x.tolist()) == (x.place, [2, 4], [1, 2])
    with pytest.raises(BufferError, match="read-only"):
        paddle.from_dlpack(Foreign(x, flags=capsules.READ_ONLY), copy=False)


@pytest.mark.parametrize("kind", [capsules.ON_GPU, capsules.MANAGED])
def test_managed_memory_is_the_gpus_too(kind, either):
    x = paddle.to_tensor([1.0, 2.0], place="gpu")
    foreign = Foreign(x, kind)
    for source in sources(foreign):
        assert paddle.from_dlpack(source).scale_(2).place is x.place
    assert x.tolist() == [4, 8] and foreign.streams == [None, machine.current().stream().ptr or 1]


def test_strided_memory_is_shared(either):
    x = paddle.arange(6.0).reshape([2, 3]).cuda()
    shared = paddle.from_dlpack(Foreign(x.T), copy=False)
    shared[0] = 9
    assert (x.tolist(), shared.flatten().tolist()) == ([[9, 1, 2], [9, 4, 5]], [9, 9, 1, 4, 2, 5])


def test_a_copy_is_exported_when_one_is_asked_for_or_needed(either):
    x = paddle.to_tensor([1.0, 2.0], place="gpu")
    capsule = x.__dlpack__(max_version=(1, 0), copy=True)
    assert capsules.header(capsule).flags == capsules.IS_COPIED
    with pytest.warns(UserWarning, match="negative step"):
        copies = [paddle.from_dlpack(capsule), paddle.from_dlpack(paddle.to_dlpack(x[::-1]))]
    x.zero_()
    assert [(copy.place, copy.tolist()) for copy in copies] == [(x.place, [1, 2]), (x.place, [2, 1])]


def test_bfloat16_passes_through_dlpack_and_not_as_bytes_of_no_type(either):
    x = paddle.to_tensor([1.0, -2.5], "bfloat16", "gpu")
    with pytest.raises(AttributeError, match="bfloat16.*DLPack"):
        x.__cuda_array_interface__  # noqa: B018
    theirs = machine.current().from_dlpack(x)
    shared, copied = paddle.from_dlpack(theirs), paddle.to_tensor(theirs, place="gpu")
    assert_same_bits([shared, copied], [x, x])
    x.zero_()
    assert [item.astype("float32").tolist() for item in (shared, copied)] == [[0, 0], [1, -2.5]]


def test_to_tensor_copies_an_array_that_has_only_the_cuda_array_interface(either):
    x = paddle.to_tensor([1.0, 2.0], place="gpu")
    copy = paddle.to_tensor(SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__), place="gpu")
    x.zero_()
    assert copy.tolist() == [1, 2]


def test_a_tensor_tells_its_device_address_and_strides(card):
    x = paddle.ones([2, 3], device="gpu")
    assert (x.is_cuda, x.get_device(), x.T.strides) == (True, 0, [1, 3])
    assert x[1].data_ptr() - 12 == x.data_ptr() == x.__cuda_array_interface__["data"][0]
