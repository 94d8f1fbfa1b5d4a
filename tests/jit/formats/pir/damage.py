"""Edits Paddle's programs at random. Run this file with `FIRST END` to try a range of seeds.

A mutant must be refused with a `ValueError`, or do in machine code what it does op by op, which may be to raise.
"""

import random
import sys
import warnings
from collections import Counter
from pathlib import Path

if __name__ == "__main__":
    import oarlock.compat

    oarlock.compat.install()
    sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[3])]

import numpy as np
import recorded
from exchanged import flat
from mutations import Endless, mutate, watchdog

import oarlock
from oarlock.inference.operators import TABLE
from oarlock.jit.execution.plan import Level
from oarlock.jit.formats.translated import TranslatedLayer

NAMES = sorted(f"1.{name}" for name in TABLE)
MOST_ELEMENTS = 10**6  # a valid program may ask for all the memory there is


def _all_operations(region):
    for operation in region["blocks"][0]["ops"]:
        if operation["#"] != "p":
            yield operation
            for inner in operation.get("regions", ()):
                yield from _all_operations(inner)


def damage(data, rng):
    """Most edits keep the file well-formed, so that they reach the table and the graph."""
    operations = list(_all_operations(data["program"]["regions"][0]))
    operation, roll = rng.choice(operations), rng.random()
    numbers = [item for one in operations for attr in one["A"] for item in _numbers(attr["AT"])]
    if roll < 0.35 and numbers:
        item = rng.choice(numbers)
        item["D"] = type(item["D"])(
            rng.choice([0, 1, -1, 2, 3, -5, 7, item["D"] + 1, item["D"] * 9, 2**31, -(2**40)])
        )
    elif roll < 0.6 and operation["I"]:
        operand = rng.choice(operation["I"])
        operand["%"] -= rng.randint(1, 6)
    elif roll < 0.7:
        operation["#"] = rng.choice(NAMES)
    else:
        mutate(data, rng)


def _numbers(attribute):
    if attribute["#"] == "0.a_array":
        return [item for part in attribute["D"] for item in _numbers(part)]
    return [attribute] if type(attribute.get("D")) in (int, float, bool) else []


def _observe(model, level, call):
    layer = TranslatedLayer(model, level)
    oarlock.seed(0)
    try:
        with oarlock.no_grad():
            results = flat(layer(**{spec.name: call.get(spec.name) for spec in layer._input_spec()}))
    except (ValueError, TypeError, IndexError, ArithmeticError, MemoryError):
        return None
    return [(y.shape, y.dtype, np.nan_to_num(y.numpy()).tobytes()) for y in results]


def _is_huge(data):
    if isinstance(data, dict | list):
        return any(map(_is_huge, data.values() if isinstance(data, dict) else data))
    return type(data) in (int, float) and MOST_ELEMENTS < abs(data) < 2**62 and data != 2**31 - 1


def check(seed, compiles=True):
    """Gives what became of the mutant."""
    rng = random.Random(seed)
    name = rng.choice(recorded.names())
    damage(data := recorded.program(name), rng)
    try:
        model = recorded.model(name, data)
    except ValueError as error:
        assert "cannot be loaded" in str(error)
        return "refused"
    if _is_huge(data):
        return "huge"
    call, _ = recorded.calls(name)[0]
    with warnings.catch_warnings(action="ignore"):
        try:
            with watchdog():
                expected = _observe(model, Level.REFERENCE, call)
        except Endless:
            return "endless"
        if compiles:
            actual = _observe(recorded.model(name, data), Level.NATIVE, call)
            assert actual == expected, f"{name}: machine code differs"
    return "raised" if expected is None else "ran"


if __name__ == "__main__":
    outcomes = Counter()
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            outcomes[check(seed)] += 1
        except Exception as error:
            outcomes["failed"] += 1
            print(f"seed {seed}: {type(error).__name__}: {str(error)[:300]}", flush=True)
    print(dict(outcomes))
    sys.exit(outcomes["failed"] > 0)
