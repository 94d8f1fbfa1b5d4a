"""The model format: old files open, and no file gets past the reader with a claim that native code would trust."""

import random
import re
from collections import Counter
from pathlib import Path

import mutations
import numpy as np
import pytest
import safetensors.numpy
from mutations import FILES, edited

import oarlock as paddle
from oarlock import jit
from oarlock.__main__ import main
from oarlock.eager.serialization import tensor_files
from oarlock.jit.formats import vocabulary
from oarlock.jit.function.structure import leaves
from oarlock.runtime.ir.symbolic import FUNCTIONS
from oarlock.static import InputSpec

MLP = (FILES / "mlp.oarlock.safetensors").read_bytes()
LAST_RELEASE = "0.2.0"


def test_the_format_holds_the_ops_as_they_are_declared():
    """A changed or removed op needs a new version, and a translation."""
    for name, (count, kinds) in vocabulary.OPS.items():
        operands, attributes = vocabulary.declared_form(vocabulary.declared_ops()[name])
        assert (operands, set(attributes)) == (count, set(kinds)), name
    assert vocabulary.FUNCTIONS.keys() == FUNCTIONS.keys()


def test_every_op_can_be_stored_and_has_its_entry_by_the_next_release():
    unlisted = vocabulary.declared_ops().keys() - vocabulary.OPS.keys() - vocabulary.NEVER_STORED
    waiting = set(filter(vocabulary.signature, unlisted)) if paddle.__version__ == LAST_RELEASE else set()
    assert unlisted == waiting, "add these to vocabulary.OPS; then, for a release, raise LAST_RELEASE"


@pytest.mark.parametrize(
    "name, call", [("copysign", lambda x: paddle.copysign(x, -x)), ("nonzero", lambda x: x[x > 0])]
)
def test_a_plain_op_is_stored_without_an_entry(tmp_path, monkeypatch, name, call):
    entry, x = vocabulary.OPS[name], paddle.to_tensor([1.0, -2.0, 3.0])
    monkeypatch.delitem(vocabulary.OPS, name)
    assert vocabulary.signature(name) == entry
    jit.save(call, tmp_path / "model", [x])
    assert jit.load(tmp_path / "model")(x).tolist() == call(x).tolist()


@pytest.mark.parametrize("name", ["take", "transpose", "softmax", "irfft"])
def test_any_other_op_needs_an_entry(monkeypatch, name):
    monkeypatch.delitem(vocabulary.OPS, name)
    assert vocabulary.signature(name) is None


def test_the_specification_lists_every_op():
    page = (Path(__file__).parents[3] / "docs" / "formats.md").read_text()
    assert {*vocabulary.OPS, *vocabulary.INSTRUCTIONS, *vocabulary.FUNCTIONS} <= set(re.findall(r"\w+", page))


@pytest.mark.parametrize("name", ["mlp", "resnet", "loop", "forces", "lists", "views", "every_op"])
def test_files_of_version_1_mean_what_they_meant(name):
    model = jit.load(FILES / name, backend="reference")
    for call, expected in paddle.load(FILES / "answers.pdparams")[name]:
        for got, wanted in zip(leaves(model(*call)), leaves(expected), strict=True):
            if isinstance(wanted, paddle.Tensor):
                np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-4, atol=1e-5, strict=True)
            else:
                assert got == wanted


def test_a_file_of_version_1_says_what_shares_memory():
    model, x, y = jit.load(FILES / "views", backend="reference"), paddle.zeros([2, 2]), paddle.zeros([2, 2])
    last_row, total, transposed = model(x, y)
    last_row[0], transposed[1, 0] = 2, 3
    assert (x.tolist(), total.tolist()) == ([[1, 0], [2, 0]], [[1, 3], [0, 0]])
    with pytest.raises(ValueError, match="'x' is not contiguous"):
        model(x.T, y)


def test_the_file_is_safetensors():
    arrays = safetensors.numpy.load(MLP)
    for name, x in jit.load(FILES / "mlp").state_dict().items():
        assert (arrays[name] == x.numpy()).all()


def with_version(version):
    arrays, metadata = tensor_files.unpacked(MLP)
    return tensor_files.packed(arrays, {**metadata, "oarlock.version": version})


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "cut short"),
        (MLP[:500], "cut short"),
        (MLP[:-1], "cut short"),
        (MLP[:-1] + bytes([MLP[-1] ^ 1]), "checksum"),
        (MLP.replace(b"gelu", b"relu"), "checksum"),
        (b"<html>not found</html>", "not a safetensors file"),
        (with_version("2"), "version 2 of the format"),
        ((FILES / "version1.safetensors").read_bytes(), "no model"),
        (tensor_files.packed({}, {"oarlock.version": "1", "oarlock.model": "[" * 100_000}), "damaged"),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    (path := tmp_path / "bad.oarlock.safetensors").write_bytes(content)
    with pytest.raises(ValueError, match=f"{re.escape(str(path))} cannot be loaded: .*{cause}"):
        jit.load(tmp_path / "bad")


