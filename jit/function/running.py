"""Calls an exported graph. Native code trusts the types of its params, so every tensor is checked on the way in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.autograd.backward import memory_id
from oarlock.eager.core import views
from oarlock.eager.core.dispatch import from_array
from oarlock.eager.core.generator import generator
from oarlock.eager.core.mode import settings
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.origin import user_location, warn_user
from oarlock.runtime.cuda import machine
from oarlock.runtime.devices import CPU, Place
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region
from oarlock.runtime.ir.symbolic import require
from oarlock.runtime.ir.types import ListType, shape_text

from ..execution.aliasing import write_on_tape
from ..execution.interpreter import twin, unlinked
from ..execution.plan import ExecutionPlan, Level
from ..execution.stats import Stats
from ..options import InputSpec
from ..transforms.cloning import Cloner
from ..transforms.devices import common_device, on_device
from .aliases import rebuilt
from .closed import Contiguous, Exported, Input, InputSize, Random, Weight
from .structure import Slot, filled

_WRITER = "a loaded model"


def spec_text(spec: InputSpec) -> str:
    return spec.dtype.label + shape_text(None if size < 0 else size for size in spec.shape)


def entrances(graph: Region) -> set[Node]:
    """The `leaf` nodes through which params enter a graph that takes gradients.

    A tensor that is on the tape already goes around its own, or its gradient would be summed in two parts.
    """
    uses = Counter([*graph.results, *(value for node in graph.nodes for value in node.uses())])
    leaves = [node for node in graph.nodes if node.op is ins.LEAF and node.recorded]
    return {node for node in leaves if node.inputs[0].producer is None and uses[node.inputs[0]] == 1}


class Bypassing(Cloner):
    """Leaves out some nodes, each of which gives its one operand."""

    def __init__(self, builder: Builder, bypassed: Collection[Node]) -> None:
        super().__init__(builder)
        self.bypassed = bypassed

    def node(self, node: Node) -> None:
        if node in self.bypassed:
            self.value_map[node.result] = self.value_map[node.inputs[0]]
        else:
            super().node(node)


class Runner:
    """`statistics` are the weights that some graph of the model writes, which no gradient is meant to reach."""

    def __init__(
        self, exported: Exported, stats: Stats, level: Level, statistics: Collection[Weight] = ()
    ) -> None:
        self.exported, self.stats, self.level, self.statistics = exported, stats, level, statistics
        params = list(zip(exported.graph.params, exported.sources))
        self.weights = tuple(source for _, source in params if isinstance(source, Weight))
        self._types = [
            (value.tensor_type.shape, value.dtype) for value, source in params if isinstance(source, Weight)
        ]
        tensors = [at for at, (_, source) in enumerate(params) if isinstance(source, Input | Weight)]
        inputs = [at for at in tensors if isinstance(exported.sources[at], Input)]
        self._kept_apart = [
            (write.param, at)
            for write in exported.writes
            for at in (tensors if write.param in inputs else inputs)
            if at != write.param
        ]
        self._random = [(at, source) for at, source in enumerate(exported.sources) if type(source) is Random]
        self._makes_leaves = any(node.op in (ins.LEAF, ins.GRAD) for node in exported.graph.walk())
        self._entrances = entrances(exported.graph)
        entering = {node.inputs[0] for node in self._entrances}
        self._on_tape = [at for at, (value, _) in enumerate(params) if value in entering]
        self._contiguous = [
            (exported.sources.index(Input(at)), need) for at, need in exported.contiguous.items()
        ]
        # A tensor that needs no gradient gets a leaf for each place at which it enters.
        told_apart = tensors if exported.distinct else self._on_tape
        self._distinct = [
            (at, other) for at in inputs if at in told_apart for other in told_apart if other != at
        ]
        self._programs: dict[tuple[Place, tuple[int, ...]], ExecutionPlan] = {}

    def _program(self, values: Sequence[Any]) -> ExecutionPlan:
        """Which params have a past on the tape matters only to a `grad` node."""
        device = CPU if settings.device is None else common_device(_WRITER, values)
        history = tuple(at for at in self._on_tape if not values[at].is_leaf)
        if (device, history) not in self._programs:
            graph = on_device(Bypassing(Builder(), self._entrances).graph(self.exported.graph), device)
            with_past = [graph.params[at] for at in history]
            self._programs[device, history] = ExecutionPlan(graph, self.stats, self.level, with_past)
        return self._programs[device, history]

    def __deepcopy__(self, memo: dict[int, Any]) -> Runner:
        return self

    def inputs(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
        """The tensors of a call, given as they were when it was saved, or flat and in order, or by their names."""
        specs, (forms, keyword_forms) = self.exported.inputs, self.exported.arguments
        names, found = [spec.name for spec in specs], dict[int, Any]()
        is_flat = all(isinstance(arg, Tensor | np.ndarray) for arg in args)
        if len(args) > len(specs if is_flat else forms):
            raise TypeError(f"the saved model takes the inputs {names}, but {len(args)} arguments are given")
        for at, (arg, form) in enumerate(zip(args, map(Slot, range(len(specs))) if is_flat else forms)):
            self._match(form, arg, found, f"argument {at}")
        for name, arg in kwargs.items():
            if name not in keyword_forms and name not in names:
                raise TypeError(f"the saved model has no argument {name!r}; its inputs are {names}")
            self._match(
                keyword_forms[name] if name in keyword_forms else Slot(names.index(name)), arg, found, name
            )
        if len(found) < len(specs):
            missing = [name for at, name in enumerate(names) if at not in found]
            raise TypeError(f"the saved model takes the inputs {names}, but {missing} are not given")
        return [_fitted(found[at], spec) for at, spec in enumerate(specs)]

    def _match(self, form: Any, given: Any, found: dict[int, Any], where: str) -> None:
        if type(form) is Slot:
            if form.index in found:
                raise TypeError(f"{where} gives an input of the saved model a second time")
            found[form.index] = given
        elif isinstance(form, dict):
            if not isinstance(given, dict) or given.keys() != form.keys():
                raise TypeError(f"{where} was saved as a dict with the keys {list(form)}")
            if self.exported.ordered and list(given) != list(form):
                raise ValueError(
                    f"{where} must have its keys in the order {list(form)}, as the model goes through them"
                )
            for key, part in form.items():
                self._match(part, given[key], found, f"{where}[{key!r}]")
        elif isinstance(form, list | tuple):
            if not isinstance(given, list | tuple) or len(given) != len(form):
                raise TypeError(f"{where} was saved as a list of {len(form)} items")
            for at, pair in enumerate(zip(form, given)):
                self._match(*pair, found, f"{where}[{at}]")
        elif type(given) is not type(form) or repr(given) != repr(form):
            raise ValueError(
                f"{where} was fixed to {form!r} when the model was saved, but {given!r} is given"
            )

    def params(self, inputs: list[Tensor], weights: Sequence[Tensor], random: tuple[Any, Any]) -> list[Any]:
        """What each param of the graph is, for these tensors and this state of the generator."""
        for x, (shape, dtype), weight in zip(weights, self._types, self.weights, strict=True):
            if not (isinstance(x, Tensor) and x._has_shape(shape) and x._data.dtype == dtype):
                given = f"{x.dtype.label}{x.shape}" if isinstance(x, Tensor) else repr(x)
                raise ValueError(f"`{weight.name}` was saved as {dtype}{list(shape)}, and is now {given}")
        rest, values = iter(weights), list[Any]()
        for source in self.exported.sources:
            if type(source) is Weight:
                values.append(next(rest))
            elif type(source) is Input:
                values.append(inputs[source.index])
            elif type(source) is InputSize:
                values.append(inputs[source.index]._dims[source.axis])
            else:
                values.append(random[source is Random.DRAWS])
        return values

    def check_memory(self, given: list[Any], share_memory: Callable[[Any, Any], bool]) -> None:
        """The graph was captured for contiguous tensors with memory of their own. Raises where that matters."""
        for written, other in self._kept_apart:
            if share_memory(given[written], given[other]):
                raise ValueError(
                    f"the saved model changes {self._name(written)} in place, which shares its memory with "
                    f"{self._name(other)}, and it was saved for tensors that do not. Pass a clone()."
                )
        for at, need in self._contiguous:
            x, name = given[at], self._name(at)
            if need is Contiguous.ALWAYS and not x.is_contiguous():
                cause = "what the model does depends on that, as a write in place through a reshape does"
            elif mode.grad_enabled and not x.stop_gradient and x.contiguous() is not x:
                cause = "the order in which its gradient is summed depends on that"
            else:
                continue
            raise ValueError(
                f"{name} is not contiguous, but the model was saved for a tensor that is, and {cause}. "
                "Pass its contiguous()."
            )
        for at, other in self._distinct:
            if given[at] is given[other] and (self.exported.distinct or given[at].stop_gradient):
                raise ValueError(
                    f"{self._name(at)} and {self._name(other)} are one tensor, but the model was saved for two, and "
                    "it compares their identities or takes gradients. Pass a clone() for one."
                )

    def _name(self, param: int) -> str:
        source: Any = self.exported.sources[param]
        is_input = type(source) is Input
        return f"the input {self.exported.inputs[source.index].name!r}" if is_input else f"`{source.name}`"

    def takes_gradient(self, source: Any) -> bool:
        """For a tensor that needs one. The graph has a complete path only to those that did when it was saved."""
        if not mode.grad_enabled:
            return False
        if type(source) is Input:
            return not self.exported.inputs[source.index].stop_gradient
        if not source.trainable and source not in self.statistics:
            message = f"`{source.name}` was frozen when the model was saved, so it gets no gradient"
            warn_user(message)
        return source.trainable

    def __call__(self, weights: Sequence[Tensor], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if mode.tracer is not None:  # converted code does not get here: see `splicing`
            mode.tracer.refuse("a loaded model cannot be called in static mode or under not_to_static")
        exported, inputs = self.exported, self.inputs(args, kwargs)
        given = self.params(inputs, weights, (0, 0))
        self.check_memory(given, lambda x, y: machine.may_share_memory(x._data, y._data))
        values, cut = list(given), []
        for at, (x, source) in enumerate(zip(given, exported.sources)):
            if type(x) is not int and x._current_edge() is not None and not self.takes_gradient(source):
                values[at] = x.detach() if mode.grad_enabled else twin(x, None)
                cut += [at] * mode.grad_enabled
        for at in self._on_tape:
            if values[at]._current_edge() is None:
                values[at] = values[at].detach()
                values[at].stop_gradient = False
        self.stats.calls += 1
        results = self._results(values)
        for at, value in enumerate(exported.graph.results):
            results[at] = self._finished(results[at], value.type)
        result_of = lambda item: results[item.index] if type(item) is Slot else item
        if exported.writes:
            targets = {memory_id(given[write.param]) for write in exported.writes}
            results = [_apart_from(x, targets) for x in results]
        for write in exported.writes:
            if result_of(write.happened) and write.on_tape:
                write_on_tape(given[write.param], result_of(write.value), _WRITER)
            elif result_of(write.happened):
                writer = views.SET_VALUE if write.by_set_value else _WRITER
                views.overwrite(given[write.param], result_of(write.value), writer, user_location())
        if exported.aliases:
            results = rebuilt(exported.aliases, results, given, cut, _mark_strided, _put_on_tape)
        return filled(exported.outputs, results.__getitem__)

    def _results(self, values: list[Any]) -> list[Any]:
        """Runs the graph, with random numbers that no other thread gets."""
        program, draws = self._program(values), self.exported.draws
        if not self._random and draws == 0:
            return program.run(values)

        def run(key: int, first: int) -> tuple[list[Any], int]:
            for at, source in self._random:
                values[at] = key if source is Random.KEY else first
            results = program.run(values)
            return results, filled(draws, results.__getitem__)

        return generator.run_drawing(run, draws if type(draws) is int else None)

    def _finished(self, result: Any, kind: Any) -> Any:
        if type(kind) is ListType:
            return [self._finished(item, kind.item) for item in unlinked(result)]
        is_stray = self._makes_leaves and not mode.grad_enabled and isinstance(result, Tensor)
        return twin(result, None) if is_stray else result


def _mark_strided(x: Tensor) -> None:
    x._strided = True


def _put_on_tape(view: Tensor, x: Tensor, stale: bool) -> None:
    view._edge = x._current_edge()
    if view._view is not None:
        view._view.stamp -= stale


def _apart_from(x: Any, owners: set[int]) -> Any:
    """A result may be an old value of a tensor that is about to be written."""
    if type(x) is list:
        return [_apart_from(item, owners) for item in x]
    return x.clone() if isinstance(x, Tensor) and memory_id(x) in owners else x


def _fitted(x: Any, spec: InputSpec) -> Tensor:
    if isinstance(x, np.ndarray) and x.dtype == spec.dtype.numpy:
        x = from_array(x)
    if not isinstance(x, Tensor):
        given = f"an array of {x.dtype}" if isinstance(x, np.ndarray) else f"a {type(x).__name__}"
        raise TypeError(f"the input {spec.name!r} must be a tensor of {spec_text(spec)}, not {given}")
    dims = x._dims

    def error() -> Exception:
        return ValueError(
            f"the input {spec.name!r} was saved as {spec_text(spec)}, but {x.dtype.label}{shape_text(dims)} is given. "
            "A size may vary only if it is None in the input_spec that the model is saved with."
        )

    require(x.dtype is spec.dtype and len(dims) == len(spec.shape), error)
    for size, fixed in zip(dims, spec.shape):
        require(fixed < 0 or size == fixed, error, standalone=True)
    return x
