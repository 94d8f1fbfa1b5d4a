"""A model as one safetensors file: the weights are its tensors, and the graphs are JSON in its metadata."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import get_args

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core import placement
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.origin import warn_user
from oarlock.eager.layers import Layer, Parameter, unique_name
from oarlock.eager.serialization import tensor_files
from oarlock.eager.serialization.files import VERSION, Malformed, reading
from oarlock.runtime.ir.symbolic import freeze

from ..errors import ExportError
from ..function.closed import ClosedFunction, Weight, WeightKind, unused_name
from . import fields, vocabulary
from .fields import field
from .reading import graph_from
from .writing import graph_data

SUFFIX = ".oarlock.safetensors"
_MODEL, _PAIR = "oarlock.model", "oarlock.paddle_crc32"
_KINDS: dict[str, WeightKind] = {kind: kind for kind in get_args(WeightKind)}


@dataclass(frozen=True)
class Modes:
    """A function's graph for each mode of its layer. For training there may be, instead, why it has none."""

    eval: ClosedFunction
    train: ClosedFunction | str


@dataclass(frozen=True)
class Member:
    """One of the names under which a layer holds a weight. A tied one has several."""

    name: str
    weight: Weight
    persistable: bool


@dataclass(frozen=True)
class Model:
    functions: dict[str, Modes]
    members: list[Member]
    version: int
    # Only a program of Paddle's names its results, and can give its `forward` for inputs of any sizes.
    result_names: tuple[str, ...] = ()
    for_any_sizes: Callable[[], ClosedFunction] | None = None

    def state_dict(self) -> dict[str, Tensor]:
        return {member.name: member.weight.tensor for member in self.members if member.persistable}


def model_file(prefix: str) -> str:
    return prefix if prefix.endswith(SUFFIX) else prefix + SUFFIX


class _Tensors:
    """Gathers the tensors that the graphs use. One that several use is stored once."""

    def __init__(self, layer: Layer | None) -> None:
        self.held = {} if layer is None else Layer.to_static_state_dict(layer, use_hook=False)
        self.persistable = set() if layer is None else set(Layer.state_dict(layer, use_hook=False))
        self.weights: dict[int, tuple[str, Weight]] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self._constants: dict[Hashable, str] = {}

    def _add(self, name: str, array: np.ndarray, is_held: bool = False) -> str:
        name = name if is_held else unused_name(name, self.arrays.keys() | self.held.keys())
        self.arrays[name] = array
        return name

    def weight_name(self, weight: Weight) -> str:
        if id(weight.tensor) not in self.weights:
            is_held = self.held.get(weight.name) is weight.tensor
            self.weights[id(weight.tensor)] = (
                self._add(weight.name, weight.tensor._array("save"), is_held),
                weight,
            )
        return self.weights[id(weight.tensor)][0]

    def array_name(self, array: np.ndarray) -> str:
        key = freeze(array)
        if key not in self._constants:
            self._constants[key] = self._add(f"@{len(self._constants)}", array)
        return self._constants[key]

    def warn_of_ties(self) -> None:
        """A file holds each tensor on its own, as a leaf."""
        weights = [weight for _, weight in self.weights.values()]
        sharers = Counter(weight.tensor._storage for weight in weights if weight.tensor._storage)
        is_derived = lambda x: not x.is_leaf or sharers[x._storage] > 1
        if derived := [f"`{weight.name}`" for weight in weights if is_derived(weight.tensor)]:
            warn_user(
                f"{', '.join(derived)}: tied to other tensors outside the function, as a view or on the tape. A file "
                "holds each on its own, so after loading no update or gradient passes between them."
            )

    def data(self) -> dict[str, object]:
        stored = self.weights.values()
        members = [
            {"name": name, "weight": self.weights[id(x)][0], "persistable": name in self.persistable}
            for name, x in self.held.items()
            if id(x) in self.weights
        ]
        members += [
            {"name": name, "weight": name, "persistable": True}
            for name, weight in stored
            if name not in self.held and weight.kind != "constant"
        ]
        weights = {name: {"kind": weight.kind, "trainable": weight.trainable} for name, weight in stored}
        return {"weights": weights, "members": members}


