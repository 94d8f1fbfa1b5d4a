"""What cannot be recorded from Paddle: random masks, aliasing, half precision, and where Paddle is wrong."""

import copy

import numpy as np
import pytest

import oarlock
import oarlock.nn.functional as F
from bits import assert_same_bits
from oarlock import nn
from oarlock.vision import models


def normal(rng, *shape, dtype="float32"):
    return oarlock.to_tensor(rng.normal(size=shape)).astype(dtype)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("mode, factor", [("upscale_in_train", 4 / 3), ("downscale_in_infer", 1)])
def test_dropout_keeps_its_share_and_uses_one_mask_both_ways(mode, factor, dtype):
    x = oarlock.ones([60, 90], dtype, requires_grad=True)
    out = F.dropout(x, 0.25, mode=mode)
    assert out.dtype == x.dtype
    assert set(out.numpy().flat) == {0, np.dtype(dtype).type(factor)}
    assert (out.numpy() != 0).mean() == pytest.approx(0.75, abs=0.02)
    np.testing.assert_array_equal(oarlock.grad(out, x)[0], out)


@pytest.mark.parametrize(
    "layer, rank, varying",
    [
        (nn.Dropout(axis=2), 3, {2}),
        (nn.Dropout(axis=[0, 2]), 3, {0, 2}),
        (nn.Dropout2D(), 4, {0, 1}),
        (nn.Dropout2D(data_format="NHWC"), 4, {0, 3}),
        (nn.Dropout3D(), 5, {0, 1}),
    ],
)
def test_dropout_mask_varies_along_its_axes_only(layer, rank, varying):
    out = layer(oarlock.ones([9] * rank)).numpy()
    assert {axis for axis in range(rank) if np.diff(out, axis=axis).any()} == varying


def test_dropout_in_place_and_of_infinities():
    x = oarlock.full([50], np.inf)
    assert F.dropout(x, oarlock.to_tensor([0.5]), inplace=True) is x
    assert set(x.numpy()) == {0, np.inf}


def test_alpha_dropout_keeps_mean_and_variance(rng):
    out = nn.AlphaDropout(0.3)(normal(rng, 20000)).numpy()
    assert (out.mean(), out.var()) == pytest.approx((0, 1), abs=0.04)


def test_recurrent_dropout_acts_between_layers_in_training_only(rng):
    x, single, deep = normal(rng, 2, 3, 4), nn.GRU(4, 4, dropout=0.5), nn.GRU(4, 4, 2, dropout=0.5)
    repeats = lambda net: np.array_equal(net(x)[0], net(x)[0])
    assert repeats(single) and not repeats(deep) and repeats(deep.eval())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.dropout(x, training=False),
        lambda x: F.pad(x, [0, 0, 0, 0]),
        lambda x: F.pad(x, [0, 0, 0, 0], "circular"),
        lambda x: F.interpolate(x, scale_factor=1),
        lambda x: F.pixel_shuffle(x, 1),
        lambda x: F.channel_shuffle(x, 1),
    ],
)
def test_a_function_that_changes_nothing_still_copies(function):
    x = oarlock.ones([1, 2, 2, 2])
    function(x).zero_()
    assert x.numpy().all()


def test_overwriting_the_input_of_a_norm_is_noticed(rng):
    x = normal(rng, 2, 4, 3)
    out = nn.GroupNorm(2, 4)(x)
    x.zero_()
    with pytest.raises(RuntimeError, match="overwritten"):
        out.sum().backward()


def test_updating_statistics_leaves_an_earlier_gradient_alone(rng):
    layer, x = nn.BatchNorm1D(3), normal(rng, 5, 3)
    out = layer.eval()(x)
    layer.train()(x + 10)
    out.sum().backward()
    np.testing.assert_allclose(layer.weight.grad, x.sum(0), 1e-4)


