"""Finds and reads the files of a model that Paddle has exported."""

from __future__ import annotations

import functools
import glob
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple

import numpy as np

from oarlock.eager.layers import unique_name
from oarlock.eager.serialization.files import Malformed, blaming, reading
from oarlock.runtime.importing import load

from ...function.closed import ClosedFunction, Weight
from ..model_files import Member, Model, Modes, new_weight
from ..vocabulary import MOST_NESTING
from .parameters import read_parameters
from .program import Program, program_from, starts_like_one
from .translating import translate

# Paddle's ops are defined by public functions, which lie above this layer. See docs/architecture.md.
_TABLE = "oarlock.inference.operators"

Opening = Callable[[str], AbstractContextManager[BinaryIO]]


class Pair(NamedTuple):
    """The two files of one function."""

    program: str
    parameters: str

    @staticmethod
    def at(prefix: str) -> Pair:
        return Pair(f"{prefix}.json", f"{prefix}.pdiparams")

    def exists(self) -> bool:
        """Another kind of JSON file does not count. A model without parameters has only its program."""
        if not os.path.isfile(self.program):
            return False
        with open(self.program, "rb") as stream:
            return starts_like_one(stream.read(64))

    def checksum(self) -> str:
        def chunks() -> Iterator[bytes]:
            for name in filter(os.path.isfile, self):
                with open(name, "rb") as stream:
                    yield from iter(lambda: stream.read(1 << 24), b"")  # noqa: B023

        return checksum(chunks())


def checksum(parts: Iterable[bytes]) -> str:
    total = 0
    for part in parts:
        total = zlib.crc32(part, total)
    return f"{total:08x}"


def method_pairs(prefix: str) -> dict[str, Pair]:
    """Those of a layer's other methods, which are `PREFIX.NAME.json`."""
    names = [
        file[len(prefix) + 1 : -len(".json")] for file in sorted(glob.glob(f"{glob.escape(prefix)}.*.json"))
    ]
    pairs = {name: Pair.at(f"{prefix}.{name}") for name in names if name.isidentifier() and name != "forward"}
    return {name: pair for name, pair in pairs.items() if pair.exists()}


def old_format(path: str) -> ValueError:
    prefix = path.removesuffix(".pdmodel")
    return ValueError(
        f"{path} cannot be loaded: it has the format of Paddle 2. Export the model again with Paddle 3, or convert "
        "it there with these lines. They write the `.json` beside it, and the `.pdiparams` stays as it is.\n"
        "    paddle.enable_static()\n"
        "    with paddle.pir_utils.OldIrGuard():\n"
        f"        old, _, _ = paddle.static.load_inference_model({prefix!r}, paddle.static.Executor())\n"
        f"    paddle.base.core.serialize_pir_program(paddle.pir.translate_to_pir(old.desc), {prefix + '.json'!r})"
    )


def read_pair(pair: Pair, opening: Opening = reading) -> tuple[Program, dict[str, np.ndarray]]:
    with opening(pair.program) as stream:
        program = program_from(stream.read())
    if not any(parameter.stored for parameter in program.parameters):
        return program, {}
    with opening(pair.parameters) as stream:
        return program, read_parameters(stream, program.parameters)


def _add_weights(
    program: Program, arrays: dict[str, np.ndarray], weights: dict[str, Weight], owner: str
) -> None:
    """The programs of a layer's methods share the weights of one name."""
    for name, _, (shape, dtype), _, trainable in (one for one in program.parameters if one.stored):
        if name.count(".") > MOST_NESTING:
            raise Malformed(f"a parameter's name has more than {MOST_NESTING} parts")
        if name not in weights:
            weights[name] = new_weight(name, arrays[name], "parameter", trainable, owner)
        if (weights[name].tensor._dims, weights[name].tensor.dtype) != (shape, dtype):
            raise Malformed(f"{name[:80]!r} has another type in the program of another method")


def read_pairs(pairs: dict[str, Pair], opening: Opening = reading) -> Model:
    """As in Paddle, a function has one graph, which serves for training too."""
    weights, owner, table = dict[str, Weight](), unique_name.generate("translated_layer"), load(_TABLE).TABLE
    programs, functions, result_names = {}, {}, {}
    for name, pair in pairs.items():
        programs[name], arrays = read_pair(pair, opening)
        with blaming(pair.program):
            _add_weights(programs[name], arrays, weights, owner)
            function, result_names[name] = translate(programs[name], weights, table)
        functions[name] = Modes(function, function)
    first = next(iter(pairs))

    @functools.cache
    def for_any_sizes() -> ClosedFunction:
        with blaming(f"For other sizes than it was exported with, {pairs[first].program}"):
            return translate(programs[first], weights, table, any_sizes=True)[0]

    members = [Member(name, weights[name], True) for name in sorted(weights)]
    return Model(functions, members, programs[first].version, tuple(result_names[first]), for_any_sizes)