def model_bytes(functions: Mapping[str, Modes], layer: Layer | None = None, pair: str | None = None) -> bytes:
    """`pair` is for `recorded_pair`."""
    tensors = _Tensors(layer)
    data = lambda graph: graph_data(graph, tensors.weight_name, tensors.array_name)
    stored = {}
    for name, modes in functions.items():
        for_eval = data(modes.eval)
        for_train = modes.train if isinstance(modes.train, str) else data(modes.train)
        is_same = json.dumps(for_train) == json.dumps(for_eval)  # `==` would take -0.0 for 0.0
        stored[name] = {"eval": for_eval, "train": None if is_same else for_train}
    tensors.warn_of_ties()
    text = json.dumps({**tensors.data(), "functions": stored}, allow_nan=False, separators=(",", ":"))
    try:  # so that no file is written that cannot be read
        _model_from(json.loads(text), tensors.arrays, VERSION, None)
    except Malformed as problem:
        raise ExportError(f"it exceeds what the model format holds: {problem}") from None
    return tensor_files.packed(tensors.arrays, {_MODEL: text} | ({_PAIR: pair} if pair else {}))


def read_model(prefix: str) -> Model:
    with reading(model_file(prefix)) as stream:
        return model_from(stream.read())


def recorded_pair(prefix: str) -> str | None:
    """The checksum of the files of Paddle's that lay beside this one when it was written."""
    with reading(model_file(prefix)) as stream:
        return tensor_files.read_metadata(stream).get(_PAIR)


def model_from(content: bytes) -> Model:
    arrays, metadata = tensor_files.unpacked(content)
    if not metadata.keys() >= {_MODEL, tensor_files.VERSION_KEY}:
        raise Malformed("it holds tensors but no model")
    data, version = tensor_files.parsed(metadata[_MODEL], "its graph"), metadata[tensor_files.VERSION_KEY]
    return _model_from(data, arrays, int(version), unique_name.generate("translated_layer"))


def _model_from(data: object, arrays: Mapping[str, np.ndarray], version: int, owner: str | None) -> Model:
    weights = {
        name: _weight(name, entry, arrays, owner) for name, entry in field(data, "weights", dict).items()
    }
    members = [_member(entry, weights) for entry in field(data, "members", list)]
    named = {member.weight.name for member in members}
    if len({member.name for member in members}) < len(members) or named != {
        name for name, weight in weights.items() if weight.kind != "constant"
    }:
        raise Malformed("the members do not name each parameter and buffer")
    constants = {name: array for name, array in arrays.items() if name not in weights}
    functions = {}
    for name, entry in field(data, "functions", dict).items():
        try:
            for_eval, for_train = graph_from(field(entry, "eval"), weights, constants), field(entry, "train")
            if not isinstance(for_train, str):
                for_train = for_eval if for_train is None else graph_from(for_train, weights, constants)
        except Malformed as problem:
            raise Malformed(f"the graph of {name[:40]!r} is invalid: {problem}") from None
        functions[name] = Modes(for_eval, for_train)
    if not functions:
        raise Malformed("it holds no function")
    return Model(functions, members, version)


def _weight(name: str, data: object, arrays: Mapping[str, np.ndarray], owner: str | None) -> Weight:
    kind = _KINDS[fields.one_of(field(data, "kind"), _KINDS, "a kind of weight")]
    array = arrays[fields.one_of(name, arrays, "the name of a tensor in the file")]
    return new_weight(name, array, kind, field(data, "trainable", bool), owner)


def new_weight(name: str, array: np.ndarray, kind: WeightKind, trainable: bool, owner: str | None) -> Weight:
    """Without an `owner` to name a parameter after, the weight is only looked at."""
    trainable &= fields.dtype(array.dtype.name).differentiable
    tensor = wrap(array) if owner is None else placement.placed(wrap(array), placement.default())
    if kind == "parameter" and owner is not None:
        tensor = Parameter(tensor, trainable, name=f"{owner}.{name}")
    return Weight(name, tensor, kind, trainable)


def _member(data: object, weights: Mapping[str, Weight]) -> Member:
    name = field(data, "name", str)
    if name.count(".") > vocabulary.MOST_NESTING:
        raise Malformed(f"layers are nested more than {vocabulary.MOST_NESTING} deep")
    weight = weights[fields.one_of(field(data, "weight"), weights, "the name of a weight")]
    return Member(name, weight, field(data, "persistable", bool))