def test_norm_keeps_its_accuracy_far_from_zero(rng):
    x = normal(rng, 4, 512) + 1000
    exact = x.numpy().astype("float64")
    expected = (exact - exact.mean(1, keepdims=True)) / exact.std(1, keepdims=True)
    np.testing.assert_allclose(F.layer_norm(x, 512), expected, atol=3e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("make", [nn.BatchNorm1D, nn.LayerNorm, nn.InstanceNorm1D])
def test_norm_of_halves_rounds_once(rng, make, dtype):
    x = normal(rng, 3, 4, 4, dtype=dtype) * 300
    out = make(4)(x)
    assert out.dtype == x.dtype
    np.testing.assert_array_equal(out, make(4)(x.astype("float32")).astype(dtype))


def test_batch_norm_of_one_value_gives_the_bias_and_of_none_changes_nothing():
    layer = nn.BatchNorm1D(2, bias_attr=nn.initializer.Constant(3.0))
    assert layer(oarlock.ones([0, 2])).shape == [0, 2]
    assert (layer._mean.tolist(), layer._variance.tolist()) == ([0, 0], [1, 1])
    assert layer(oarlock.to_tensor([[5.0, 7.0]])).tolist() == [[3, 3]]


@pytest.mark.parametrize(
    "function",
    [F.instance_norm, lambda x, **layout: F.interpolate(x, [2, 5], mode="area", **layout)],
    ids=["instance_norm", "area"],
)
def test_channels_last_is_honoured_where_paddle_ignores_it(rng, function):
    x = normal(rng, 2, 3, 4, 2)
    expected = function(x.moveaxis(3, 1)).moveaxis(1, 3)
    np.testing.assert_allclose(function(x, data_format="NHWC"), expected, 1e-5, 1e-6)


def test_instance_norm_by_stored_statistics(rng):
    x, mean, variance = normal(rng, 2, 3, 4), normal(rng, 3), oarlock.full([3], 4.0)
    out = F.instance_norm(x, mean, variance, use_input_stats=False, eps=0.0)
    np.testing.assert_allclose(out, (x - mean[:, None]) / 2)


def test_sync_batch_norm_takes_over_the_parameters(rng):
    net, x = nn.Sequential(nn.Sequential(nn.BatchNorm2D(2, weight_attr=False))), normal(rng, 3, 2, 2, 2)
    expected, before = net(x), net.state_dict()
    assert nn.SyncBatchNorm.convert_sync_batchnorm(net) is net and type(net[0][0]) is nn.SyncBatchNorm
    assert {key: id(p) for key, p in net.state_dict().items()} == {key: id(p) for key, p in before.items()}
    np.testing.assert_array_equal(net(x), expected)


def test_embedding_starts_with_a_zero_padding_row_or_with_given_weights():
    assert (nn.Embedding(3, 2, -1).weight.numpy() == 0).all(1).tolist() == [False, False, True]
    given = nn.Embedding(3, 2, _weight=oarlock.ones([3, 2]), _freeze=True)
    assert given.weight.numpy().all() and given.weight.stop_gradient


def test_weight_norm_changes_no_output_when_added_copied_or_removed(rng):
    layer, x = nn.Linear(3, 2), normal(rng, 4, 3)
    expected = layer(x)
    np.testing.assert_allclose(nn.utils.weight_norm(layer)(x), expected, 1e-5, 1e-6)
    with pytest.raises(RuntimeError, match="already"):
        nn.utils.weight_norm(layer)
    np.testing.assert_array_equal(copy.deepcopy(layer)(x), layer(x))
    np.testing.assert_allclose(nn.utils.remove_weight_norm(layer)(x), expected, 1e-5, 1e-6)
    assert list(layer.state_dict()) == ["bias", "weight"]


def test_clipping_can_refuse_an_infinite_gradient():
    x = oarlock.ones([2], requires_grad=True)
    (x * np.inf).sum().backward()
    with pytest.raises(RuntimeError, match="not finite"):
        nn.utils.clip_grad_norm_(x, 1.0, error_if_nonfinite=True)


def test_resnet50_has_its_published_size():
    assert sum(p.size for p in models.resnet50().parameters() if not p.stop_gradient) == 25_557_032


def test_fused_linear_can_store_its_weight_transposed(rng):
    layer, x = oarlock.incubate.nn.FusedLinear(3, 2, transpose_weight=True), normal(rng, 4, 3)
    nn.initializer.Constant(1.0)(layer.bias, layer.bias.block)
    np.testing.assert_allclose(layer(x), x.numpy() @ layer.weight.numpy().T + 1, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("make", "setting", "before", "after"),
    [
        (nn.Pad1D, "padding", 1, [2, 0]),
        (nn.MaxPool1D, "kernel_size", 1, 2),
        (nn.AdaptiveAvgPool1D, "output_size", 1, 2),
        (lambda mask: nn.AdaptiveMaxPool1D(1, mask), "return_mask", False, True),
        (lambda row: nn.Embedding(2, 1, row, _weight=oarlock.ones([2, 1])), "padding_idx", None, 1),
    ],
)
def test_an_assignment_to_a_setting_reaches_the_next_call(make, setting, before, after):
    layer = make(before)
    x = oarlock.ones([1, 1, 4], "int64" if isinstance(layer, nn.Embedding) else "float32")
    call = oarlock.jit.to_static(lambda: (layer(x), getattr(layer, setting)), full_graph=True)
    call()
    setattr(layer, setting, after)
    assert_same_bits(call(), (make(after)(x), after))


def test_the_states_of_an_lstm_cell_may_be_given_stacked():
    rnn, x, states = nn.RNN(nn.LSTMCell(3, 4)), oarlock.randn([2, 5, 3]), oarlock.randn([2, 2, 4])
    lengths = oarlock.to_tensor([3, 5])
    assert_same_bits(rnn(x, states, lengths), rnn(x, (states[0], states[1]), lengths))


def test_weight_norm_of_a_recurrent_layer_goes_on_its_cell():
    lstm = nn.LSTM(2, 3)
    with pytest.raises(NotImplementedError, match="weight of a cell"):
        nn.utils.weight_norm(lstm, "weight_hh_l0")
    nn.utils.weight_norm(lstm[0].cell, "weight_hh")
    lstm(oarlock.randn([1, 4, 2]))[0].sum().backward()
    assert lstm[0].cell.weight_hh_g.grad.abs().sum() > 0


def test_assigning_into_a_parameter_list_keeps_the_parameter_that_optimizers_hold():
    weight, wider = nn.Parameter(oarlock.ones([1])), nn.Parameter(oarlock.ones([2]))
    held = nn.ParameterList([weight])
    held[0] = nn.Parameter(oarlock.full([1], 3.0))
    assert held[0] is weight and weight.item() == 3 and weight.is_leaf and not weight.stop_gradient
    held[0] = wider
    assert held[0] is wider


def test_astype_leaves_buffers_of_integers():
    net = nn.Linear(1, 1)
    net.register_buffer("positions", oarlock.to_tensor([2049]))
    net.register_buffer("offset", oarlock.ones([1]))
    net.astype("float16")
    assert [x.dtype.label for x in (net.weight, net.offset, net.positions)] == ["float16", "float16", "int64"]


@pytest.mark.parametrize("stacked", [False, True])
def test_own_parts_of_a_transformer_get_a_mask_to_add(stacked):
    class Own(nn.Layer):
        def forward(self, x, key=None, value=None, src_mask=None):
            assert src_mask.tolist() == [0, -1e9]
            return x

    net = nn.TransformerEncoder(Own(), 1) if stacked else nn.TransformerEncoderLayer(4, 2, 4)
    net.self_attn = Own()
    net(oarlock.ones([1, 2, 4]), oarlock.to_tensor([1, 0]))


def test_build_once_runs_before_the_first_call():
    class Lazy(nn.Identity):
        def _build_once(self, x):
            seen.append(x)

    net, seen = Lazy(), []
    assert (net(1), net(2), seen) == (1, 2, [1])


def test_settings_that_scripts_assign_later():
    conv, lstm = nn.Conv2D(1, 1, 3, padding=1), nn.LSTM(2, 2)
    conv._dilation, conv._updated_padding, lstm.time_major = [2, 2], [2, 2], True
    assert conv(oarlock.ones([1, 1, 8, 8])).shape == [1, 1, 8, 8]
    assert lstm(oarlock.ones([5, 3, 2]))[1][0].shape == [1, 3, 2]


@pytest.mark.parametrize(
    "act, expected",
    [("hard_sigmoid", [0.3, 0.7]), ("leaky_relu", [-0.02, 1]), ("hard_shrink", [-1, 1]), (None, [-1, 1])],
)
def test_an_act_has_the_older_defaults_and_may_be_assigned(act, expected):
    made, changed = nn.BatchNorm(1, act, epsilon=0), nn.BatchNorm(1, "relu", epsilon=0)
    changed._act = act
    for layer in (made, changed):
        np.testing.assert_allclose(layer(oarlock.to_tensor([[-1.0], [1.0]])).flatten(), expected, 1e-6)


def test_the_settings_of_losses_under_paddles_names():
    x, label, weight = oarlock.ones([2, 2]), oarlock.to_tensor([0, 1]), oarlock.to_tensor([2.0, 3.0])
    nll, poisson = nn.NLLLoss(), nn.PoissonNLLLoss()
    nll._weight, nll._ignore_index, nll._reduction = weight, 1, "none"
    assert nll(x, label).tolist() == [-2, 0]
    poisson._log_input, poisson._full, poisson._epsilon, poisson._reduction = False, True, 0.5, "sum"
    assert_same_bits(poisson(x, x * 3), F.poisson_nll_loss(x, x * 3, False, True, 0.5, "sum"))


def test_a_padding_layer_reads_pairs_for_every_axis_from_the_first():
    assert nn.ZeroPad2D([1, 2, 0, 1])(oarlock.ones([3, 4])).shape == [6, 5]


@pytest.mark.parametrize("kind", [nn.SimpleRNNCell, nn.GRUCell, nn.LSTMCell])
def test_the_biases_of_a_cell_may_be_removed(kind):
    cell, x = kind(2, 3, bias_ih_attr=False, bias_hh_attr=False), oarlock.ones([1, 2])
    expected = cell(x)
    cell.bias_ih = cell.bias_hh = None
    assert_same_bits(cell(x), expected)


def test_a_mask_covers_the_positions_below_a_fractional_length():
    assert F.sequence_mask(oarlock.to_tensor([1.5, 2.0, 0.2]), 3).sum(1).tolist() == [2, 2, 1]
