"""`jit.save`, `jit.load`, and the layer that a saved model becomes."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.mode import eagerly
from oarlock.eager.layers import Layer, Parameter
from oarlock.eager.serialization.files import PathLike, file_name, refuse_options
from oarlock.runtime.signals import is_from_handler

from ..errors import ExportError
from ..execution.plan import Level
from ..execution.stats import Stats
from ..function import inlining  # noqa: F401  # teaches capture to call a loaded model
from ..function.closed import Exported, Weight
from ..function.making import export, layer_of
from ..function.running import Runner
from ..function.structure import filled
from ..marks import Inlined
from ..static_function import known_arguments
from .model_files import Model, Modes, read_model, write_model

_LEVELS = {"native": Level.NATIVE, "reference": Level.REFERENCE}
# Paddle's switches for how its own files are laid out and pruned, which leave what a model computes as it is.
_LAYOUT_OPTIONS = ("combine_params", "clip_extra", "skip_prune_program")


class _Part(Layer):
    """Holds the weights of a sublayer of the saved model, under their old names."""


class _Graph:
    """A runner, with where its layer holds each of its weights: the sublayers, the table and the key."""

    def __init__(self, runner: Runner, places: dict[Weight, tuple[tuple[str, ...], str, str]]) -> None:
        self.runner = runner
        self.places = tuple(places.get(weight) or weight.tensor for weight in runner.weights)

    def run(self, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        weights = []
        for place in self.places:
            if isinstance(place, Tensor):
                weights.append(place)
                continue
            owner = layer
            for name in place[0]:
                owner = owner._sub_layers[name]
            weights.append(vars(owner)[place[1]].get(place[2]))
        return self.runner(weights, args, kwargs)


class _Method:
    """A saved function other than `forward`."""

    def __init__(self, layer: TranslatedLayer, name: str) -> None:
        self.__self__, self.__name__ = layer, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__self__._run(self.__name__, args, kwargs)

    @property
    def _saved_arguments(self) -> Any:
        exported = self.__self__._graphs[self.__name__][0].runner.exported
        return filled(exported.arguments, exported.inputs.__getitem__)


class TranslatedLayer(Layer):
    """A model from `jit.load`. It starts in evaluation mode, and trains like any layer after `train()`.

    Its parameters and buffers have the names that they had in the saved layer. `stats` counts its native calls
    and host-level ops.
    """

    def __init__(self, model: Model, level: Level = Level.NATIVE) -> None:
        super().__init__()
        self._stats = Stats()
        places: dict[Weight, Any] = {}
        for member in model.members:
            *path, key = member.name.split(".")
            owner: Layer = self
            for name in path:
                owner = owner._sub_layers.get(name) or owner.add_sublayer(name, _Part())
            table = "_parameters" if isinstance(member.weight.tensor, Parameter) else "_buffers"
            vars(owner)[table][key] = member.weight.tensor
            if not member.persistable:
                owner._non_persistable_buffer_names_set.add(key)
            places.setdefault(member.weight, (tuple(path), table, key))
        self._graphs: dict[str, tuple[Any, Any]] = {}
        for name, modes in model.functions.items():
            graphs = {id(one): one for one in (modes.eval, modes.train) if isinstance(one, Exported)}
            written: Any = {one.sources[write.param] for one in graphs.values() for write in one.writes}
            made = {
                key: _Graph(Runner(one, self._stats, level, written), places) for key, one in graphs.items()
            }
            self._graphs[name] = made[id(modes.eval)], made.get(id(modes.train), modes.train)
        self.eval()

    @property
    def stats(self) -> Stats:
        return self._stats

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Takes the arguments as they were saved, or just their tensors, in order or by name."""
        return self._run("forward", inputs, kwargs)

    def _run(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name not in self._graphs:
            raise NotImplementedError(f"this model was saved without `{name}`; it has {list(self._graphs)}")
        graph = self._graphs[name][self.training]
        if isinstance(graph, str):
            raise RuntimeError(
                f"this model runs only after eval(). When it was saved in training mode: {graph}"
            )
        return graph.run(self, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("_graphs", ()):
            return _Method(self, name)
        return super().__getattr__(name)

    @property
    def _saved_arguments(self) -> Any:
        return _Method(self, "forward")._saved_arguments

    def _input_spec(self) -> list[Any]:
        return list(self._graphs["forward"][0].runner.exported.inputs)


def _other_methods(layer: Layer) -> dict[str, Any]:
    """Those under `to_static` whose arguments are known."""
    if isinstance(layer, TranslatedLayer):
        return {name: _Method(layer, name) for name in layer._graphs if name != "forward"}
    names = [name for name in dir(layer) if isinstance(inspect.getattr_static(layer, name, None), Inlined)]
    methods = {name: getattr(layer, name) for name in names if name != "forward"}
    return {name: method for name, method in methods.items() if known_arguments(method) is not None}


def _has_forward(layer: Layer) -> bool:
    if isinstance(layer, TranslatedLayer):
        return "forward" in layer._graphs
    return "forward" in vars(layer) or type(layer).forward is not Layer.forward


def _modes(target: Any, input_spec: Sequence[Any] | None) -> Modes:
    for_eval, layer = export(target, input_spec), layer_of(target)
    if layer is None:
        return Modes(for_eval, for_eval)
    if not layer.training and type(layer).train is not Layer.train:
        return Modes(for_eval, f"{type(layer).__name__} has a train() of its own; call that before saving")
    try:
        return Modes(for_eval, export(target, input_spec, training=True))
    except Exception as error:  # training may need what inference does not, such as labels
        if is_from_handler(error):
            raise
        cause = error.cause if isinstance(error, ExportError) else f"{type(error).__name__}: {error}"
        return Modes(for_eval, cause)


@eagerly()
def save(layer: Any, path: PathLike, input_spec: Sequence[Any] | None = None, **configs: Any) -> None:
    """Writes a Layer, a method or a function, graph and weights, to the one file `path + ".oarlock.safetensors"`.

    `input_spec` holds an `InputSpec`, an example tensor or a constant for each argument. Without it, the one given
    to `to_static` serves, or else the latest capture. A layer's other methods under `to_static` are saved too,
    and with `skip_forward=True` only they. What a graph cannot hold raises `CaptureError`.
    """
    prefix, skips_forward = file_name(path, "jit.save"), configs.pop("skip_forward", False)
    if configs.get("with_hook"):  # hooks are always saved
        del configs["with_hook"]
    refuse_options("jit.save", {name: configs[name] for name in configs if name not in _LAYOUT_OPTIONS})
    others = _other_methods(layer) if isinstance(layer, Layer) else {}
    functions = {}
    if not others or (_has_forward(layer) and not skips_forward):
        if skips_forward:
            raise ValueError("jit.save: with skip_forward=True, some other method must be under to_static")
        functions["forward"] = _modes(layer, input_spec)
    elif input_spec is not None:
        raise ValueError("jit.save: input_spec describes `forward`, which is not being saved")
    functions |= {name: _modes(method, None) for name, method in others.items()}
    write_model(prefix, functions, layer_of(layer))


@eagerly()
def load(path: PathLike, **configs: Any) -> TranslatedLayer:
    """Reads what `jit.save` wrote to `path`. It needs none of the model's source, and runs no code from the file.

    `backend="reference"` runs the graph op by op on the eager kernels.
    """
    backend = configs.pop("backend", "native")
    if backend not in _LEVELS:
        raise ValueError(f"jit.load: backend must be one of {list(_LEVELS)}, not {backend!r}")
    refuse_options("jit.load", configs)
    return TranslatedLayer(read_model(file_name(path, "jit.load")), _LEVELS[backend])
