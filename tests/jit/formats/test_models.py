"""`jit.save` and `jit.load`: a loaded model is the saved one, bit for bit."""

import collections
import copy
import subprocess
import sys
import warnings

import numpy as np
import pytest
from models import MODELS, tensor

import oarlock as paddle
from bits import assert_same_bits
from oarlock import jit, nn
from oarlock.jit.function.structure import leaves
from oarlock.static import InputSpec

ROWS = [InputSpec([None, 2])]


@pytest.fixture
def reloaded(tmp_path):
    """Op by op unless told otherwise, which spares compiling."""

    def reload(target, specs=None, backend="reference", **options):
        jit.save(target, tmp_path / "model", specs, **options)
        return jit.load(tmp_path / "model", backend=backend)

    return reload


FRESH = """
import sys, oarlock
results = {}
for name, calls in oarlock.load(sys.argv[1] + "/calls").items():
    model = oarlock.jit.load(sys.argv[1] + "/" + name)
    with oarlock.no_grad():
        results[name] = [model(*call) for call in calls], model.stats.host_ops
oarlock.save(results, sys.argv[1] + "/results")
"""


def test_a_process_without_the_source_gets_the_same_bits(tmp_path):
    expected, all_calls = {}, {}
    for name, make in MODELS.items():
        layer, specs, all_calls[name] = make()
        jit.save(layer, tmp_path / name, specs)
        assert layer.training
        expected[name] = [layer.eval()(*call) for call in all_calls[name]]
    paddle.save(all_calls, tmp_path / "calls")
    subprocess.run([sys.executable, "-c", FRESH, tmp_path], cwd=tmp_path, check=True)
    for name, (results, host_ops) in paddle.load(tmp_path / "results").items():
        assert_same_bits(results, expected.pop(name), name)
        assert host_ops == 0 or name == "lists"  # which selects by a mask
    assert not expected


def fine_tune(layer, calls, step=lambda function: function):
    paddle.seed(1)
    optimizer = paddle.optimizer.SGD(0.01, parameters=layer.parameters())

    def train(*call):
        outputs = [y for y in leaves(layer(*call)) if isinstance(y, paddle.Tensor)]
        penalty = sum(p.square().sum() for p in layer.parameters() if not p.stop_gradient)
        loss = sum(y.sin().sum() for y in outputs) + penalty
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    train = step(train)
    return [train(*call) for call in calls], dict(layer.state_dict()), paddle.rand([2])


@pytest.mark.parametrize(
    "name, mode, backend",
    [
        *((name, "train", "native") for name in ("mlp", "loop", "forces")),
        *((name, "train", "reference") for name in ("resnet", "transformer")),
        ("mlp", "eval", "reference"),
    ],
)
def test_fine_tuning_goes_as_it_would_with_the_source(reloaded, name, mode, backend):
    layer, specs, calls = MODELS[name]()
    loaded = reloaded(layer, specs, backend)
    assert not loaded.training
    assert_same_bits(*(fine_tune(getattr(model, mode)(), calls) for model in (loaded, layer)))


@pytest.mark.parametrize("name", ["mlp", "forces"])
def test_a_loaded_model_joins_a_captured_training_step(reloaded, name):
    layer, specs, calls = MODELS[name]()
    loaded = reloaded(layer, specs).train()
    captured = fine_tune(loaded, calls, jit.to_static(full_graph=True, backend="reference"))
    assert_same_bits(captured, fine_tune(layer, calls))
    assert loaded.stats.calls == 0


@pytest.mark.parametrize("name", ["mlp", "loop", "lists"])
def test_a_loaded_model_can_be_copied_changed_and_saved_again(reloaded, name):
    layer, specs, calls = MODELS[name]()
    first = reloaded(layer, specs)
    loaded = copy.deepcopy(first)
    for model in (layer, loaded):
        model.set_state_dict({key: x + 0.25 for key, x in first.state_dict().items()})
    again = reloaded(loaded)
    for training in (False, True):
        results = []
        for model in (again, layer):
            paddle.seed(2)
            results.append([model.train(training)(*call) for call in calls])
        assert_same_bits(*results)


