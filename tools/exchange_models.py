"""Passes exported models between Paddle and oarlock. One of the two exports, and the other checks.

    PYTHON_WITH_PADDLE tools/exchange_models.py export FOLDER small vision oracle
    oarlock run tools/exchange_models.py check FOLDER

    oarlock run tools/exchange_models.py export FOLDER small vision oracle
    PYTHON_WITH_PADDLE tools/exchange_models.py check FOLDER

`export` writes each model's pair of files, and beside it some inputs and the results of eager mode. `check` runs the
pair through `paddle.inference`. The suites are the models of tests/jit/formats/pir/exchanged.py, one of each
architecture in `paddle.vision.models`, and the cases of tests/oracle with as many sizes open as can be. Only
oarlock can export `ops`, the samples of its own ops.

`keep FOLDER` packs a part of what Paddle has exported into the archive that the tests read.
"""

import argparse
import concurrent.futures
import functools
import json
import multiprocessing
import signal
import sys
import tarfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import paddle
import paddle.inference

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path[:0] = [str(TESTS), str(TESTS / "jit/formats/pir")]

import exchanged  # noqa: E402

from oracle import declaring, inputs, observing  # noqa: E402

# With the sides of two images that each takes.
ARCHITECTURES = {
    "alexnet": (224, 230),
    "densenet121": (32, 48),
    "googlenet": (224, 225),
    "inception_v3": (75, 91),
    "mobilenet_v1": (32, 48),
    "mobilenet_v2": (32, 48),
    "mobilenet_v3_large": (32, 48),
    "mobilenet_v3_small": (32, 48),
    "resnet18": (32, 48),
    "resnext50_32x4d": (32, 48),
    "shufflenet_v2_swish": (32, 32),  # Paddle can leave only one of its sizes open
    "squeezenet1_1": (32, 48),
    "vgg11": (32, 64),
    "wide_resnet50_2": (32, 48),
}
AREAS = """activations convolution creation detection geometric indexing linalg losses math matrices
normalization pooling rare_layers resampling selections sequences structure"""


def vision_suite():
    def example(name, sides):
        images = [[inputs.normal(batch, 3, side, side)] for batch, side in zip((1, 2), sides)]
        return exchanged.Example(lambda: getattr(paddle.vision.models, name)(num_classes=10), images, False)

    digits = [[inputs.normal(batch, 1, 28, 28)] for batch in (1, 2)]
    known = {name: sides for name, sides in ARCHITECTURES.items() if hasattr(paddle.vision.models, name)}
    return {"lenet": exchanged.Example(paddle.vision.models.LeNet, digits)} | {
        name: example(name, sides) for name, sides in known.items()
    }


class OracleLayer(paddle.nn.Layer):
    """A case of tests/oracle, as a layer that takes and gives only tensors."""

    def __init__(self, case):
        super().__init__()
        made = case.setup()
        self.call, self.holder = made if isinstance(made, tuple) else (made, None)
        self.arguments = case.inputs

    def forward(self, a, b=None, c=None, d=None, e=None, f=None):  # Paddle cannot export `*tensors`
        return tensors_in(self.call(*with_tensors(self.arguments, [a, b, c, d, e, f])))


@paddle.jit.not_to_static
def with_tensors(arguments, tensors):
    def filled(item):
        if type(item) in (list, tuple):
            return type(item)(map(filled, item))
        return tensors.pop(0).clone() if isinstance(item, inputs.Input) else item

    return filled(arguments)


@paddle.jit.not_to_static
def tensors_in(results):
    return [x for x in exchanged.flat(results) if hasattr(x, "stop_gradient")]


def oracle_suite():
    examples = {}
    for area in AREAS.split():
        for name, case in declaring.load(area).items():
            given = [x for x in exchanged.flat(case.inputs) if isinstance(x, inputs.Input)]
            if 0 < len(given) <= 6 and not (
                case.raises or case.eager_only or any(x.dtype == "bfloat16" for x in given)
            ):
                make = functools.partial(OracleLayer, case)
                examples[f"{area}-{name}".replace("/", "_").replace(".", "_")] = exchanged.Example(
                    make, [given]
                )
    return examples


def ops_suite():
    """Each sample of each of oarlock's ops, in each dtype."""
    from op_table import op_cases

    def example(case):
        call = SimpleNamespace(setup=lambda: case.call, inputs=[inputs.array(x) for x in case.arrays()])
        return exchanged.Example(functools.partial(OracleLayer, call), [call.inputs])

    cases = [case for case in op_cases() if case.dtype != "bfloat16" and not case.op.effect]
    cases = [case for case in cases if 0 < len(case.arrays()) <= 6]
    return {f"op-{case}": example(case) for case in cases}


SUITES = {
    "ops": ops_suite,
    "small": lambda: exchanged.EXAMPLES,
    "vision": vision_suite,
    "oracle": oracle_suite,
}


