"""Captures a function so that it stands on its own, as an `Exported`.

Whatever the function read from outside is fixed now or is a named weight. What a graph cannot carry is refused.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core.generator import generator
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.origin import user_location, warn_user
from oarlock.eager.core.placement import beside
from oarlock.eager.layers import Layer
from oarlock.eager.layers.parameter import Parameter
from oarlock.runtime.devices import CPU
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Location, Node, Region, Value
from oarlock.runtime.ir.symbolic import NeedsValue, Sym, negate, same_shape
from oarlock.runtime.ir.types import OBJECT
from oarlock.runtime.ir.verifier import InvalidGraph, verify
from oarlock.runtime.ops import movement

from .. import building
from ..capture.control.capture import Capture
from ..capture.control.paths import RAISE, Deferred, Raised
from ..capture.core.hints import CaptureHints
from ..capture.core.values import DEAD, KEEP, NUMBERS, Choice, Opaque, Poison, Refusal
from ..capture.entry import assembly
from ..capture.entry.alias_guards import guard_aliasing
from ..capture.outside import source as outside_state
from ..capture.python import containers
from ..capture.session import ESCAPED, Captured, capture_call
from ..capture.tensors.dynamic_list import dynamic_in
from ..capture.tensors.state import TensorState, TracedValue
from ..errors import CaptureError, ExportError
from ..execution.partition import region_of
from ..options import Arguments, InputSpec, apply_specs
from ..static_function import known_arguments, parameter_names, parameters_of
from ..transforms.dead_code import remove_dead_code
from ..transforms.devices import on_device
from ..transforms.op_tracing import modes
from .aliases import AliasFinder
from .closed import Contiguous, Exported, Given, Input, InputSize, Random, Source, Weight, Write, unused_name
from .layouts import LayoutTracer
from .structure import CONSTANTS, Either, Slot, dicts, filled, mapped


def export(target: Any, input_spec: Sequence[Any] | None = None, *, training: bool = False) -> Exported:
    """Captures a Layer, a method or a function, with its layer in evaluation mode unless `training`.

    `input_spec` holds an `InputSpec`, an example tensor or a constant for each argument, perhaps nested. Without
    it, the one given to `to_static` serves, or else the arguments of the latest capture.
    """
    if not callable(target) or isinstance(target, type):
        raise TypeError(f"a Layer, a method or a function can be exported, not {target!r}")
    if mode.tracer is not None:
        mode.tracer.refuse("a model cannot be exported inside a graph")
    function = target.forward if isinstance(target, Layer) else target
    names = parameter_names(function)
    specs, keyword_specs = _specs(function, input_spec, getattr(target, "_saved_arguments", None))
    exporter = _Exporter(layer_of(target), names, (specs, keyword_specs))
    hints = CaptureHints()
    with building.compile_lock(), modes(None, True), _in_mode(exporter.layer, training):
        args, kwargs = exporter.example_arguments()
        list(apply_specs(specs, names, False, args, {}, hints))
        for name, spec in keyword_specs.items():
            list(apply_specs([spec], [name], False, [kwargs[name]], {}, hints))
        exporter.call, open_sizes = (target, args, kwargs), set(hints.varying)
        try:
            error = capture_call(target, args, kwargs, names, hints, exporter.finish, LayoutTracer).error
        except Exception:
            if exporter.always_raises or open_sizes.isdisjoint(hints.pinned):
                raise
            error = None  # it comes of the example's size, which the user never gave
    if error is not None:
        raise ExportError(error.cause, error.location) from None
    if fixed := sorted(open_sizes & hints.pinned):
        raise ExportError(
            f"`{fixed[0]}` is left open by input_spec, but the function needs its value; give that size a number"
        )
    return exporter.result


def layer_of(target: Any) -> Layer | None:
    owner = getattr(target, "__self__", target)
    return owner if isinstance(owner, Layer) else None


@contextlib.contextmanager
def _in_mode(layer: Layer | None, training: bool) -> Iterator[None]:
    """A layer that is training already keeps the modes of its parts, such as a frozen batch norm's.

    The user's own `train` and `eval` may do anything, such as merge weights, so they could not be undone.
    """
    if layer is not None and layer.training and not training and type(layer).eval is not Layer.eval:
        warn_user(
            f"{type(layer).__name__} has an eval() of its own, which saving does not call; call it first"
        )
    before = {part: part.training for part in layer.sublayers(include_self=True)} if layer is not None else {}
    if layer is not None and not (training and layer.training):
        Layer.train(layer, training)
    try:
        yield
    finally:
        for part, was_training in before.items():
            part.training = was_training


def _specs(function: Any, input_spec: Sequence[Any] | None, saved: Arguments | None) -> Arguments:
    """`saved` are the arguments that a loaded model came with."""

    def spec(item: Any) -> Any:
        if isinstance(item, Tensor | np.ndarray):
            return InputSpec(list(item.shape), item.dtype)
        item = item.item() if isinstance(item, np.generic) else item
        if type(item) not in CONSTANTS and not isinstance(item, InputSpec):
            raise TypeError(
                f"the arguments of an exported function are tensors, numbers, strings and None, in lists, tuples "
                f"and dicts; one of them is {item!r}"
            )
        return item

    if input_spec is not None and not isinstance(input_spec, list | tuple):
        raise TypeError(f"input_spec must be a list or a tuple, not {input_spec!r}")
    known = (known_arguments(function) or saved) if input_spec is None else (tuple(input_spec), {})
    if known is None and parameter_names(function):
        name = getattr(function, "__qualname__", type(function).__name__)
        raise ValueError(f"`{name}` needs an input_spec, as it has not been called under to_static")
    specs, keyword_specs = mapped(spec, known or ((), {}))
    return specs, _in_signature_order(function, keyword_specs)


def _in_signature_order(function: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """The inputs are numbered in this order. Those that go to `**kwargs` come last, in the order of the call."""
    named = [p.name for p in parameters_of(function) if p.name in keywords and p.kind is not p.VAR_KEYWORD]
    return {name: keywords[name] for name in (*named, *keywords)}


class _FirstLines(dict[outside_state.Source, None]):
    """The world's set of changed objects, which also notes the user's line that last added each."""

    def __init__(self) -> None:
        self.lines: dict[outside_state.Source, Location | None] = {}

    def __setitem__(self, outside: outside_state.Source, value: None) -> None:
        self.lines[outside] = user_location()
        super().__setitem__(outside, value)


def _refusal(cause: str, location: Location | None = None) -> Refusal:
    return Refusal(CaptureError(cause, location))


class _Exporter:
    call: tuple[Any, Any, Any]
    result: Exported
    always_raises = False  # whatever the open sizes are

    def __init__(self, layer: Layer | None, names: list[str], specs: tuple[Any, dict[str, Any]]) -> None:
        self.layer = layer
        self.inputs: list[InputSpec] = []
        self.examples: list[Tensor] = []
        titles = itertools.chain(names, (f"x{at}" for at in itertools.count(len(names))))
        self.arguments = (
            tuple(self._numbered(spec, name) for spec, name in zip(specs[0], titles)),
            {name: self._numbered(spec, name) for name, spec in specs[1].items()},
        )

    def _numbered(self, argument: Any, name: str) -> Any:
        is_single, count = isinstance(argument, InputSpec), itertools.count()

        def slot(spec: Any) -> Any:
            if not isinstance(spec, InputSpec):
                return spec
            taken = {other.name for other in self.inputs}
            if spec.name in taken:
                raise ValueError(f"input_spec names two inputs {spec.name!r}")
            title = spec.name or unused_name(name if is_single else f"{name}_{next(count)}", taken)
            self.inputs.append(InputSpec(spec.shape, spec.dtype, title, spec.stop_gradient))
            return Slot(len(self.inputs) - 1)

        return mapped(slot, argument)

    def example_arguments(self) -> Arguments:
        """The tensors are not leaves of the tape, so that the function may write to them."""
        weights = self.layer.parameters() if self.layer is not None else []
        for spec in self.inputs:
            example = movement.copy(InputSpec.examples(spec))
            self.examples.append(beside(example, weights[0]) if weights else example)
        return filled(self.arguments, self.examples.__getitem__)

    def finish(self, capture: Capture, run: Callable[[], Any]) -> Captured:
        self.capture, self.results = capture, dict[tuple[Value, Any], int]()
        self.finder, layouts = AliasFinder(capture, self._slot), capture.tensors
        assert isinstance(layouts, LayoutTracer)
        changed = capture.outside.changed = _FirstLines()
        capture.paths.errors_keep_effects = False  # a stored graph that fails writes nothing
        before = mode.grad_enabled
        ended = capture.paths.deferred(lambda: (run(),), ways := set[int]())
        if ways == {RAISE} and isinstance(ended.raised[0], BaseException):
            raise self._printable(*ended.raised)
        if mode.grad_enabled is not before:
            raise _refusal("the function leaves the gradient mode changed")
        replaced = self._replaced_tensors(changed)
        self._check_errors(ended)
        outputs, writes, draws = (
            self._outputs(_returned(ended)),
            self._writes(),
            self._outputs(capture.registers.draws),
        )
        guard_aliasing(capture)
        graph, outside = capture.graph, {state: self._param(state) for state in capture.tensors.inputs}
        dropped = {old for old, *_ in replaced}
        aliases = self.finder.aliases({state: old for state, old in outside.items() if old not in dropped})
        graph.results = [value for value, _ in self.results]
        writes += self._carried_over(replaced)
        self._remove_host_calls()
        viewed: set[Any] = {alias.param for alias in aliases if isinstance(alias, Given)}
        sources = self._sources({value for value, *_ in writes}, viewed)
        places: dict[Any, int] = {value: at for at, value in enumerate(graph.params)}
        self._add_leaves(sources)
        try:
            verify(graph)
        except InvalidGraph as error:
            raise _refusal(ESCAPED) from error
        stores = tuple(Write(places[write[0]], *write[1:]) for write in writes)
        aliases = [
            dataclasses.replace(alias, param=places[alias.param]) if isinstance(alias, Given) else alias
            for alias in aliases
        ]
        distinct = capture.outside.compares_identity or any(state.toggled for state in outside)
        self.result = Exported(
            on_device(graph, CPU),
            sources,
            tuple(self.inputs),
            self.arguments,
            outputs,
            stores,
            draws,
            tuple(aliases),
            self._contiguous(layouts, distinct),
            distinct,
            any(found.has_keys for found in map(capture.outside.find, dicts(self.call[1:])) if found),
        )
        return Captured(run, {}, graph)

    def _printable(self, error: BaseException, location: Any) -> BaseException:
        """An error's message may be made of values that only a run has, such as the open sizes."""
        with contextlib.suppress(Refusal, NeedsValue):
            str(error)
            return error
        hints = self.capture.hints
        self.always_raises |= hints.varying.isdisjoint(hints.pinned)
        hints.learn(hints.pinned, *hints.varying)  # starts again, with the example's sizes
        return _built_in_class(error)(f"{_UNKNOWN_MESSAGE}, at {location}")

    def _contiguous(self, layouts: LayoutTracer, distinct: bool) -> dict[int, Contiguous]:
        tells_copies = distinct or any(node.op is ins.GRAD for node in self.capture.graph.walk())
        returned = {state.memory for state in self.finder.returned}
        needs = [layouts.need(x, tells_copies or layouts.state(x).memory in returned) for x in self.examples]
        return {at: need for at, need in enumerate(needs) if need is not None}

    def _param(self, state: TensorState) -> Value:
        assert state.source is not None
        return self.capture.outside.param(state.source.access, None)

    def _replaced_tensors(self, changed: _FirstLines) -> list[tuple[Value, TracedValue, Refusal]]:
        """Refuses every write to a Python object, except that of a tensor in the place of one like it."""
        world, tensors, replaced = self.capture.outside, self.capture.tensors, []
        for outside in filter(outside_state.Source.is_written, changed):
            slots: list[Any] = [(key, new) for key, new in outside.writes.items() if new is not KEEP]
            for key, new in slots or [(None, None)]:
                path = world.slot(outside, key).access.label if slots else outside.label
                refusal = _refusal(f"the function changes `{path}`, a Python object", changed.lines[outside])
                old: Any = outside.reads.get(key)
                if not (issubclass(type(old), Tensor) and issubclass(type(new), Tensor)):
                    raise refusal
                names = sum(
                    read is old
                    for other in world.objects.values()
                    for read in (*other.reads.values(), *other.parts.values())
                )
                if names > 1 or old.dtype is not new.dtype or not same_shape(old._dims, new._dims):
                    raise refusal
                replaced.append((self._param(tensors.state(old)), tensors.held(new), refusal))
        return replaced

    def _carried_over(
        self, replaced: list[tuple[Value, TracedValue, Refusal]]
    ) -> list[tuple[Value, Slot, Any, bool, bool]]:
        """Where the old tensor is read, as in `self.total += x`, the new one is a write to it.

        Otherwise no later call can tell, as with the weight that `weight_norm` computes before each.
        """
        graph, writes = self.capture.graph, []
        read = _used_params(graph) | {new.value for _, new, _ in replaced}
        for old, new, refusal in replaced:
            if old in read:
                if new.may:
                    raise refusal
                writes.append((old, self._slot(new.value), True, False, True))
        graph.results = [value for value, _ in self.results]
        return writes

    def _slot(self, value: Value, owner: TensorState | None = None) -> Slot:
        """Each tensor that is returned has a result of its own."""
        return Slot(self.results.setdefault((value, owner), len(self.results)))

    def _outputs(self, value: Any) -> Any:
        capture, kind = self.capture, type(value)
        if kind is Sym:
            return self._slot(capture.number(value))
        if kind is Choice:
            return Either(self._slot(capture.number(value.tag)), self._outputs(value.options))
        if kind is Poison:
            value._misused()
        if kind is Opaque:
            return self._slot(value.value)  # refused with the call that makes it
        if kind in CONSTANTS or value is DEAD:
            return None if value is DEAD else value
        if issubclass(kind, Tensor):
            return self.finder.result(capture.tensors.state(value))
        if issubclass(kind, np.number | np.bool_):
            return self._outputs(value.item())
        if issubclass(kind, list | dict):
            value = containers.contents(value)
        if (run := dynamic_in(value)) and run.form[0] in (Tensor, *NUMBERS, Opaque):
            return self._slot(run.columns[-1])
        if run:
            raise _refusal("the function returns a list whose length depends on the data, with nested items")
        if issubclass(kind, dict) and all(type(key) in CONSTANTS for key in value):
            return {key: self._outputs(item) for key, item in value.items()}
        if issubclass(kind, list | tuple):
            items = [self._outputs(item) for item in value]
            return (
                kind(*items)
                if hasattr(kind, "_fields")
                else items
                if issubclass(kind, list)
                else tuple(items)
            )
        raise _refusal(
            f"the function returns a {kind.__name__}, and a graph gives only tensors, numbers, strings and None, "
            "in lists, tuples and dicts"
        )

    def _check_errors(self, ended: Deferred) -> None:
        """A `raise` that some paths reach becomes a check at the end of the graph."""
        if ended.raised is DEAD:
            return
        for raised, (error, location) in _cases(ended.way == RAISE, ended.raised):
            kind = _built_in_class(error)
            is_plain = type(location) is Location and all(type(part) in CONSTANTS for part in location)
            self.capture.location = location if is_plain else None
            for test, args in _cases(raised, error.args):
                # A message that is made from run-time values cannot be stored.
                told = [arg if type(arg) in CONSTANTS else _UNKNOWN_MESSAGE for arg in args]
                self.capture.append(
                    ins.CHECK, [self.capture.number(negate(test))], [], {"error": Raised(kind(*told))}
                )

    def _writes(self) -> list[tuple[Value, Slot, Any, bool, bool]]:
        capture, writes = self.capture, []
        for state in list(capture.tensors.inputs):
            assert state.source is not None
            is_input = any(state.tensor is x for x in self.examples)
            if state.has_new_grad:
                raise _refusal(
                    f"the function sets the gradient of `{state.source.label}`, as backward() does"
                )
            if state.toggled and not is_input:
                raise _refusal(f"the function changes `{state.source.label}.stop_gradient`")
            if state.dirty is not False:
                value, on_tape = state.held.value, bool(state.held.epoch)
                value = value if on_tape else capture.apply(movement.detach, [value], {})
                flags = self._outputs(state.dirty), on_tape, state.memory.by_set_value
                writes.append((self._param(state), self._slot(value), *flags))
        return writes

    def _remove_host_calls(self) -> None:
        """Drops those that only made the message of an exception, and refuses any other, and any collective."""
        graph, effects = self.capture.graph, set(self.capture.host.effects)
        for node in graph.walk():
            if node.op is ins.HOST_CALL and effects.isdisjoint(node.results):
                node.op = _PURE_CALL
            elif node.op.effect:
                raise _refusal(f"`{node.op.name}` needs the other ranks of a job", node.location)
        remove_dead_code(graph, for_host=True)
        if left := [node for node in graph.walk() if node.op in (ins.HOST_CALL, _PURE_CALL)]:
            node = min(left, key=lambda node: node.op is _PURE_CALL)
            raise _refusal(
                f"{node.attrs['function'].__doc__} needs Python while the graph runs", node.location
            )

    def _sources(self, written: set[Value], viewed: set[Value]) -> tuple[Source, ...]:
        """Says what each param is. One that stands for nothing from outside becomes a node."""
        world, graph, tensors = self.capture.outside, self.capture.graph, self.capture.tensors
        arguments = [access.code for access in world.guards.inputs.values()]
        given = assembly.assemble(world, [f"return [{', '.join(arguments)}]"])
        real = dict(zip(graph.params, given(None, None)(*self.call)))
        found: dict[Value, Source] = {}
        for index, x in enumerate(self.examples):
            found[value := self._param(tensors.state(x))] = Input(index)
            sizes = enumerate(value.tensor_type.shape)
            found.update(
                (size.atom, InputSize(index, at)) for at, size in sizes if type(size) is Sym and size.atom
            )
        used = _used_params(graph) | written | viewed
        put_on_tape = {state.first.value: self._param(state) for state in tensors.inputs if state.toggled}
        names, random = self._weight_names(), {f"{world.constant(generator)}.{r.value}": r for r in Random}
        first: list[Node] = []
        for (value, x), expression in zip(real.items(), arguments):
            if value in found or value not in used:
                continue
            if value.type is OBJECT:
                raise _refusal("the function hands on a Python object whose kind depends on the data")
            if expression in random:
                found[value] = random[expression]
            elif not isinstance(x, Tensor):
                first.append(Node(ins.LITERAL, [], {"value": x}, [value]))
            elif value in put_on_tape:
                first.append(Node(ins.LEAF, [put_on_tape[value]], {}, [value], recorded=True))
            else:
                found[value] = self._weight(x, names, value in written)
        graph.params, graph.nodes = sorted(found, key=lambda value: value.id), first + graph.nodes
        return tuple(found[value] for value in graph.params)

    def _weight_names(self) -> dict[int, str]:
        entries = {} if self.layer is None else Layer.to_static_state_dict(self.layer, use_hook=False)
        self._taken = set(entries)
        return {id(x): name for name, x in reversed(entries.items())}

    def _weight(self, x: Tensor, names: dict[int, str], is_written: bool) -> Weight:
        kind: Any = (
            "parameter" if isinstance(x, Parameter) else "buffer" if is_written or id(x) in names else None
        )
        if id(x) not in names:
            names[id(x)] = unused_name(x.name if kind == "parameter" else kind or "constant", self._taken)
            self._taken.add(names[id(x)])
        return Weight(names[id(x)], x, kind or "constant", x._current_edge() is not None)

    def _add_leaves(self, sources: tuple[Source, ...]) -> None:
        graph = self.capture.graph
        if not any(node.op is ins.GRAD for node in graph.walk()):
            return
        for at, (value, source) in enumerate(zip(list(graph.params), sources)):
            x = self.examples[source.index] if type(source) is Input else getattr(source, "tensor", None)
            if x is not None and x._current_edge() is not None:
                graph.params[at] = Value(value.type)
                graph.nodes.insert(0, Node(ins.LEAF, [graph.params[at]], {}, [value], recorded=True))


_PURE_CALL = ins.Instruction("host_call", native=False)
_UNKNOWN_MESSAGE = "a check in the model failed"


def _built_in_class(error: BaseException) -> Any:
    return next(base for base in type(error).__mro__ if base.__module__ == "builtins")


def _returned(ended: Deferred) -> Any:
    """The result, out of the tuple that tells it from the False which stands for it on the paths that raise."""
    options = ended.value.options if type(ended.value) is Choice else (ended.value,)
    return next((option[0] for option in options if type(option) is tuple), None)


def _used_params(graph: Region) -> set[Value]:
    return set(region_of(graph.nodes, graph.results).free())


def _cases(test: Any, value: Any) -> list[tuple[Any, Any]]:
    """Each form without a `Choice` that `value` can take, with the test for it."""
    if type(value) is Choice:
        options = enumerate(value.options)
        return [case for at, option in options for case in _cases(test & value.is_at(at), option)]
    if type(value) is not tuple:
        return [(test, value)]
    cases: list[tuple[Any, Any]] = [(test, ())]
    for part in value:
        cases = [(also, (*done, form)) for so_far, done in cases for also, form in _cases(so_far, part)]
    return cases