def test_inputs_get_gradients_of_any_order(reloaded):
    layer = nn.Sequential(nn.Linear(2, 2), nn.Tanh())

    def second(model):
        x = tensor(3, 2, stop_gradient=False)
        (first,) = paddle.grad(model(x), x, create_graph=True)
        return first, paddle.grad(first, x)

    loaded = reloaded(layer, ROWS, "native")
    assert_same_bits(second(loaded), second(layer))
    with paddle.no_grad():
        assert loaded(tensor(3, 2, stop_gradient=False)).stop_gradient


Pair = collections.namedtuple("Pair", "low high")


def nested(batch, factor, extras, *, mode="sum"):
    total = batch["b"] * factor + batch["a"] - extras[0]
    return Pair(total.min(), total.max()), {1: [None, mode], "nan": float("nan")}


def test_arguments_and_results_keep_their_structure(reloaded):
    a, b, c = (tensor(2, seed=seed) for seed in range(3))
    loaded = reloaded(nested, [{"b": b, "a": InputSpec([None], name="first")}, 3, (c,)])
    expected = nested({"a": a, "b": b}, 3, [c])
    for got in (
        loaded({"a": a, "b": b}, 3, [c]),
        loaded(a, b, c.numpy()),
        loaded(extras_0=c, first=a, batch_0=b),
    ):
        assert_same_bits(got, expected)
        assert got[0]._fields == ("low", "high")


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda f, x: f(x, 4), ValueError, "fixed to 3"),
        (lambda f, x: f(), TypeError, r"\['x'\] are not given"),
        (lambda f, x: f(x, x), TypeError, "2 arguments"),
        (lambda f, x: f(x, x=x), TypeError, "second time"),
        (lambda f, x: f(y=x), TypeError, "no argument 'y'"),
        (lambda f, x: f([1.0, 2.0]), TypeError, "must be a tensor"),
        (lambda f, x: f(x.numpy().astype("float64")), TypeError, "an array of float64"),
        (lambda f, x: f(x.astype("float64")), ValueError, r"saved as float32\[\?, 2\], but float64\[3, 2\]"),
        (lambda f, x: f(x.T), ValueError, r"float32\[2, 3\] is given"),
        (lambda f, x: f(x[0]), ValueError, r"float32\[2\] is given"),
        (lambda f, x: f.double()(x), ValueError, "`weight` was saved as float32"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(reloaded, call, error, message):
    class Scaled(nn.Linear):
        def forward(self, x, factor):
            return super().forward(x) * factor

    with pytest.raises(error, match=message):
        call(reloaded(Scaled(2, 2), [*ROWS, 3]), tensor(3, 2))


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_the_models_own_errors_are_kept(reloaded, backend):
    def checked(x, y):
        assert x.sum() > 0, "the sum is not positive"
        return x + y

    loaded = reloaded(checked, [InputSpec([None])] * 2, backend)
    with pytest.raises(AssertionError, match="the sum is not positive"):
        loaded(-paddle.ones([2]), paddle.ones([2]))
    with pytest.raises(ValueError, match="add: the sizes"):
        loaded(paddle.ones([2]), paddle.ones([3]))
    layer, specs, _ = MODELS["lists"]()
    with pytest.raises(IndexError):
        reloaded(layer, specs)(tensor(1, 4), paddle.to_tensor(2))


def test_a_size_need_not_make_sense_on_a_path_that_is_not_taken(reloaded):
    def padded(x):
        if x.shape[0] < 4:
            return paddle.zeros([4 - x.shape[0]]), "short"
        return [row * 2 for row in x[:2]]

    loaded = reloaded(padded, ROWS)
    for rows in (1, 6):
        assert_same_bits(loaded(tensor(rows, 2)), padded(tensor(rows, 2)))


def test_a_list_of_any_length_can_be_the_result(reloaded):
    def halvings(x):
        found = []
        while x.shape[0] > 1:
            found.append(x := x[::2])
        return found

    loaded = reloaded(halvings, ROWS)
    for rows in (1, 5):
        assert_same_bits(loaded(tensor(rows, 2)), halvings(tensor(rows, 2)))


class Stateful(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = nn.utils.weight_norm(nn.Linear(2, 2))
        self.second = self.tied = nn.Linear(2, 2)
        self.register_buffer("previous", paddle.zeros([2]))

    def forward(self, x):
        x[:, 0] = 1
        before, self.previous = self.previous, self.previous + x.detach().sum(0)
        return self.tied(self.first(x)), before


def test_state_and_writes_to_arguments_carry_over(reloaded):
    layer = Stateful()
    loaded, seen = reloaded(layer, ROWS), []
    assert loaded.tied.weight is loaded.second.weight
    for model in (loaded, layer):
        xs = [tensor(3, 2, seed=seed) for seed in range(2)]
        seen.append(([model(x) for x in xs], xs, dict(model.state_dict())))
    assert_same_bits(*seen)
    with pytest.raises(ValueError, match="shares its memory"):
        loaded(loaded.previous.reshape([1, 2]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "complex128", "int8", "bool"])
def test_weights_and_constants_of_every_kind(reloaded, dtype):
    table = (tensor(2, 2) * 3).astype(dtype)
    function = lambda x: paddle.concat([x, table.T, paddle.to_tensor(np.eye(2)).astype(dtype)])
    assert_same_bits(reloaded(function, [table])(table), function(table))


class Codec(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    @jit.to_static(input_spec=ROWS)
    def encode(self, x):
        return self.linear(x)

    def forward(self, x, labels=None):
        return (self.encode(x) - labels).sum() if self.training else -self.encode(x)


def test_other_captured_methods_are_saved_too(reloaded):
    layer, x = Codec().eval(), tensor(3, 2)
    loaded = reloaded(reloaded(layer, ROWS))
    assert_same_bits([loaded(x), loaded.encode(x)], [layer(x), layer.linear(x)])
    with pytest.raises(RuntimeError, match="only after eval"):
        loaded.train()(x)
    with pytest.raises(NotImplementedError, match=r"it has \['encode'\]"):
        reloaded(layer, skip_forward=True)(x)


def test_a_weight_that_was_frozen_says_that_it_gets_no_gradient(reloaded):
    layer = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1D(2))
    layer[0].bias.stop_gradient = True
    loaded = reloaded(layer, ROWS).requires_grad_(True)
    with warnings.catch_warnings(record=True, action="always") as caught:
        loaded(tensor(3, 2)).sum().backward()
    assert [str(warning.message)[:19] for warning in caught] == ["`0.bias` was frozen"]
    assert [name for name, p in loaded.named_parameters() if p.grad is not None] == [
        "0.weight",
        "1.weight",
        "1.bias",
    ]


@pytest.mark.parametrize("name", ["a b/v1.2 final", "模型/الشبكة.json"])
def test_any_path_serves(tmp_path, name):
    layer = nn.Linear(2, 2)
    jit.save(layer, str(tmp_path / name), ROWS)
    (file,) = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert file == tmp_path / f"{name}.oarlock.safetensors"
    for state in (
        jit.load(tmp_path / name).state_dict(),
        jit.load(file).state_dict(),
        paddle.load(tmp_path / name),
    ):
        assert_same_bits(state, layer.state_dict())


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda path: jit.save(nn.ReLU(), f"{path}/", ROWS), ValueError, "names no file"),
        (lambda path: jit.save(nn.ReLU(), 3, ROWS), TypeError, "a path is"),
        (lambda path: jit.save(nn.ReLU(), path), ValueError, "needs an input_spec"),
        (lambda path: jit.save({}, path), TypeError, "a Layer, a method or a function"),
        (lambda path: jit.save(nn.ReLU(), path, [object()]), TypeError, "one of them is"),
        (lambda path: jit.save(nn.Linear(3, 3), path, ROWS), ValueError, "matmul"),
        (lambda path: jit.save(nn.ReLU(), path, ROWS, output_spec=[1]), ValueError, "output_spec"),
        (lambda path: jit.save(lambda x: print(x), path, ROWS), jit.CaptureError, "`print`"),
        (lambda path: jit.load(path), FileNotFoundError, "model.oarlock.safetensors"),
        (lambda path: jit.load(path, model_filename="m"), ValueError, "model_filename"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, call, error, message):
    with pytest.raises(error, match=message):
        call(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_dict_keeps_its_order_if_the_function_goes_through_it(reloaded):
    joined, a, b = lambda parts: paddle.concat(list(parts.values())), tensor(1), tensor(2)
    loaded = reloaded(joined, [{"b": b, "a": a}])
    assert_same_bits(loaded({"b": b, "a": a}), joined({"b": b, "a": a}))
    with pytest.raises(ValueError, match=r"keys in the order \['b', 'a'\]"):
        loaded({"a": a, "b": b})


@pytest.mark.parametrize("tie", [lambda weight: weight * 2, lambda weight: weight.detach().T])
def test_saving_warns_of_a_tie_that_a_file_cannot_hold(reloaded, tie):
    layer = nn.Linear(2, 2)
    tied = tie(layer.weight)
    with pytest.warns(UserWarning, match="`constant`.*: tied to other tensors"):
        reloaded(lambda x: layer(x) @ tied, ROWS)


def test_a_layers_own_train_and_eval_are_not_silently_passed_over(reloaded):
    class FrozenNorm(nn.Sequential):
        def train(self):
            return super().train()[0].eval()

        def eval(self):
            return super().eval()

    layer, x = FrozenNorm(nn.BatchNorm1D(2)).eval(), tensor(3, 2)
    with pytest.raises(RuntimeError, match=r"FrozenNorm has a train\(\) of its own"):
        reloaded(layer, ROWS).train()(x)
    layer.train()
    with pytest.warns(UserWarning, match=r"FrozenNorm has an eval\(\) of its own"):
        assert_same_bits(reloaded(layer, ROWS).train()(x), layer(x))


@pytest.mark.parametrize("order", [("total", "part"), ("part", "total")], ids="-".join)
def test_a_model_saved_after_a_keyword_call_takes_arguments_in_the_order_of_its_signature(order, tmp_path):
    class Difference(nn.Layer):
        def forward(self, total, part):
            return total - part

    net, given = (
        jit.to_static(Difference(), full_graph=True),
        {"total": paddle.to_tensor([5.0]), "part": paddle.to_tensor([2.0])},
    )
    net(**{name: given[name] for name in order})
    paddle.jit.save(net, str(tmp_path / "model"))
    assert paddle.jit.load(str(tmp_path / "model"))(given["total"], given["part"]).tolist() == [3]


def test_keyword_inputs_of_different_types_keep_their_names(reloaded):
    function = jit.to_static(lambda x, weight, *, index, bias: (x * weight)[index] + bias, full_graph=True)
    x, weight, index, bias = tensor(2), tensor(2, 1), paddle.to_tensor(1), tensor(1)
    expected = function(x, bias=bias, index=index, weight=weight)
    loaded = reloaded(function)
    assert_same_bits(loaded(x, weight, index, bias), expected)
    assert_same_bits(loaded(x, index=index, weight=weight, bias=bias), expected)


def test_a_training_graph_that_differs_only_by_the_sign_of_a_zero_is_kept(tmp_path):
    class Signed(nn.Layer):
        def forward(self, x):
            return 1 / (x * (-0.0 if self.training else 0.0))

    jit.save(Signed(), tmp_path / "model", [paddle.ones([])])
    loaded = jit.load(tmp_path / "model")
    loaded.train()
    assert loaded(paddle.ones([])).item() < 0


def test_a_message_keeps_words_that_look_like_symbols(tmp_path):
    def checked(s1):
        if s1.sum() < 0:
            raise ValueError("s1 must be positive")
        return s1 * 2

    jit.save(checked, tmp_path / "model", [paddle.ones([2])])
    with pytest.raises(ValueError, match="s1 must be positive"):
        jit.load(tmp_path / "model")(-paddle.ones([2]))
