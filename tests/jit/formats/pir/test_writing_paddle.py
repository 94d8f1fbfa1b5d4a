"""Paddle's files as we write them. They are read back here; tools/exchange_models.py runs them in Paddle."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import recorded
from exchanged import EXAMPLES, arrays_for, assert_close, flat, specs_for
from op_table import OPS, op_cases

import oarlock as paddle
from oarlock import jit, static
from oarlock.jit.formats.pir.writing.model import pair_bytes  # noqa: F401  # it fills the table
from oarlock.jit.formats.pir.writing.writer import CONVERSIONS
from oarlock.static import InputSpec
from oracle.observing import seed_state

pytestmark = [pytest.mark.usefixtures("for_paddle"), pytest.mark.filterwarnings("error:jit.save")]
FILES = ["model.json", "model.oarlock.safetensors", "model.pdiparams"]


def through_paddles_files(target, specs, folder):
    jit.save(target, folder / "model", specs)
    return jit.load(folder / "model.json", backend="reference")


def forms(region):
    """Each op's name, with the number of its operands and results, and the names and kinds of its attributes."""
    for op in region["blocks"][0]["ops"]:
        if op["#"] != "p":
            for attr in op["A"]:
                items = attr["AT"]["D"] if attr["AT"]["#"] == "0.a_array" else [attr["AT"]]
                yield from ((op["#"], attr["N"], item["#"]) for item in items)
            if op["#"].startswith("1.") and "regions" not in op:
                yield (
                    op["#"],
                    len(op["I"]),
                    len(op["O"]),
                    frozenset(a["N"] for a in op["A"]) - {"struct_name"},
                )
            for inner in op.get("regions", ()):
                yield from forms(inner)


@pytest.fixture(scope="module")
def paddles_forms():
    return {
        form for name in recorded.names() for form in forms(recorded.program(name)["program"]["regions"][0])
    }


def assert_has_paddles_forms(folder, paddles_forms):
    """Paddle refuses an op with another set of attributes, or with an integer of another width."""
    known, data = {form[0] for form in paddles_forms}, json.loads((folder / "model.json").read_text())
    assert {form for form in forms(data["program"]["regions"][0]) if form[0] in known} <= paddles_forms


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_model_gives_its_results(name, tmp_path, paddles_forms):
    layer, calls = seed_state(EXAMPLES[name].make()).eval(), arrays_for(name, EXAMPLES[name])
    loaded = through_paddles_files(layer, specs_for(calls), tmp_path)
    assert_has_paddles_forms(tmp_path, paddles_forms)
    with paddle.no_grad():
        for given in calls:
            assert_close(
                flat(loaded(*given)), [y.numpy() for y in flat(layer(*map(paddle.to_tensor, given)))]
            )


@pytest.mark.parametrize(
    "op", [op for op in OPS if op in CONVERSIONS and not op.effect], ids=lambda op: op.name
)
def test_an_op_gives_its_results(op, tmp_path, paddles_forms):
    cases = op_cases(ops=[op])
    cases = [case for case in cases if case.dtype == cases[0].dtype][:2]
    settled = paddle.abs if op.name.endswith("any_signs") else paddle.assign
    call = lambda inputs: [settled(case.call(*given)) for case, given in zip(cases, inputs)]
    inputs = [case.inputs() for case in cases]
    loaded = through_paddles_files(call, [inputs], tmp_path)
    assert_has_paddles_forms(tmp_path, paddles_forms)
    assert_close(flat(loaded(*flat(inputs))), [y.numpy() for y in call(inputs)])


def test_lists_that_part_ways_stay_apart(tmp_path):
    def model(x):
        rows = []
        for at in range(x.shape[0]):
            rows.append(x[at])
        return paddle.stack([*rows, x[0] * 2]), paddle.stack([*rows, x[0] * 3]), paddle.stack(rows)

    x = paddle.randn([3, 2])
    assert_close(
        through_paddles_files(model, [InputSpec([None, 2])], tmp_path)(x), [y.numpy() for y in model(x)]
    )


def test_errors_and_random_numbers_are_kept(tmp_path):
    def model(x):
        if x.sum() > 10:
            raise ValueError("too large")
        return x + paddle.rand([2])

    loaded = through_paddles_files(model, [InputSpec([2])], tmp_path)
    first, second = (loaded(paddle.zeros([2])).numpy() for _ in range(2))
    assert ((first >= 0) & (first < 1) & (first != second)).all()
    with pytest.raises(ValueError, match="assertion"):
        loaded(paddle.full([2], 6.0))


