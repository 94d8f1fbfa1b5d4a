"""Each saving that the compiler makes is really made, and changes no bit."""

import numpy as np
import pytest

import oarlock
import oarlock.nn.functional as F
from bits import assert_same_bits
from oarlock.runtime.cpu import executable, row_tiling
from oarlock.runtime.cpu.kernels.tiles import multiply_tiles
from oarlock.runtime.cpu.support import support
from oarlock.runtime.plan.plan import Launch


@pytest.fixture
def tensors(rng):
    return lambda *shapes: [
        oarlock.to_tensor(rng.normal(size=s), "float32", stop_gradient=False) for s in shapes
    ]


@pytest.fixture
def schedules(monkeypatch):
    """The block and the memory layout of each graph that is compiled."""
    found, lay_out = [], executable.lay_out

    def note(block, boxed):
        found.append((block, lay_out(block, boxed)))
        return found[-1][1]

    monkeypatch.setattr(executable, "lay_out", note)
    return found


@pytest.fixture
def scheduled(schedules):
    def scheduled(function, *args, grad=False):
        with oarlock.set_grad_enabled(grad):
            assert_same_bits(oarlock.jit.to_static(function, full_graph=True)(*args), function(*args))
        (only,) = schedules
        return only

    return scheduled


def launches(block):
    return [step for step in block.steps if type(step) is Launch]


def kernels(block):
    return [launch.generator.__name__ for launch in launches(block)]


@pytest.mark.parametrize("shape", [(2, 5, 33), (1, 300), (70, 600)])
def test_a_product_does_the_loop_that_follows_it(scheduled, tensors, shape):
    def layer(x, w, bias):
        before = x @ w.T + bias
        return before, F.gelu(before) > 0.5

    block, _ = scheduled(layer, *tensors(shape, (71, shape[-1]), (71,)))
    assert kernels(block) == ["multiply_tiles"]


def test_a_running_sum_of_products_takes_the_memory_of_one(scheduled, tensors):
    block, layout = scheduled(
        lambda x, y: sum(x[at] @ y[at] for at in range(9)), *tensors((9, 64, 8), (9, 8, 64))
    )
    assert kernels(block) == ["multiply_tiles"] * 9 and layout.size < 2 * 64 * 64 * 4


def test_the_gradients_of_slices_are_written_side_by_side(scheduled, tensors):
    def slopes(x, factor):
        gates = [(part * factor).sum() for part in x.split(4, axis=1)]
        return oarlock.grad(gates, x)[0].detach()

    x, factor = tensors((6, 80), (6, 20))
    factor = oarlock.where(factor > 0, factor, oarlock.full([], -0.0)).detach()
    block, layout = scheduled(slopes, x, factor, grad=True)
    assert len(launches(block)) == 4 and layout.size == 0


def test_heads_are_merged_without_a_copy(scheduled, tensors):
    merge = lambda weights, values: (weights @ values).transpose([0, 2, 1, 3]).flatten(2)
    block, _ = scheduled(merge, *tensors((2, 3, 9, 9), (2, 3, 9, 20)))
    assert kernels(block) == ["multiply_tiles"]


def test_images_stay_channels_last_between_convolutions(scheduled, tensors):
    def net(x, filters):
        for _ in range(3):
            x = F.conv2d(x, filters, padding=1)
            x = F.relu(x - x.mean([2, 3], keepdim=True))
        return x.mean([2, 3])

    block, _ = scheduled(net, *tensors((2, 32, 5, 5), (32, 32, 3, 3)))
    transposed = [
        launch.views[0].size for launch in launches(block) if launch.generator.__name__ == "_transpose"
    ]
    assert 2 * 32 * 5 * 5 not in transposed and kernels(block).count("multiply_tiles") == 3


@pytest.mark.parametrize("turns", [0, 3])
def test_what_a_loop_does_not_change_is_done_ahead_of_it(scheduled, tensors, turns):
    def relax(x, u, w, turns):
        z = x
        while turns > 0:
            z, turns = oarlock.tanh(z @ w.T + x @ u), turns - 1
        return z

    block, _ = scheduled(relax, *tensors((4, 32), (32, 32), (32, 32)), oarlock.to_tensor(turns))
    (body,) = [inner for step in block.steps for inner in getattr(step, "blocks", ())]
    (product,) = [launch for launch in launches(body) if launch.generator is multiply_tiles]
    assert product.options[0].reading.name == "DIRECT" and "_transpose" not in kernels(body)


def test_a_variable_that_may_be_unbound_is_not_read_ahead_of_its_loop():
    def function(x, turns):
        if turns > 0:
            y = x * 2
        while turns > 0:
            x, turns = x + y.exp(), turns - 1
        return x

    captured, x = oarlock.jit.to_static(function, full_graph=True), oarlock.ones([50])
    for turns in map(oarlock.to_tensor, (0, 2)):
        assert_same_bits(captured(x, turns), function(x, turns))


