"""`jit.save`, `jit.load`, and the layer that a saved model becomes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core.mode import eagerly
from oarlock.eager.layers import Layer, Parameter
from oarlock.eager.serialization.files import PathLike, file_name, refuse_options
from oarlock.runtime.signals import is_from_handler

from ..errors import ExportError
from ..execution.plan import Level
from ..execution.stats import Stats
from ..function.calling import Caller
from ..function.closed import ArgumentForms, ClosedFunction, Weight
from ..function.making import layer_of
from ..function.purpose import Purpose
from ..function.scratch import Scratch
from ..function.structure import filled
from ..marks import Inlined
from ..options import InputSpec
from ..static_function import known_arguments
from .exporting import SAVING, export, unwrapped
from .model_files import Model, Modes
from .model_paths import load_model, named_files, write_model

_LEVELS = {"native": Level.NATIVE, "reference": Level.REFERENCE}
# Paddle's switches for how its own files are laid out and pruned, which leave what a model computes as it is.
_LAYOUT_OPTIONS = ("combine_params", "clip_extra", "skip_prune_program")


class _Part(Layer):
    """Holds the weights of a sublayer of the saved model, under their old names."""


class _Holder(NamedTuple):
    """Where a layer holds a weight."""

    sublayers: tuple[str, ...]
    table: str
    key: str


class _Graph:
    """A function, with where its layer holds each of its weights. A constant is held by the function itself."""

    def __init__(self, caller: Caller, holders: dict[Weight, _Holder]) -> None:
        self.caller = caller
        self.places = tuple(holders.get(weight) or weight.tensor for weight in caller.function.weights)

    def run(self, layer: Layer, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        weights = []
        for place in self.places:
            if isinstance(place, Tensor):
                weights.append(place)
                continue
            sublayers, table, key = place
            owner = layer
            for name in sublayers:
                owner = owner._sub_layers[name]
            weights.append(vars(owner)[table].get(key))
        return self.caller(args, kwargs, weights)


class _Method:
    """A saved function other than `forward`."""

    def __init__(self, layer: TranslatedLayer, name: str) -> None:
        self.__self__, self.__name__ = layer, name

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self.__self__._run(self.__name__, args, kwargs)

    @property
    def _saved_arguments(self) -> ArgumentForms:
        function = self.__self__._graphs[self.__name__][0].caller.function
        return filled(function.arguments, function.inputs)


class TranslatedLayer(Layer):
    """A model from `jit.load`. It starts in evaluation mode, and trains like any layer after `train()`.

    Its parameters and buffers have the names that they had in the saved layer.

    Example:
        >>> import oarlock as paddle
        >>> paddle.jit.save(paddle.nn.Linear(4, 2), "linear", [paddle.static.InputSpec([None, 4])])
        >>> loaded = paddle.jit.load("linear")
        >>> loaded(paddle.ones([3, 4])).sum().backward()
        >>> loaded.bias.grad.tolist()
        [3.0, 3.0]
    """

    def __init__(self, model: Model, level: Level = Level.NATIVE) -> None:
        super().__init__()
        self._stats = Stats()
        holders: dict[Weight, _Holder] = {}
        for member in model.members:
            *path, key = member.name.split(".")
            owner: Layer = self
            for name in path:
                owner = owner._sub_layers.get(name) or owner.add_sublayer(name, _Part())
            table = "_parameters" if isinstance(member.weight.tensor, Parameter) else "_buffers"
            vars(owner)[table][key] = member.weight.tensor
            if not member.persistable:
                owner._non_persistable_buffer_names_set.add(key)
            holders.setdefault(member.weight, _Holder(tuple(path), table, key))
        self._graphs: dict[str, tuple[_Graph, _Graph | str]] = {}
        for name, modes in model.functions.items():
            functions = [one for one in (modes.eval, modes.train) if isinstance(one, ClosedFunction)]
            written = {one.sources[write.param] for one in functions for write in one.writes}
            graphs = {
                key: _Graph(Caller(one, self._stats, level, purpose=SAVING, statistics=written), holders)
                for key, one in {id(one): one for one in functions}.items()
            }
            for_training = modes.train if isinstance(modes.train, str) else graphs[id(modes.train)]
            self._graphs[name] = graphs[id(modes.eval)], for_training
        self.eval()

    @property
    def stats(self) -> Stats:
        """Counts its `native_calls` and `host_ops`, as a `StaticFunction` does."""
        return self._stats

    def forward(self, *inputs: object, **kwargs: object) -> Any:
        """Takes the arguments as they were saved, or just their tensors, in order or by name."""
        return self._run("forward", inputs, kwargs)

    def _run(self, name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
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
    def _saved_arguments(self) -> ArgumentForms:
        return _Method(self, "forward")._saved_arguments

    def _input_spec(self) -> list[InputSpec]:
        return list(self._graphs["forward"][0].caller.function.inputs)


def _other_methods(layer: Layer) -> dict[str, Callable[..., object]]:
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


def _modes(target: Callable[..., object], input_spec: Sequence[object] | None, purpose: Purpose) -> Modes:
    for_eval, layer = export(target, input_spec, purpose=purpose), layer_of(target)
    if layer is None:
        return Modes(for_eval, for_eval)
    if not layer.training and type(layer).train is not Layer.train:
        return Modes(for_eval, f"{type(layer).__name__} has a train() of its own; call that before saving")
    try:
        return Modes(for_eval, export(target, input_spec, training=True, purpose=purpose))
    except Exception as error:  # training may need what inference does not, such as labels
        if is_from_handler(error):
            raise
        cause = error.cause if isinstance(error, ExportError) else f"{type(error).__name__}: {error}"
        return Modes(for_eval, cause)


def _places(output_spec: object) -> list[int] | None:
    if output_spec is None:
        return None
    if not (
        isinstance(output_spec, list | tuple) and output_spec and all(type(n) is int for n in output_spec)
    ):
        raise TypeError(
            "jit.save: output_spec must list places among the results, such as [0]; tensors have no names"
        )
    return list(output_spec)


@eagerly()
def save(
    layer: Callable[..., object],
    path: PathLike,
    input_spec: Sequence[object] | None = None,
    **configs: object,
) -> None:
    """Writes a model, with its graph and its weights, so that it can run without its source.

    A Layer's other methods under `to_static` are saved too. Under `oarlock run` or `compat.install()`, this also
    writes the `.json` and the `.pdiparams` that Paddle reads.

    Args:
        layer: A Layer, a method or a function.
        path: The file is `path + ".oarlock.safetensors"`. An earlier one is replaced only by a complete one.
        input_spec: An `InputSpec`, an example tensor or a constant for each argument. Only a size of None may vary
            later. The default is the spec given to `to_static`, or else the arguments of the latest capture.
        **configs: `output_spec=[0, 2]` keeps only the results of `forward` at those positions. `skip_forward=True`
            saves only the other methods.

    Raises:
        ExportError: If the model does something that a file cannot hold, such as `print`.

    Example:
        >>> import os
        >>> import oarlock as paddle
        >>> net = paddle.nn.Linear(4, 2)
        >>> paddle.jit.save(net, "models/linear", [paddle.static.InputSpec([None, 4])])
        >>> os.listdir("models")
        ['linear.oarlock.safetensors']
    """
    prefix, skips_forward = file_name(path, "jit.save"), configs.pop("skip_forward", False)
    layer, purpose = unwrapped(layer), SAVING._replace(scratch=Scratch())
    output_spec = _places(configs.pop("output_spec", None))
    if configs.get("with_hook"):  # hooks are always saved
        del configs["with_hook"]
    refuse_options("jit.save", {name: configs[name] for name in configs if name not in _LAYOUT_OPTIONS})
    others = _other_methods(layer) if isinstance(layer, Layer) else {}
    functions = {}
    if not others or (isinstance(layer, Layer) and _has_forward(layer) and not skips_forward):
        if skips_forward:
            raise ValueError("jit.save: with skip_forward=True, some other method must be under to_static")
        functions["forward"] = _modes(layer, input_spec, purpose._replace(output_spec=output_spec))
    elif input_spec is not None or output_spec is not None:
        which = "output_spec" if input_spec is None else "input_spec"
        raise ValueError(f"jit.save: {which} describes `forward`, which is not being saved")
    functions |= {name: _modes(method, None, purpose) for name, method in others.items()}
    write_model(prefix, functions, layer_of(layer))


@eagerly()
def load(path: PathLike, **configs: object) -> TranslatedLayer:
    """Reads a model that `jit.save` wrote, in oarlock or in Paddle 3. It runs no code from the file.

    Args:
        path: The path that was given to `jit.save`, or the whole name of a `.oarlock.safetensors` or `.json` file.
        **configs: `model_filename` and `params_filename` name Paddle's files, if `path` is their folder.
            `backend="reference"` runs the graph op by op on the eager kernels.

    Returns:
        A `TranslatedLayer`, in evaluation mode.

    Raises:
        ValueError: If the file is damaged, is of a newer version, or has an op that oarlock lacks.

    Example:
        >>> import oarlock as paddle
        >>> paddle.jit.save(lambda x: x.sum(), "total", [paddle.static.InputSpec([None])])
        >>> float(paddle.jit.load("total")(paddle.ones([7])))
        7.0
    """
    backend = configs.pop("backend", "native")
    if not isinstance(backend, str) or backend not in _LEVELS:
        raise ValueError(f"jit.load: backend must be one of {list(_LEVELS)}, not {backend!r}")
    files = named_files(file_name(path, "jit.load"), configs)
    refuse_options("jit.load", configs)
    return TranslatedLayer(load_model(*files), _LEVELS[backend])
