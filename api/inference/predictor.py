"""A loaded model with handles for its inputs and outputs."""

from __future__ import annotations

import contextlib
import copy
import functools
import io
import os
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

from oarlock import eager
from oarlock.eager.autograd.switches import no_grad
from oarlock.eager.core import placement
from oarlock.eager.core.mode import eagerly
from oarlock.eager.serialization.files import MissingFile, blaming
from oarlock.jit.formats.exporting import SAVING
from oarlock.jit.formats.flattening import with_flat_tensors
from oarlock.jit.formats.model_files import SUFFIX, Model
from oarlock.jit.formats.model_paths import is_model, load_forward
from oarlock.jit.formats.pir.files import Pair, read_pairs
from oarlock.jit.function.calling import Caller
from oarlock.runtime.devices import CPU, Place
from oarlock.version import full_version

from .config import Config
from .handles import Tensor

_SUFFIXES = (".json", ".pdmodel", SUFFIX)


def _prefix(path: str) -> str:
    return next((path.removesuffix(suffix) for suffix in _SUFFIXES if path.endswith(suffix)), path)


def _only_model(folder: str) -> str:
    if not os.path.isdir(folder):
        if not is_model(folder):
            raise MissingFile(f"create_predictor: there is no folder or model {folder!r}")
        return folder
    files = [os.path.join(folder, name) for name in os.listdir(folder)]
    prefixes = sorted({_prefix(file) for file in files if os.path.isfile(file) and is_model(file)})
    if len(prefixes) != 1:
        raise ValueError(
            f"create_predictor: {folder!r} must hold one model, but has {prefixes}; name its files"
        )
    return prefixes[0]


def _from_buffers(buffers: tuple[bytes, bytes]) -> Model:
    pair = Pair("The program's buffer", "The parameters' buffer")

    @contextlib.contextmanager
    def opening(name: str) -> Iterator[BinaryIO]:
        with blaming(name):
            yield io.BytesIO(buffers[pair.index(name)])

    return read_pairs({"forward": pair}, opening)


def _model(config: Config) -> Model:
    """A script names Paddle's files, and gets ours if that belongs with them or stands alone."""
    if config._buffers is not None:
        return _from_buffers(config._buffers)
    program, parameters = config.prog_file(), config.params_file() or None
    if not program:
        if not config.model_dir():
            raise ValueError("create_predictor: the Config names no model; call set_model")
        return load_forward(_only_model(config.model_dir()))
    prefix = _prefix(program)
    is_usual = parameters is None or os.path.abspath(parameters) == os.path.abspath(
        Pair.at(prefix).parameters
    )
    if program.endswith(SUFFIX) or (os.path.isfile(program) and not (is_usual and program.endswith(".json"))):
        return load_forward(program, parameters)
    if not is_usual:
        raise MissingFile(f"{program} cannot be loaded: there is no such file")
    return load_forward(prefix)


def _opened_caller(model: Model, device: Place) -> Callable[[], Caller] | None:
    """Makes, when it is first asked, the model's form for inputs of any sizes."""
    translated = model.for_any_sizes
    if translated is None:
        return None
    return functools.cache(lambda: Caller(with_flat_tensors(translated())[0], purpose=SAVING, device=device))


class Predictor:
    """One thread at a time may use a predictor. Give each other thread a `clone()`."""

    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise TypeError(f"create_predictor takes an inference.Config, not a {type(config).__name__}")
        with eagerly(), no_grad():
            self._device = placement.use(config.gpu_device_id()) if config.use_gpu() else CPU
            model = _model(config)
            if "forward" not in model.functions:
                raise ValueError(
                    f"create_predictor: the model has no `forward`, only {list(model.functions)}"
                )
            function, self._results = with_flat_tensors(model.functions["forward"].eval)
            self._weights = [
                placement.placed(weight.tensor.detach(), self._device) for weight in function.weights
            ]
        self._caller = Caller(function, purpose=SAVING, device=self._device)
        self._for_any_sizes = _opened_caller(model, self._device)
        self._result_names = model.result_names or [f"fetch_name_{at}" for at in range(len(self._results))]
        self._make_handles()

    def _make_handles(self) -> None:
        function, device = self._caller.function, self._device
        self._inputs = {str(x.name): Tensor(str(x.name), x.shape, x.dtype, device) for x in function.inputs}
        self._outputs = {}
        for name, value in zip(self._result_names, self._results):
            shape = [size if type(size) is int else -1 for size in value.tensor_type.shape]
            self._outputs[name] = Tensor(name, shape, value.tensor_type.dtype, device)

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return list(self._outputs)

    def get_input_handle(self, name: str) -> Tensor:
        return _named(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> Tensor:
        return _named(self._outputs, name, "output")

    def run(self, inputs: Sequence[eager.Tensor] | None = None) -> list[eager.Tensor] | None:
        """Runs on what the input handles hold, and fills the output handles. Given tensors, it gives the results."""
        for handle in self._outputs.values():  # so that a run that fails leaves no earlier results
            handle._value = None
        given = [handle._held() for handle in self._inputs.values()] if inputs is None else list(inputs)
        with eagerly(), no_grad():
            given = [
                placement.placed(x.detach(), self._device) if isinstance(x, eager.Tensor) else x
                for x in given
            ]
            results = self._caller_for(given)(given, weights=self._weights)
        for handle, result in zip(self._outputs.values(), results):
            handle._value = result
        return None if inputs is None else results

    def _caller_for(self, given: Sequence[eager.Tensor]) -> Caller:
        """Paddle does not hold an input to the sizes that it was exported with."""
        pairs = [
            (x.shape, spec.shape)
            for x, spec in zip(given, self._caller.function.inputs)
            if hasattr(x, "shape")
        ]
        fits = all(len(a) != len(b) or all(n in (-1, m) for m, n in zip(a, b)) for a, b in pairs)
        return self._caller if fits or self._for_any_sizes is None else self._for_any_sizes()

    def clone(self) -> Predictor:
        """A predictor with handles of its own, which shares the weights and the machine code."""
        twin = copy.copy(self)
        twin._make_handles()
        return twin

    def clear_intermediate_tensor(self) -> None:
        """Does nothing, since a run keeps no intermediate results."""

    def try_shrink_memory(self) -> int:
        """Gives 0. The memory that is kept for reuse has fixed bounds."""
        return 0


def _named(handles: dict[str, Tensor], name: str, role: str) -> Tensor:
    if name not in handles:
        raise ValueError(f"the model has no {role} {name!r}; its {role}s are {list(handles)}")
    return handles[name]


class PredictorPool:
    """`size` predictors of one model, for as many threads."""

    def __init__(self, config: Config, size: int) -> None:
        if size < 1:
            raise ValueError(f"PredictorPool: the size must be at least 1, not {size}")
        first = Predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> Predictor:
        """The same predictor each time for one index."""
        if not 0 <= index < len(self._predictors):
            raise ValueError(f"PredictorPool: there is no predictor {index} among {len(self._predictors)}")
        return self._predictors[index]


def create_predictor(config: Config) -> Predictor:
    """Reads and checks the model. It is compiled by its first run."""
    return Predictor(config)


def get_version() -> str:
    """The version of Paddle that oarlock follows, in the form of Paddle's text."""
    return f"version: {full_version}\ncommit: oarlock\nbranch: oarlock\n"
