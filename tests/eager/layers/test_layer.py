"""`Layer`, its containers, parameters and their names."""

import copy
import pickle

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from oarlock.nn import initializer
from oarlock.utils import unique_name


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(2, 3)
        self.rest = nn.Sequential(nn.ReLU(), nn.Linear(3, 2))
        self.again = self.first
        self.scale = self.create_parameter([1], default_initializer=initializer.Constant(2))
        self.register_buffer("offset", paddle.ones([2]))
        self.scratch = paddle.zeros([2])

    def forward(self, x, shift=0):
        return self.rest(self.first(x)) * self.scale + self.offset + shift


def names(pairs):
    return [name for name, _ in pairs]


def snapshot(layer):
    return {key: tensor.numpy() for key, tensor in layer.state_dict().items()}


def test_walks_give_shared_members_once_and_the_state_under_every_path():
    net = Net()
    assert names(net.named_parameters()) == [
        "scale",
        "first.weight",
        "first.bias",
        "rest.1.weight",
        "rest.1.bias",
    ]
    assert names(net.named_parameters("net", include_sublayers=False)) == ["net.scale"]
    assert names(net.named_parameters(remove_duplicate=False))[-2:] == ["again.weight", "again.bias"]
    assert names(net.named_sublayers(include_self=True)) == ["", "first", "rest", "rest.0", "rest.1"]
    assert names(net.named_children()) == ["first", "rest"]
    assert names(net.named_buffers()) == ["offset", "scratch"]
    assert list(net.state_dict())[:3] == ["scale", "offset", "first.weight"]
    assert net.state_dict()["again.bias"] is net.first.bias is net.get_parameter("first.bias")
    assert "scratch" in net.to_static_state_dict() and "scratch" not in net.state_dict()


def test_apply_goes_from_the_inside_out():
    seen = []
    Net().apply(lambda layer: seen.append(type(layer).__name__))
    assert seen == ["Linear", "ReLU", "Linear", "Sequential", "Net"]


def test_modes_reach_every_sublayer():
    net = Net()
    assert {layer.training for layer in net.eval().sublayers(include_self=True)} == {False}
    assert {layer.training for layer in net.train().sublayers(include_self=True)} == {True}


def test_assigning_to_a_buffer_rebinds_it_and_keeps_it_persistable():
    net, new = Net(), paddle.zeros([5])
    old, net.offset = net.offset, new
    assert net.state_dict()["offset"] is new and old.tolist() == [1, 1]
    net.offset = None
    assert "offset" not in net.state_dict()
    net.offset = old
    assert net.state_dict()["offset"] is old


def test_a_name_moves_between_tables():
    net = Net()
    net.plain = 3
    net.plain = paddle.ones([1])
    assert "plain" in net._buffers and "plain" not in vars(net)
    net.plain = paddle.create_parameter([1], "float32")
    assert "plain" not in net._buffers and net.state_dict()["plain"] is net.plain
    del net.plain
    assert not hasattr(net, "plain")


@pytest.mark.parametrize(
    ("change", "error", "match"),
    [
        (lambda net: setattr(net, "scale", paddle.ones([1])), TypeError, "'scale'.*Parameter"),
        (lambda net: setattr(net, "first", 3), TypeError, "'first'.*Layer"),
        (lambda net: setattr(net, "offset", 3), TypeError, "'offset'.*Tensor"),
        (lambda net: net.add_parameter("a.b", None), KeyError, "dot"),
        (lambda net: net.add_parameter("first", net.scale), KeyError, "first"),
        (lambda net: net.register_buffer("new", net.scale), TypeError, "Parameter"),
        (lambda net: net.add_sublayer("new", 3), AssertionError, "int"),
        (lambda net: net.get_sublayer("rest.7"), AttributeError, "7"),
        (lambda net: net.missing, AttributeError, "missing"),
        (lambda net: net.create_parameter([2], dtype="int32"), TypeError, "initializer"),
        (lambda net: net.create_parameter([-1]), ValueError, "-1"),
        (lambda net: net.to("xpu"), ValueError, "xpu"),
        (lambda net: net.rest[2], IndexError, "2"),
        (lambda net: nn.Layer()(1), NotImplementedError, "forward"),
        (lambda net: setattr(object.__new__(Net), "a", net), ValueError, "__init__"),
        (lambda net: initializer.Assign([1, 2])(net.scale), ValueError, r"\[2\].*\[1\]"),
    ],
)
def test_misuse_raises(change, error, match):
    with pytest.raises(error, match=match):
        change(Net())


def test_properties_work_and_show_their_own_errors():
    class Wrapped(Net):
        broken = property(lambda self: self.first.typo)
        alias = property(lambda self: self.offset, lambda self, value: setattr(self, "offset", value))

    net, new = Wrapped(), paddle.zeros([2])
    net.alias = new
    assert net.offset is new and "alias" not in net._buffers
    with pytest.raises(AttributeError, match="typo"):
        _ = net.broken


