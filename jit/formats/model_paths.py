"""The files that a model's path stands for: our own, and the pair that Paddle exports.

Our file records the checksum of the pair that lay beside it when it was written. While that holds, the pair is a
translation of it, or older, and ours is read. Any other pair has been put there since, and is read instead.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core.mode import settings
from oarlock.eager.core.origin import warn_user
from oarlock.eager.layers import Layer
from oarlock.eager.serialization.files import MissingFile, file_name, replacing
from oarlock.runtime.signals import is_from_handler

from .. import building
from ..errors import ExportError
from .model_files import SUFFIX, Model, Modes, model_bytes, model_file, new_weight, read_model, recorded_pair
from .pir.files import Pair, checksum, method_pairs, old_format, read_pair, read_pairs


def is_model(path: str) -> bool:
    """Whether `path`, which is not a checkpoint if this holds, names a model's file or is the prefix of one."""
    if os.path.isfile(path):
        return path.endswith((SUFFIX, ".pdmodel")) or Pair(path, "").exists()
    return Pair.at(path).exists() or any(os.path.isfile(path + suffix) for suffix in (SUFFIX, ".pdmodel"))


def _is_newer(pair: Pair, prefix: str) -> bool:
    """Whether Paddle's pair is to be read rather than our file."""
    return not os.path.isfile(model_file(prefix)) or (
        pair.exists() and recorded_pair(prefix) != pair.checksum()
    )


def paddle_pairs(path: str, parameters: str | None = None) -> dict[str, Pair]:
    """The pair of each function. There are none if our own file is to be read.

    `path` is a prefix, or the name of a file, which is then the one that is read. A `.pdmodel` stands for its
    conversion.
    """
    if path.endswith(".pdmodel") and os.path.isfile(path):
        converted = Pair.at(path.removesuffix(".pdmodel"))
        if not converted.exists():
            raise old_format(path)
        path = converted.program
    if os.path.isfile(path) and not path.endswith(SUFFIX) and (parameters or Pair(path, "").exists()):
        return {"forward": Pair(path, parameters or Pair.at(path.removesuffix(".json")).parameters)}
    pair = Pair.at(path)
    if path.endswith(SUFFIX) or not _is_newer(pair, path):
        return {}
    pairs = ({"forward": pair} if os.path.isfile(pair.program) else {}) | method_pairs(path)
    if pairs:
        return pairs
    if os.path.isfile(f"{path}.pdmodel"):
        raise old_format(f"{path}.pdmodel")
    raise MissingFile(
        f"{model_file(path)} cannot be loaded: there is no such file, nor Paddle's {pair.program}"
    )


def _translations(prefix: str, functions: Mapping[str, Modes]) -> dict[Pair, tuple[bytes, bytes]]:
    """What each function's pair is to hold; nothing for a file that is to go.

    Our own file is complete without them, so a failure only warns.
    """
    from .pir.writing.model import pair_bytes  # which few programs need

    pairs = {
        Pair.at(prefix if name == "forward" else f"{prefix}.{name}"): one for name, one in functions.items()
    }
    try:
        if others := [pair.program for pair in pairs if os.path.exists(pair.program) and not pair.exists()]:
            raise ExportError(f"{others[0]} is there already, and is not a model")
        with building.compile_lock():
            return {pair: pair_bytes(modes.eval) for pair, modes in pairs.items()}
    except Exception as error:
        if is_from_handler(error):
            raise
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, ExportError):
            cause = f"{error.cause} ({error.location})" if error.location else error.cause
        warn_user(
            f"jit.save: only {model_file(prefix)} is written, which oarlock reads and Paddle does not. "
            f"Paddle's files are left out, because {cause}."
        )
        return {pair: (b"", b"") for pair in pairs if pair.exists()}


def write_model(prefix: str, functions: Mapping[str, Modes], layer: Layer | None = None) -> None:
    """Where oarlock stands in for Paddle, it also writes Paddle's files, or removes those of an earlier model."""
    has_pair = settings.stands_in_for_paddle and not prefix.endswith(SUFFIX)
    pairs, main = _translations(prefix, functions) if has_pair else {}, Pair.at(prefix.removesuffix(SUFFIX))
    contents = {name: part for pair, parts in pairs.items() for name, part in zip(pair, parts) if part}
    recorded = (
        checksum(pairs[main]) if main.program in contents else main.checksum() if main.exists() else None
    )
    contents[model_file(prefix)] = model_bytes(functions, layer, recorded)
    with replacing(*contents) as streams:
        for stream, content in zip(streams, contents.values()):
            stream.write(content)
    for name in (name for pair in pairs for name in pair):
        if name not in contents and os.path.isfile(name):  # Paddle refuses an empty `.pdiparams`, too
            os.unlink(name)


def named_files(path: str, options: dict[str, object]) -> tuple[str, str | None]:
    """The arguments for `load_model`. It takes out of `options` Paddle's names for files in the folder `path`."""
    program, parameters = options.pop("model_filename", None), options.pop("params_filename", None)
    if program is None:
        if parameters is not None:
            raise ValueError(
                "params_filename needs model_filename, the name of the program in the same folder"
            )
        return path, None

    def file(name: object, suffix: str) -> str:
        whole = os.path.join(path, file_name(name, "load"))
        return whole + suffix if os.path.isfile(whole + suffix) else whole

    if not os.path.isfile(found := file(program, ".json")):
        raise MissingFile(f"{found}, which model_filename names, cannot be loaded: there is no such file")
    return found, None if parameters is None else file(parameters, ".pdiparams")


def load_model(path: str, parameters: str | None = None) -> Model:
    pairs = paddle_pairs(path, parameters)
    return read_pairs(pairs) if pairs else read_model(path)


def load_forward(path: str, parameters: str | None = None) -> Model:
    """For a caller that runs only `forward`. What looks like another method's pair may be another model."""
    pairs = paddle_pairs(path, parameters)
    return read_pairs({"forward": pairs["forward"]}) if "forward" in pairs else load_model(path, parameters)


def load_state(path: str) -> dict[str, Tensor]:
    """The weights alone, so that no op stands in the way."""
    pairs = paddle_pairs(path)
    if not pairs:
        return read_model(path).state_dict()
    arrays: dict[str, np.ndarray] = {}
    for pair in pairs.values():  # as in `read_pairs`, the first weight of a name counts
        arrays |= {name: array for name, array in read_pair(pair)[1].items() if name not in arrays}
    return {name: new_weight(name, array, "buffer", False, path).tensor for name, array in arrays.items()}