def test_a_newer_checkpoint_is_refused(tmp_path):
    (path := tmp_path / "new.safetensors").write_bytes(tensor_files.packed({}, {"oarlock.version": "2"}))
    with pytest.raises(ValueError, match=r"version 2 of the format.*upgrade"):
        paddle.load(path)


def test_a_graph_of_paddle_2_is_recognised(tmp_path):
    (tmp_path / "model.pdmodel").touch()
    with pytest.raises(ValueError, match=r"(?s)format of Paddle 2.*convert.*translate_to_pir"):
        jit.load(tmp_path / "model")


# Graphs written by hand, over the params 0: the size n, 1: float32[n], 2: an int64[] that holds 1000.
N, BIG = {"value": 0}, {"value": 3}
ANY, ONE = {"list": {"dtype": "float32", "shape": [None]}}, {"dtype": "float32", "shape": [N]}
LONG = {"dtype": "float32", "shape": [BIG]}
START = [
    {"op": "item", "in": [2], "out": [3]},
    {"op": "scalar", "function": "lt", "in": [0, 3], "out": [4]},
    {"op": "list_new", "type": ANY, "in": [], "out": [5]},
    {"op": "list_push", "in": [5, 1], "out": [6]},
    {"op": "scalar", "function": "sub", "in": [0, 3], "out": [7]},
    {"op": "literal", "value": 0, "in": [], "out": [8]},
]


def op(name, *inputs, out=20, **attrs):
    return {"op": name, "in": list(inputs), "attrs": attrs, "out": [out]}


def step(name, *inputs, out=20, **fields):
    return {"op": name, "in": list(inputs), "out": [out], **fields}


def giving(kind, value, out=20, nodes=()):
    other = {"nodes": [], "results": [None]}
    return step(
        "cond", 4, out=out, types=[kind], then={"nodes": list(nodes), "results": [value]}, **{"else": other}
    )


def looping(kind, first, following, nodes=()):
    body = {"nodes": [step("scalar", 4, function="not_", out=31), *nodes], "results": [31, following]}
    return step("loop", 4, first, types=[kind], params=[30], body=body)


def by_hand(path, nodes, aliases=()):
    """The model gives twice value 20, so that native code reads all of it."""

    def edit(model):
        graph = model["functions"]["forward"]["eval"]
        graph.update(nodes=[*START, *nodes, op("add", 20, 20, out=21)], results=[21], aliases=aliases)

    jit.save(lambda x, count: x, path, [InputSpec([None]), InputSpec([], "int64")])
    file = path.with_suffix(".oarlock.safetensors")
    file.write_bytes(edited(file.read_bytes(), edit))
    return jit.load(path)


def nested(depth):
    return giving(ONE, 1, 100 + depth, [nested(depth - 1)] if depth else [])