def test_an_instance_attribute_replaces_forward():
    net = Net()
    net.forward = lambda x: x + 1
    assert net(1) == 2


def test_hooks_change_inputs_and_outputs_in_order_until_removed():
    layer = nn.Identity()
    handles = [
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0] + "b"),
        layer.register_forward_pre_hook(lambda _, inputs: (inputs[0] + "a",), prepend=True),
        layer.register_forward_post_hook(lambda _, inputs, out: None),
        layer.register_forward_post_hook(lambda _, inputs, out: out + "|" + inputs[0]),
    ]
    assert layer("") == "ab|ab"
    for handle in handles * 2:
        handle.remove()
    assert layer("") == ""


def test_hooks_can_see_keywords_and_failures():
    net, x, seen = Net(), paddle.ones([1, 2]), []
    expected = net(x, shift=3)
    net.register_forward_pre_hook(lambda _, args, kwargs: (args, {"shift": 3}), with_kwargs=True)
    net.register_forward_post_hook(lambda *call: seen.append(call[2]), with_kwargs=True, always_call=True)
    net.register_forward_post_hook(lambda *call: seen.append("ordinary"))
    assert_same_bits(net(x), expected)
    with pytest.raises(ValueError, match="matmul"):
        net(paddle.ones([1, 5]))
    assert seen == [{"shift": 3}, "ordinary", {"shift": 3}]


def test_loading_writes_into_the_same_tensors():
    source, net = Net(), Net()
    weight = net.first.weight
    assert net.set_state_dict({**snapshot(source), "StructuredToParameterName@@": {}}) == ([], [])
    assert net.first.weight is weight and not weight.stop_gradient
    assert_same_bits(snapshot(net), snapshot(source))


def test_loading_can_swap_a_layer_s_own_tensors():
    pair = nn.ParameterList([nn.Parameter(paddle.full([1], value)) for value in (1.0, 2.0)])
    pair.set_state_dict({"0": pair[1], "1": pair[0]})
    assert [p.item() for p in pair] == [2, 1]


def test_loading_reports_every_entry_that_it_skips():
    layer = nn.Sequential(nn.Linear(1, 2), nn.PReLU())
    given = {"0.weight": np.ones([3, 3], "float32"), "0.bias": np.ones(2, "float32"), "extra": np.ones(1)}
    with pytest.raises(RuntimeError, match="0.weight"):
        layer.load_state_dict(given, strict=False)
    assert layer[0].bias.tolist() == [0, 0]
    with pytest.warns(UserWarning, match=r"0.weight has the shape \[3, 3\].*1._weight is not found.*extra"):
        assert layer.set_state_dict(given) == (["0.weight", "1._weight"], ["0.weight", "extra"])
    assert layer[0].bias.tolist() == [1, 1]


def test_a_wrong_dtype_loads_nothing():
    layer = nn.Linear(1, 2)
    before = snapshot(layer)
    with pytest.raises(AssertionError, match="'bias'.*float64"):
        layer.set_state_dict({"weight": np.ones([1, 2], "float32"), "bias": np.ones(2)})
    assert_same_bits(snapshot(layer), before)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_is_equal_and_independent(duplicate):
    net, x = Net(), paddle.ones([1, 2])
    net.scale.trainable, net.first.bias.need_clip = False, False
    twin = duplicate(net)
    assert_same_bits(twin(x), net(x))
    assert twin.again is twin.first and isinstance(twin.scale, nn.Parameter)
    assert twin.scale.stop_gradient and not twin.first.bias.need_clip
    twin(x).sum().backward()
    twin.offset.zero_()
    assert twin.first.weight.grad is not None and net.first.weight.grad is None
    assert net.offset.tolist() == [1, 1]


def test_casting_keeps_the_objects_and_their_gradients():
    net = Net()
    weight = net.first.weight
    net(paddle.ones([1, 2])).sum().backward()
    once = weight.grad.numpy()
    net.register_buffer("count", paddle.zeros([1], "int64"))
    net.double()(paddle.ones([1, 2], "float64")).sum().backward()
    assert net.first.weight is weight and net.count.dtype is paddle.int64
    assert weight.grad.dtype is net.offset.dtype is paddle.float64
    np.testing.assert_allclose(weight.grad.numpy(), 2 * once, 1e-6)
    net.clear_gradients()
    assert not weight.grad.numpy().any()


