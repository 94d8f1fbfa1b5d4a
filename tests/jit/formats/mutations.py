"""Edits saved graphs at random, with valid checksums. Run this file with `FIRST END` to try a range of seeds.

A mutant must be refused by `jit.load`, or do in machine code what it does op by op, which may be to raise.
"""

import contextlib
import json
import random
import signal
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import oarlock
from oarlock.eager.serialization import tensor_files
from oarlock.eager.serialization.files import DTYPES, Malformed
from oarlock.jit.execution.plan import Level
from oarlock.jit.formats import vocabulary
from oarlock.jit.formats.model_files import model_from
from oarlock.jit.formats.translated import TranslatedLayer
from oarlock.jit.function.structure import leaves

FILES = Path(__file__).parent / "files"
ODD = [
    None,
    True,
    False,
    0,
    -1,
    2**62,
    -(2**70),
    0.5,
    "",
    "size",
    "int64",
    "bool",
    [],
    [[]],
    {},
    {"value": 0},
]
WORDS = [sorted(words) for words in (vocabulary.OPS, vocabulary.INSTRUCTIONS, vocabulary.FUNCTIONS, DTYPES)]


def edited(content, edit):
    """The file, after `edit(model)` has changed its JSON."""
    arrays, metadata = tensor_files.unpacked(content)
    edit(model := json.loads(metadata["oarlock.model"]))
    return tensor_files.packed(arrays, {**metadata, "oarlock.model": json.dumps(model)})


def _places(data):
    for key, item in data.items() if type(data) is dict else enumerate(data) if type(data) is list else ():
        if key != "at":
            yield data, key
            yield from _places(item)


def mutate(model, rng):
    places = list(_places(model))
    owner, key = rng.choice(places)
    old, roll = owner[key], rng.random()
    if roll < 0.1:
        del owner[key]
    elif roll < 0.25:
        owner[key] = rng.choice(ODD)
    elif type(old) is int:
        owner[key] = rng.choice([old - 1, old + 1, old - 2, old + 2, -old, 0, 1, old * 50])
    elif type(old) is bool:
        owner[key] = not old
    elif type(old) is str and (words := [words for words in WORDS if old in words]):
        owner[key] = rng.choice(words[0])
    elif type(old) is list and old and roll < 0.6:
        rng.choice([old.reverse, old.pop, lambda: old.append(old[0])])()
    else:
        alike = [other[name] for other, name in places if name == key and type(other[name]) is type(old)]
        owner[key] = json.loads(json.dumps(rng.choice(alike)))


class Endless(BaseException):
    pass


def _stop(*_):
    raise Endless


@contextlib.contextmanager
def watchdog():
    """A mutant may loop for ever."""
    handler = signal.signal(signal.SIGVTALRM, _stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, 1.0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)


def _observe(content, level, training, call):
    layer = TranslatedLayer(model_from(content), level).train(training)
    oarlock.seed(0)
    call = [x.detach() for x in call]
    for x in call:
        x.stop_gradient = not x.dtype.differentiable
    try:
        outputs = leaves(layer(*call))
        tracked = [y.sum() for y in outputs if isinstance(y, oarlock.Tensor) and not y.stop_gradient]
        if tracked:
            oarlock.autograd.backward(tracked)
    except Exception:
        return None
    seen = [np.asarray(y) for y in (*outputs, *(x.grad for x in call))]
    return [(y.shape, y.dtype, repr(y.tolist())) for y in seen]


def check(seed, content, call, compiles=True):
    """Gives what became of the mutant."""
    rng = random.Random(seed)
    content = edited(content, lambda model: [mutate(model, rng) for _ in range(rng.choice([1, 1, 2]))])
    try:
        model_from(content)
    except Malformed:
        return "refused"
    with warnings.catch_warnings(action="ignore"):
        try:
            with watchdog():
                expected = _observe(content, Level.REFERENCE, seed % 3 == 0, call)
        except Endless:
            return "endless"
        if compiles:
            actual = _observe(content, Level.NATIVE, seed % 3 == 0, call)
            assert actual == expected, f"seed {seed}: {actual} is not {expected}"
    return "raised" if expected is None else "ran"


def subjects():
    answers = oarlock.load(FILES / "answers.pdparams")
    return [
        ((FILES / f"{name}.oarlock.safetensors").read_bytes(), answers[name][0][0])
        for name in ("mlp", "loop", "forces", "lists", "views", "resnet")
    ]


if __name__ == "__main__":
    outcomes, chosen = Counter(), subjects()
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            outcomes[check(seed, *chosen[seed % len(chosen)])] += 1
        except Exception as error:
            outcomes["failed"] += 1
            print(f"seed {seed}: {type(error).__name__}: {str(error)[:300]}", flush=True)
    print(dict(outcomes))
    sys.exit(outcomes["failed"] > 0)