IMAGES = op("reshape", 1, out=9, shape=[1, 1, N])
REFUSED = {
    "no such op": [op("system", 1)],
    "no such op; a newer": [op("all_sum", 1)],
    "no such op;": [step("cell_take", 1)],
    "not defined": [op("abs", 20)],
    "value 40 is used where": [giving(ONE, 40, 9, [op("abs", 1, out=40)]), op("abs", 40)],
    "defined twice": [op("abs", 1, out=1)],
    "not a tensor": [op("abs", 3)],
    "it has 2 operands": [op("abs", 1, 1)],
    "dtypes differ": [op("add", 1, 2)],
    "not an order": [op("transpose", 1, perm=[1])],
    "from 0 to 0": [op("softmax", 1, axis=1)],
    "must have 0 axes": [op("within", 1, 1, 1, what="")],
    "slice leaves": [op("iota", out=9, shape=[4]), op("window", 9, window=[[2, 3, 1]])],
    "is negative": [op("embed", 1, shape=[-1], window=[[0, N, 1]])],
    "elements": [op("expand", 1, shape=[2**30, 2**30, N][:2] + [1])],
    "from 1 to": [IMAGES, op("convolve", 9, 9, geometry=[[0], [[0, 0]], [1], 1, False])],
    "a list of 1": [IMAGES, op("convolve", 9, 9, geometry=[[1], [], [1], 1, False])],
    "empty list": [step("list_pop", 5)],
    "is declared": [giving({"dtype": "float64", "shape": [N]}, 1)],
    "nested more than": [nested(70)],
    "bits": [
        step("literal", value=2**60, out=50),
        *(step("scalar", at, at, function="mul", out=at + 1) for at in range(50, 90)),
    ],
}
RAISING = {
    "a slice beyond the end": [op("window", 1, window=[[0, BIG, 1]])],
    "a slice before the start": [op("window", 1, window=[[0, N, -1]])],
    "a write beyond the end": [op("update", 1, 1, window=[[BIG, N, 1]])],
    "a reshape that grows": [op("reshape", 1, shape=[BIG])],
    "a negative size": [op("full", shape=[{"value": 7}] * 2, value=1, dtype="float32")],
    "a vast size": [op("expand", 1, shape=[BIG] * 6 + [N])],
    "a branch's declared size": [giving(LONG, 1)],
    "a branch's declared sign": [giving("size", 7, 9), op("iota", shape=[{"value": 9}])],
    "a loop's first value": [looping(LONG, 1, 30)],
    "a loop's next value": [looping(ONE, 1, 32, [op("concat", 30, 30, out=32, axis=0)])],
    "a list's length": [step("list_get", 6, 3, type=ONE)],
    "a list's item": [step("list_get", 6, 8, type=LONG)],
    "an undefined list": [
        giving(ANY, None, 9),
        step("list_pop", 9, out=10),
        step("list_get", 10, 8, type=ONE),
    ],
    "a stack's length": [step("list_stack", 6, type={"dtype": "float32", "shape": [BIG, N]})],
    "a stack's items": [step("list_stack", 6, type={"dtype": "float32", "shape": [1, BIG]})],
    "a number in a longer tensor": [
        step("item", 1, out=9),
        op("full", shape=[], value={"value": 9}, dtype="float32"),
    ],
}
ABSENT = {"op": "grad", "outputs": 1, "inputs": 1, "retain": True, "create_graph": False}
ZEROS = {
    "an undefined tensor": [giving(LONG, None)],
    "an absent gradient": [op("abs", 1, out=9), {**ABSENT, "in": [1, 1, 9], "out": [20, 22]}],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_an_invalid_graph_is_refused(tmp_path, cause):
    with pytest.raises(ValueError, match=f"cannot be loaded: the graph of 'forward' is invalid: .*{cause}"):
        by_hand(tmp_path / "model", REFUSED[cause])


@pytest.mark.parametrize("claim", RAISING)
def test_a_claim_that_only_a_run_can_test_is_tested(tmp_path, claim):
    model = by_hand(tmp_path / "model", RAISING[claim])
    with pytest.raises((ValueError, IndexError)) as caught:
        model(paddle.ones([3]), paddle.to_tensor(1000))
    assert model.stats.native_calls and caught.traceback[-1].name == "_check"


@pytest.mark.parametrize("name", ZEROS)
def test_a_value_that_does_not_exist_reads_as_zeros(tmp_path, name):
    model = by_hand(tmp_path / "model", ZEROS[name])
    result = model(paddle.ones([3]), paddle.to_tensor(1000)).numpy()
    assert result.size and not result.any() and not model.stats.host_ops


@pytest.mark.parametrize(
    "alias, cause",
    [
        ({"param": 0}, "other than a tensor"),
        ({"base": 1, "op": "detach", "attrs": {}}, "from 0 to 0"),
        ({"base": 0, "op": "abs", "attrs": {}}, "a view is expected"),
        ({"base": 0, "op": "window", "attrs": {"window": [0]}}, "is declared"),
    ],
)
def test_a_result_shares_memory_only_with_a_view_of_its_own_type(tmp_path, alias, cause):
    aliases = [{"result": None, "param": 1}, {"result": {"slot": 0}, "linked": True, "stale": False, **alias}]
    with pytest.raises(ValueError, match=f"the graph of 'forward' is invalid: .*{cause}"):
        by_hand(tmp_path / "model", [op("abs", 1)], aliases)


def test_edited_graphs_give_only_clean_errors():
    subjects = mutations.subjects()[:5]
    outcomes = Counter(mutations.check(seed, *subjects[seed % 5], compiles=seed < 24) for seed in range(300))
    assert outcomes["refused"] > 100 and outcomes["ran"] > 10


def test_damaged_bytes_give_only_clean_errors(tmp_path):
    rng, path = random.Random(0), tmp_path / "model.oarlock.safetensors"
    for _ in range(200):
        at = rng.randrange(len(MLP))
        path.write_bytes(
            MLP[:at] + rng.choice([b"", bytes([MLP[at] ^ rng.randrange(1, 256)]) + MLP[at + 1 :]])
        )
        with pytest.raises(ValueError, match="cannot be loaded"):
            jit.load(path)


@pytest.fixture
def inspected(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["oarlock", "inspect", *map(str, arguments)])
        return main(), "".join(capsys.readouterr())

    return run


def test_inspect_describes_models_and_checkpoints(inspected):
    status, text = inspected(FILES / "mlp")
    assert status == 0 and "forward(input: float32[?, 4]) -> float32[?, 2]" in text and "matmul x2" in text
    assert re.search(r"1\._mean +float32\[6\] +parameter, frozen", text) and "8 tensors, 68 elements" in text
    assert "loop(" in inspected("--graph", FILES / "loop")[1] and "loop(" not in inspected(FILES / "loop")[1]
    assert re.search(r"LR_Scheduler/last_epoch +4", inspected(FILES / "paddle.pdopt")[1])


def test_inspect_reports_bad_files_and_prints_names_as_text(inspected, tmp_path):
    status, text = inspected(tmp_path / "absent")
    assert status == 1 and "no such file" in text
    paddle.save({"\x1b[2J": paddle.ones([1])}, tmp_path / "state")
    assert r"\x1b[2J" in inspected(tmp_path / "state")[1]