def test_cheap_residuals_are_computed_again_to_any_order(schedules, tensors):
    def function(x, gain):
        h = x * gain + 1
        return (h * 0.5 * (1 + oarlock.tanh(h * h * h))).sum()

    def derivatives(function, x, gain):
        first = oarlock.grad(function(x, gain), [x, gain])
        results = [function(x, gain)]
        for _ in range(3):
            results += oarlock.grad(results[-1].square().sum(), [x, gain], create_graph=True)
        return [*first, *results]

    x, gain = tensors((260, 256), (256,))
    captured = oarlock.jit.to_static(function, full_graph=True)
    assert_same_bits(derivatives(captured, x, gain * 0.1), derivatives(function, x, gain * 0.1))
    assert sum(getattr(result, "size", 0) == np.prod(x.shape) for result in schedules[0][0].results) == 1


def captured_with_open_sizes(function, *args):
    """The first argument keeps only its channels fixed."""
    spec = oarlock.static.InputSpec([None, args[0].shape[1], None, None])
    return oarlock.jit.to_static(
        function, [spec, *map(oarlock.static.InputSpec.from_tensor, args[1:])], full_graph=True
    )


def transposed_sizes(block):
    return [launch.views[0].size for launch in launches(block) if launch.generator.__name__ == "_transpose"]


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(
    ("groups", "kernel"), [(1, "multiply_tiles"), (2, "multiply_tiles"), (128, "_slide")]
)
def test_a_convolution_does_the_loop_that_follows_it(schedules, tensors, is_open, groups, kernel):
    def net(x, first, second, bias):
        x = F.conv2d(x, first)
        return F.relu(F.conv2d(x, second, bias, padding=1, groups=groups) + x).mean([2, 3])

    def inner(x, first, second, bias):
        return F.max_pool2d(
            F.relu(F.conv2d(F.conv2d(x, first), second, bias, padding=1, groups=groups)), 2
        ).sum([2, 3])

    args = tensors((2, 3, 6, 9), (128, 3, 1, 1), (128, 128 // groups, 3, 3), (128,))
    with oarlock.no_grad():
        for function in net, inner:
            captured = (
                captured_with_open_sizes(function, *args)
                if is_open
                else oarlock.jit.to_static(function, full_graph=True)
            )
            assert_same_bits(captured(*args), function(*args))
    block, _ = schedules[-1]
    (fused,) = [launch for launch in launches(block) if launch.generator.__name__ == kernel][-1:]
    assert "relu" in [node.op.name for node in fused.origin]
    # Neither the images nor the large filters are rearranged.
    assert all(type(size) is int and size <= 128 * 9 for size in transposed_sizes(block))


def test_images_stay_channels_last_through_a_decoder(scheduled, tensors):
    def net(x, filters, wide):
        skip = F.silu(F.group_norm(F.conv2d(x, filters, padding=1), 4))
        x = F.interpolate(F.max_pool2d(skip, 2), scale_factor=2, mode="bilinear")
        loss = F.conv2d(oarlock.concat([x, skip], 1), wide, padding=1).square().sum([2, 3]).sum()
        return oarlock.grad(loss, filters)[0].detach()

    block, _ = scheduled(net, *tensors((2, 3, 6, 10), (32, 3, 3, 3), (32, 64, 3, 3)), grad=True)
    assert not {2 * 32 * 6 * 10, 2 * 64 * 6 * 10, 2 * 32 * 3 * 5} & set(transposed_sizes(block))


def test_a_column_times_a_row_is_not_stored(scheduled, tensors):
    x, y = tensors((90, 40, 1), (90, 1, 50))
    block, layout = scheduled(lambda x, y: ((x @ y) ** 2).sum(-1), x, y)
    assert "multiply_tiles" not in kernels(block) and layout.size < 90 * 40 * 50


def test_a_column_times_a_row_keeps_the_signs_of_zeros(scheduled):
    x = oarlock.to_tensor([[-1e-30], [1e-30], [-0.0], [0.0], [float("inf")], [-2.0]])
    scheduled(lambda x: x @ x.T, x.tile([50, 1]))


@pytest.fixture
def one_thread(monkeypatch):
    """How many tiles a chain needs depends on the threads."""
    monkeypatch.setattr(row_tiling, "_TILES_PER_THREAD", max(4 // support().threads, 1))


@pytest.mark.parametrize("length", [512, 440])
def test_attention_does_not_store_its_scores(scheduled, tensors, one_thread, length):
    attend = lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True)
    _, layout = scheduled(attend, *tensors(*[(2, length, 8, 16)] * 3))
    assert layout.size < 16 * length * length * 4 / 2


def test_a_sum_over_a_middle_axis_is_tiled_with_the_product_before_it(scheduled, tensors, one_thread):
    _, layout = scheduled(lambda x, w: ((x @ w) ** 2).sum(1), *tensors((256, 100, 8), (8, 64)))
    assert layout.size < 256 * 100 * 64 * 4 / 2


def test_gathered_rows_are_tiled_and_their_indices_checked(schedules, tensors, one_thread):
    function = lambda table, index, w: (table[index] @ w).tanh().sum(-1)
    captured, (table, w) = oarlock.jit.to_static(function, full_graph=True), tensors((50, 128), (128, 8))
    index = oarlock.arange(8000) % 50
    with oarlock.no_grad():
        assert_same_bits(captured(table, index, w), function(table, index, w))
        assert schedules[0][1].size < 8000 * 128 * 4 / 2
        index[7777] = 50
        with pytest.raises(IndexError, match="index 50 is out of range"):
            captured(table, index, w)
