"""Runs the two samples with published weights beside PyTorch: compares the answers, and times both.

    python pretrained.py --torch PATH_TO_PYTHON [--only gpt2,resnet] [--tokens 64] [--batch 1]

PyTorch's interpreter needs `transformers`. Each framework has a process of its own and gets the same
token numbers or pixels; the rounds alternate between them. The exit status is 1 if the answers differ.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "samples"))

PROMPT = "The old boatman rowed out across the lake, and"
# As in run.py: all cores, and a malloc that keeps its pages.
BEST_CASE = {
    "OMP_NUM_THREADS": str(len(os.sched_getaffinity(0))),
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
}
# From timm's names for a ResNet's weights to those of `transformers`, which builds the same network.
RENAMINGS = [
    (r"^conv1\.", "resnet.embedder.embedder.convolution."),
    (r"^bn1\.", "resnet.embedder.embedder.normalization."),
    (r"^layer(\d)\.", lambda m: f"resnet.encoder.stages.{int(m[1]) - 1}.layers."),
    (r"\.conv(\d)\.", lambda m: f".layer.{int(m[1]) - 1}.convolution."),
    (r"\.bn(\d)\.", lambda m: f".layer.{int(m[1]) - 1}.normalization."),
    (r"\.downsample\.0\.", ".shortcut.convolution."),
    (r"\.downsample\.1\.", ".shortcut.normalization."),
    (r"^fc\.", "classifier.1."),
]


def gpt2_inputs(args):
    import generate_text as sample

    name = args.gpt2 or sample.MODEL
    folder = name if Path(name).is_dir() else sample.snapshot_download(name, allow_patterns=sample.FILES)
    tokenizer = sample.Tokenizer.from_file(Path(folder) / "tokenizer.json").compile()
    return folder, np.array(tokenizer.encode(args.prompt).ids)


def gpt2_oarlock(folder, prompt, tokens, capture=True):
    import generate_text as sample

    model, _ = sample.load(folder)
    generate = sample.captured(model) if capture else model.generate
    arguments = [sample.paddle.to_tensor(value) for value in (prompt, tokens, model.end_token)]
    return lambda: generate(*arguments)


def gpt2_torch(folder, prompt, tokens):
    import torch
    from transformers import GPT2LMHeadModel

    model, given = GPT2LMHeadModel.from_pretrained(folder).eval(), torch.tensor(prompt)[None]
    options = {"do_sample": False, "max_new_tokens": tokens, "pad_token_id": model.config.eos_token_id}
    generate = torch.inference_mode()(model.generate)
    return lambda: generate(given, attention_mask=torch.ones_like(given), **options)[0, len(prompt) :]


def resnet_inputs(args):
    import classify_photo as sample

    folder = sample.folder_of(args.resnet or sample.MODEL, "config.json", "model.safetensors")
    _, prepare = sample.load(folder)
    photos = [prepare(sample.read_photo(name)).numpy() for name in sample.BUNDLED]
    return folder, np.stack([photos[at % len(photos)] for at in range(args.batch)])


def resnet_oarlock(folder, pixels, _, capture=True):
    import classify_photo as sample

    paddle, (model, _) = sample.paddle, sample.load(folder)
    forward = paddle.no_grad()(paddle.jit.to_static(model, full_graph=True) if capture else model)
    given = paddle.to_tensor(pixels)
    return lambda: forward(given)


def resnet_torch(folder, pixels, _, compiled=False):
    import torch
    from safetensors.torch import load_file
    from transformers import ResNetConfig, ResNetForImageClassification

    weights = load_file(Path(folder) / "model.safetensors")
    for pattern, replacement in RENAMINGS:
        weights = {re.sub(pattern, replacement, key): array for key, array in weights.items()}
    model = ResNetForImageClassification(ResNetConfig(num_labels=len(weights["classifier.1.bias"])))
    model.load_state_dict(weights)
    model = model.eval().to(memory_format=torch.channels_last)
    given = torch.tensor(pixels).contiguous(memory_format=torch.channels_last)
    forward = torch.inference_mode()(torch.compile(model) if compiled else model)
    return lambda: forward(given).logits


INPUTS = {"gpt2": gpt2_inputs, "resnet": resnet_inputs}
# The first of each model gives the answer with which the others are compared.
RUNNERS = {
    "gpt2": {
        "torch-eager": gpt2_torch,
        "oarlock-eager": lambda *given: gpt2_oarlock(*given, capture=False),
        "oarlock": gpt2_oarlock,
    },
    "resnet": {
        "torch-eager": resnet_torch,
        "torch-compile": lambda *given: resnet_torch(*given, compiled=True),
        "oarlock-eager": lambda *given: resnet_oarlock(*given, capture=False),
        "oarlock": resnet_oarlock,
    },
}


def serve(model, framework, folder, inputs, tokens):
    """Reports its first call and its answer, then times a round for each line of input."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    call = RUNNERS[model][framework](folder, np.load(inputs), int(tokens))
    start = time.perf_counter()
    answer = call().tolist()
    print(json.dumps([time.perf_counter() - start, answer]), file=replies)
    for _ in sys.stdin:
        times, end = [], time.perf_counter() + 1
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        time.sleep(0.25)  # lets spinning worker threads go to sleep before the next framework
        print(statistics.median(times), file=replies)


