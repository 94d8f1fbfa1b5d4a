"""The samples for published weights, on small random ones in a folder. Nothing is downloaded."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import oarlock as paddle
from bits import assert_same_bits

SAMPLES = Path(__file__).parents[1] / "samples"
text, photo = (
    SimpleNamespace(**runpy.run_path(str(SAMPLES / f"{name}.py")))
    for name in ("generate_text", "classify_photo")
)
WORDS = "end oar boat lake row wind fish net sail dock rope".split()
CONFIG = {"n_embd": 8, "n_head": 2, "n_layer": 2, "n_positions": 24, "vocab_size": len(WORDS)}


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    """A folder in the published layout, and the weights in it."""
    folder, rng = tmp_path_factory.mktemp("gpt2"), np.random.default_rng(3)
    config = CONFIG | {"layer_norm_epsilon": 1e-5, "eos_token_id": 0}
    shapes = {key: tuple(value.shape) for key, value in text.GPT2(config).state_dict().items()}
    weights = {key: rng.standard_normal(shape).astype("float32") for key, shape in shapes.items()}
    weights |= {key: array / 8 for key, array in weights.items() if key.endswith("bias")}  # or one word wins
    save_file({f"transformer.{key}": array for key, array in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, unk_token="end"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(folder / "tokenizer.json")
    return folder, weights


def likeliest_next(weights, tokens):
    """GPT-2 in NumPy, over the whole text and with no cache."""

    def norm(x, name):
        centred = x - x.mean(-1, keepdims=True)
        return (
            centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weights[f"{name}.weight"]
            + weights[f"{name}.bias"]
        )

    linear = lambda x, name: x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]
    n = len(tokens)
    x = weights["wte.weight"][tokens].astype("float64") + weights["wpe.weight"][:n]
    for block in ("h.0", "h.1"):
        q, k, v = (
            linear(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn").reshape(n, 3, 2, 4).transpose(1, 2, 0, 3)
        )
        shares = np.tril(np.exp(q @ k.mT / 2))
        mixed = shares / shares.sum(-1, keepdims=True) @ v
        x = x + linear(mixed.transpose(1, 0, 2).reshape(n, 8), f"{block}.attn.c_proj")
        h = linear(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
        x = x + linear(
            h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) / 2, f"{block}.mlp.c_proj"
        )
    return int((weights["wte.weight"] @ norm(x[-1], "ln_f")).argmax())


def continued(weights, prompt, most, stop):
    tokens = []
    while len(tokens) < most and stop not in tokens:
        tokens.append(likeliest_next(weights, prompt + tokens))
    return tokens


def test_generation_is_one_native_call_for_any_prompt_and_stops_early(gpt2):
    model, _ = text.load(gpt2[0])
    generate, long = text.captured(model), continued(gpt2[1], [1, 2, 3], 12, -1)
    late = max(set(long), key=long.index)
    assert 0 < long.index(late) < 11
    calls = [([1, 2, 3], 12, -1), ([1, 2, 3], 12, late), ([4], 1, -1), ([5, 6, 7, 8, 9, 10], 7, -1)]
    for call in calls:
        arguments = [paddle.to_tensor(value) for value in call]
        assert generate(*arguments).tolist() == continued(gpt2[1], *call)
    assert_same_bits(generate(*arguments), model.generate(*arguments))
    stats = generate.stats
    assert (stats.captures, stats.native_calls, stats.host_ops) == (1, len(calls) + 1, 0)


def test_a_loop_that_starts_without_a_cache_is_one_native_call_too(gpt2):
    model, _ = text.load(gpt2[0])

    @paddle.jit.to_static(full_graph=True)
    @paddle.no_grad()
    def generate(ids, most):
        new, cache = ids, None
        for _ in range(most):
            scores, cache = model(new, cache)
            new = scores.argmax(-1, keepdim=True)
            ids = paddle.concat([ids, new], 1)
        return ids[0, 3:]

    tokens = generate(paddle.to_tensor([[1, 2, 3]]), paddle.to_tensor(6))
    assert tokens.tolist() == continued(gpt2[1], [1, 2, 3], 6, -1)
    assert (generate.stats.native_calls, generate.stats.host_ops) == (1, 0)


def test_generate_text_prints_the_continuation(gpt2, capsys):
    assert text.main(["oar boat lake", "--model", str(gpt2[0]), "--tokens", "5"]) == 0
    tokens = [1, 2, 3, *continued(gpt2[1], [1, 2, 3], 5, 0)]
    assert capsys.readouterr().out.split() == [WORDS[token] for token in tokens]


@pytest.mark.parametrize("arguments", [[""], ["oar", "--tokens", "24"], ["oar", "--stop", "row boat"]])
def test_generate_text_explains_what_does_not_fit(gpt2, capsys, arguments):
    with pytest.raises(SystemExit):
        text.main([*arguments, "--model", str(gpt2[0])])
    assert "must be" in capsys.readouterr().err


def test_classify_photo_reads_timms_layout_and_agrees_with_eager_mode(tmp_path, capsys, rng):
    model = paddle.vision.models.resnet18(num_classes=4)
    model.eval()
    for key, value in model.state_dict().items():
        if key.endswith(("_mean", "_variance")):
            value.set_value(rng.uniform(1, 2, value.shape).astype("float32") / (20 if "_mean" in key else 1))
    stored = {
        key.replace("_mean", "running_mean").replace("_variance", "running_var"): value.numpy()
        for key, value in model.state_dict().items()
    }
    save_file(stored | {"fc.weight": stored["fc.weight"].T.copy()}, tmp_path / "model.safetensors")
    recipe = {
        "input_size": [3, 16, 16],
        "crop_pct": 1,
        "interpolation": "bicubic",
        "mean": [0.5] * 3,
        "std": [2] * 3,
    }
    config = {"architecture": "resnet18", "num_classes": 4, "pretrained_cfg": recipe}
    (tmp_path / "config.json").write_text(json.dumps(config | {"id2label": dict(enumerate(WORDS[:4]))}))
    pixels = rng.integers(0, 256, (16, 16, 3), "uint8")
    Image.fromarray(pixels).save(tmp_path / "a photo.png")

    folders = ["--model", str(tmp_path), "--labels", str(tmp_path)]
    assert photo.main([str(tmp_path / "a photo.png"), "china.jpg", *folders]) == 0
    lines = capsys.readouterr().out.splitlines()
    x = paddle.to_tensor((pixels.transpose(2, 0, 1)[None] / 255 - 0.5) / 2, "float32")
    best, classes = paddle.nn.functional.softmax(model(x)[0]).topk(3)
    assert [line.split() for line in lines[1:4]] == [
        [f"{chance:.1%}", WORDS[number]] for chance, number in zip(best.tolist(), classes.tolist())
    ]
    assert lines[4].startswith("china.jpg") and len(lines) == 8