def export(prefix):
    example, arrays = CHOSEN[prefix.name], {}
    layer = example.make()
    if example.is_seeded:
        observing.seed_state(layer)
    layer.eval()
    calls = exchanged.arrays_for(prefix.name, example)
    for turn, given in enumerate(calls):
        with paddle.no_grad():
            results = exchanged.flat(layer(*map(paddle.to_tensor, given)))
        arrays |= {f"in {turn} {at}": array for at, array in enumerate(given)}
        arrays |= {f"out {turn} {at}": np.asarray(x) for at, x in enumerate(results)}
    for open_axes in (99, 1, 0) if len(calls) == 1 else (0,):  # all, the first or none, whichever works
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "jit.save")  # that Paddle's files were left out
                paddle.jit.save(layer, str(prefix), exchanged.specs_for(calls, open_axes))
            return np.savez(f"{prefix}.npz", **arrays)
        except Exception as error:
            failure = error
    raise failure


def by_predictor(prefix):
    config = paddle.inference.Config(f"{prefix}.json", f"{prefix}.pdiparams")
    config.disable_glog_info()
    config.disable_mkldnn()
    config.switch_ir_optim(options.passes)
    predictor = paddle.inference.create_predictor(config)

    def run(given):
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(given[int(name[1:])])
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    return run


def by_layer(prefix):
    layer = paddle.jit.load(str(prefix))
    return lambda given: exchanged.flat(layer(*map(paddle.to_tensor, given)))


def check(prefix):
    calls = exchanged.recorded_calls(f"{prefix}.npz")
    is_complex = any(x.dtype.kind == "c" for x in exchanged.flat(calls))  # which Paddle's handles refuse
    run = (by_layer if options.layer or is_complex else by_predictor)(prefix)
    for given, expected in calls:
        exchanged.assert_close(run(given), expected)


def attempt(action, prefix):
    signal.alarm(options.timeout)
    try:
        action(prefix)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[-400:]}"


def run_all(action, prefixes):
    """In a child process, which is replaced if a model crashes it. Gives the number of failures."""
    new_pool = lambda: concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    pool, failures = new_pool(), 0
    for prefix in prefixes:
        try:
            problem = pool.submit(attempt, action, prefix).result()
        except concurrent.futures.BrokenExecutor:
            pool, problem = new_pool(), "the process crashed, or ran out of time"
        if problem:
            failures += 1
            print(f"FAILED {prefix.name}: {problem}", flush=True)
    print(f"{action.__name__}: {len(prefixes) - failures} of {len(prefixes)} models")
    return failures


def features(item):
    """The ops in a program's JSON, and each of their attributes that is a flag or a choice."""
    if isinstance(item, dict) and "I" in item:
        yield item["#"]
        chosen = [a for a in item["A"] if a["AT"]["#"] in ("0.a_bool", "0.a_str") and "name" not in a["N"]]
        yield from ((item["#"], a["N"], a["AT"]["D"]) for a in chosen if a["N"] != "equation")
    for part in item.values() if isinstance(item, dict) else item if isinstance(item, list) else ():
        yield from features(part)


def keep(prefixes):
    """The small suite, and of the others that pass, each one that adds a feature."""
    seen, size = set(), lambda prefix: sum(file.stat().st_size for file in files(prefix))
    files = lambda prefix: [file for end in exchanged.SUFFIXES if (file := prefix.with_suffix(end)).exists()]
    with tarfile.open(exchanged.ARCHIVE, "w:xz") as archive:
        for prefix in sorted(
            prefixes, key=lambda prefix: (prefix.name not in exchanged.EXAMPLES, size(prefix))
        ):
            new = set(features(json.loads(prefix.with_suffix(".json").read_text()))) - seen
            if prefix.name in exchanged.EXAMPLES or (
                new and size(prefix) < 10**5 and not attempt(check, prefix)
            ):
                seen |= new
                for file in files(prefix):
                    entry = tarfile.TarInfo(file.name)
                    entry.size = file.stat().st_size
                    with file.open("rb") as stream:
                        archive.addfile(entry, stream)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["export", "check", "keep"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("suites", nargs="*", help=f"for export: {', '.join(SUITES)}")
    parser.add_argument("--only", nargs="*", default=["*"], help="patterns for the models' names")
    parser.add_argument("--timeout", type=int, default=60, help="seconds for one model")
    parser.add_argument("--passes", action="store_true", help="check with the passes of Paddle's predictor")
    parser.add_argument("--layer", action="store_true", help="check through jit.load")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    CHOSEN = {name: example for suite in options.suites for name, example in SUITES[suite]().items()}
    names = CHOSEN or sorted(file.stem for file in options.folder.glob("*.npz"))
    prefixes = [options.folder / name for name in names if any(map(Path(name).match, options.only))]
    if options.action == "keep":
        keep(prefixes)
    else:
        sys.exit(run_all(export if options.action == "export" else check, prefixes) > 0)