def compared(answer, expected):
    """Whether they agree, and in words. Tokens must be equal, and scores within float32's rounding."""
    answer, expected = np.array(answer), np.array(expected)
    if expected.dtype.kind == "i":
        equal = np.array_equal(answer, expected)
        return equal, f"{answer.size} tokens, {'the same' if equal else 'DIFFERENT'}"
    gap = np.abs(answer - expected).max()
    return gap < 1e-3, f"scores within {gap:.1e}, classes {answer.argmax(-1)[:2].tolist()}"


def measure(model, args, scratch):
    folder, inputs = INPUTS[model](args)
    np.save(scratch / "inputs.npy", inputs)
    runs = {}
    for framework in [name for name in RUNNERS[model] if name in args.frameworks.split(",")]:
        python = args.torch if framework.startswith("torch") else sys.executable
        served = [model, framework, folder, scratch / "inputs.npy", str(args.tokens)]
        child = subprocess.Popen(
            [python, "-B", __file__, "--serve", *served],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1, env=os.environ | BEST_CASE,
            stderr=None if args.verbose else subprocess.DEVNULL,
        )  # fmt: skip
        if not (reply := child.stdout.readline()):
            sys.exit(f"{framework} failed on {model}; --verbose shows why")
        runs[framework] = (child, *json.loads(reply), [])
    for _ in range(args.rounds):
        for child, _, _, times in runs.values():
            print(file=child.stdin)
            times.append(float(child.stdout.readline()))
    print(model)
    expected, verdicts = next(iter(runs.values()))[2], []
    for framework, (child, first, answer, times) in runs.items():
        child.communicate()
        agrees, words = compared(answer, expected)
        verdicts.append(agrees)
        print(
            f"  {framework:16}{statistics.median(times) * 1e3:9.1f} ms   first call {first:6.2f} s   {words}"
        )
    return all(verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--torch", default=sys.executable, metavar="PATH", help="PyTorch's interpreter")
    parser.add_argument("--only", default=",".join(RUNNERS))
    parser.add_argument("--frameworks", default=",".join(RUNNERS["resnet"]))
    parser.add_argument("--gpt2", metavar="MODEL", help="another GPT-2: a name on the hub, or a folder")
    parser.add_argument("--resnet", metavar="MODEL", help="another of timm's ResNet-50s, likewise")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--batch", type=int, default=1, help="photographs in one call")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--serve", nargs=5, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(*args.serve)
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if all([measure(model, args, Path(scratch)) for model in args.only.split(",")]) else 1


if __name__ == "__main__":
    sys.exit(main())