def test_names_are_numbered_as_in_paddle():
    with unique_name.guard():
        net = Net()
        assert [p.name for p in net.parameters()][:4] == [
            "net_0.w_0",
            "linear_0.w_0",
            "linear_0.b_0",
            "linear_1.w_0",
        ]
        assert net.rest[0].full_name() == "re_lu_0"
        assert nn.Linear(1, 1, bias_attr="own").bias.name == "own"
        with pytest.raises(ValueError, match="own"):
            nn.Linear(1, 1, bias_attr="own")
        with unique_name.guard("inner/"):
            assert unique_name.generate("linear") == "inner/linear_0"
        assert unique_name.generate("linear") == "linear_4"


def test_an_attr_beats_the_global_initializer_which_beats_the_default():
    initializer.set_global_initializer(initializer.Constant(1), initializer.Constant(2))
    try:
        plain, chosen = nn.Linear(1, 1), nn.Linear(1, 1, initializer.Constant(3))
    finally:
        initializer.set_global_initializer(None)
    assert [p.item() for p in (plain.weight, plain.bias, chosen.weight, nn.Linear(1, 1).bias)] == [1, 2, 3, 0]


@pytest.mark.parametrize("kind", [initializer.XavierUniform, initializer.KaimingNormal])
def test_a_subclass_may_count_the_fans(kind):
    class Own(kind):
        def _compute_fans(self, var):
            return (100 * var.shape[0],) * 2

    weights = []
    for chosen in (kind(), Own()):
        paddle.seed(1)
        weights.append(nn.Linear(2, 2, chosen).weight.numpy())
    np.testing.assert_allclose(weights[1], weights[0] / 10, rtol=1e-5)


def test_bilinear_is_a_symmetric_tent():
    kernel = paddle.create_parameter([2, 1, 4, 4], "float32", default_initializer=initializer.Bilinear())
    tent = np.array([1, 3, 3, 1]) / 4
    np.testing.assert_array_equal(kernel.numpy()[1, 0], np.outer(tent, tent))


def test_truncated_normal_stays_within_its_bounds():
    values = paddle.zeros([5000])
    initializer.TruncatedNormal(1.0, 0.5, 0.9, 2.0)(values)
    assert 0.9 <= values.min() < 0.91 and 1.98 < values.max() <= 2


def test_a_layer_list_behaves_like_a_list():
    a, b, c, d = (nn.Linear(1, 1) for _ in range(4))
    layers = nn.LayerList([a, b]).append(c)
    layers.insert(1, d)
    assert list(layers) == [a, d, b, c] and list(layers[1:3]) == [d, b] and layers[-1] is c
    del layers[0]
    layers[-1] = a
    assert layers.pop(0) is d and list(layers) == [b, a]
    assert list(layers.state_dict()) == ["0.weight", "0.bias", "1.weight", "1.bias"]


def test_named_containers():
    a, b = nn.ReLU(), nn.Linear(1, 1, bias_attr=False)
    chain = nn.Sequential(("act", a), ("map", b))
    assert chain["map"] is chain.map is chain[1] is b and list(chain[:1]) == [a]
    assert repr(chain) == (
        "Sequential(\n  (act): ReLU()\n  (map): Linear(in_features=1, out_features=1, dtype=float32)\n)"
    )
    table = nn.LayerDict({"act": a})
    table.update([("map", b)])
    assert table.pop("act") is a and "act" not in table and list(table.state_dict()) == ["map.weight"]
    assert list(nn.ParameterDict({"w": b.weight}).state_dict()) == ["w"]


def test_load_state_dict_calls_a_subclass_s_set_state_dict():
    class Renaming(nn.PReLU):
        def set_state_dict(self, state_dict):
            return super().set_state_dict({f"_{key}": value for key, value in state_dict.items()})

    layer = Renaming()
    assert layer.load_state_dict({"weight": paddle.ones([1])}).missing_keys == []
    assert layer._weight.tolist() == [1]
    with pytest.warns(UserWarning, match="Skipped"), pytest.raises(RuntimeError, match="_other"):
        layer.load_state_dict({"other": paddle.ones([1])})


def test_a_pre_hook_can_add_and_remove_post_hooks():
    layer = nn.Identity()
    removed = layer.register_forward_post_hook(lambda _, inputs, out: out + "removed")

    def swap(layer, inputs):
        removed.remove()
        layer.register_forward_post_hook(lambda _, inputs, out: out + "added")

    layer.register_forward_pre_hook(swap)
    assert layer("") == "added"


def test_a_subclass_s_parameters_method_hides_none_from_casts_or_the_summary():
    class WeightOnly(nn.Linear):
        def parameters(self):
            return [self.weight]

    layer = WeightOnly(1, 1)
    assert paddle.summary(layer, [1, 1])["total_params"] == 2
    assert layer.to("cpu", "float64").bias.dtype == paddle.float64
    assert paddle.amp.decorate(layer, level="O2", dtype="bfloat16").bias.dtype == paddle.bfloat16