def test_our_own_file_is_preferred_until_the_pair_changes(tmp_path):
    net, path = paddle.nn.Linear(2, 2), tmp_path / "model"
    jit.save(lambda x: {"out": net(x)}, path, [InputSpec([None, 2])])
    assert sorted(os.listdir(tmp_path)) == FILES
    assert list(jit.load(path)(paddle.ones([1, 2]))) == ["out"]
    jit.save(paddle.nn.Linear(2, 5), tmp_path / "other", [InputSpec([None, 2])])
    for suffix in ("json", "pdiparams"):
        os.replace(tmp_path / f"other.{suffix}", tmp_path / f"model.{suffix}")
    assert jit.load(path)(paddle.ones([1, 2])).shape == [1, 5]


class Counting(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", paddle.zeros([]))

    def forward(self, x):
        self.calls.add_(paddle.ones([]))
        return x


@pytest.mark.parametrize(
    "model, cause",
    [
        (lambda x: paddle.linalg.pinv(x), r"the op `pinv` \(.*test_writing_paddle.py:\d+"),
        (Counting(), "changes `calls`"),
        (lambda x: (x, "text"), "returns 'text'"),
    ],
)
def test_what_paddle_cannot_express_is_named_and_still_saved(model, cause, tmp_path):
    jit.save(paddle.nn.Linear(2, 2), tmp_path / "model", [InputSpec([2, 2])])
    with pytest.warns(UserWarning, match=f"Paddle's files are left out, because .*{cause}"):
        jit.save(model, tmp_path / "model", [InputSpec([2, 2])])
    assert os.listdir(tmp_path) == ["model.oarlock.safetensors"]
    np.testing.assert_allclose(flat(jit.load(tmp_path / "model")(paddle.eye(2)))[0], np.eye(2), atol=1e-6)


def test_another_json_file_is_not_overwritten(tmp_path):
    (tmp_path / "model.json").write_text('{"layers": 3}')
    with pytest.warns(UserWarning, match="model.json is there already"):
        jit.save(paddle.nn.Linear(2, 3), tmp_path / "model", [InputSpec([2])])
    assert (tmp_path / "model.json").read_text() == '{"layers": 3}'
    assert jit.load(tmp_path / "model").weight.shape == [2, 3]


def test_a_model_without_weights_leaves_no_parameters(tmp_path):
    jit.save(paddle.nn.Linear(2, 2), tmp_path / "model", [InputSpec([2])])
    jit.save(paddle.nn.ReLU(), tmp_path / "model", [InputSpec([2])])
    assert sorted(os.listdir(tmp_path)) == FILES[:2]


def test_the_whole_name_asks_for_our_file_alone(tmp_path):
    jit.save(paddle.nn.Linear(2, 2), tmp_path / FILES[1], [InputSpec([2])])
    assert os.listdir(tmp_path) == [FILES[1]]


def test_each_method_gets_a_pair(tmp_path):
    class Two(paddle.nn.Linear):
        @jit.to_static(input_spec=[InputSpec([2])])
        def shifted(self, x):
            return x + self.bias + 1

    jit.save(Two(2, 2), tmp_path / "model", [InputSpec([2])])
    os.unlink(tmp_path / FILES[1])
    assert jit.load(tmp_path / "model").shifted(paddle.ones([2])).tolist() == [2, 2]


def test_a_static_program_gets_a_pair(tmp_path, executor):
    x = static.data("x", [None, 2])
    out = static.nn.fc(x, 3)
    executor.run(static.default_startup_program())
    static.save_inference_model(tmp_path / "model", x, out, executor)
    feed = {"x": np.ones([4, 2], "float32")}
    program, _, fetches = static.load_inference_model(tmp_path / "model.json", executor)
    assert_close(executor.run(program, feed, fetches), executor.run(feed=feed, fetch_list=[out]))


def test_only_standing_in_for_paddle_writes_the_pair(tmp_path):
    script = (
        "import oarlock as o; save = lambda name: o.jit.save(o.nn.Linear(1, 1), name, [o.ones([1])]);"
        "save('plain'); o.compat.install(); save('model')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert sorted(os.listdir(tmp_path)) == [*FILES, "plain.oarlock.safetensors"]
