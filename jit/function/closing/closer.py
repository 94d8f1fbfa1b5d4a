"""Traces the example call, and then says what each end of its graph stands for."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core import trees
from oarlock.eager.core.mode import state as mode
from oarlock.eager.layers import Layer
from oarlock.runtime.devices import CPU
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Location
from oarlock.runtime.ir.symbolic import NeedsValue
from oarlock.runtime.ir.verifier import InvalidGraph, verify

from ...capture.control.capture import Capture
from ...capture.control.paths import RAISE, Deferred
from ...capture.core.values import Choice, Refusal
from ...capture.entry.alias_guards import guard_aliasing
from ...capture.session import ESCAPED, Captured
from ...capture.tensors.listed_views import check_listed_views
from ...errors import CaptureError
from ...options import InputSpec
from ...transforms.devices import on_device
from ...transforms.functional.portable import portable
from ..closed import ArgumentForms, ClosedFunction, Contiguous, ParamAlias, Write
from ..purpose import Purpose
from ..structure import leaves
from . import effects, sources
from .layouts import LayoutTracer
from .results import Results


class ExampleCall(NamedTuple):
    """`target(*args, **kwargs)`. `arguments` has a `Slot` where those have one of `examples`, which fit `inputs`."""

    target: Callable[..., object]
    layer: Layer | None  # which names the weights
    args: tuple[object, ...]
    kwargs: dict[str, object]
    examples: list[Tensor]
    inputs: tuple[InputSpec, ...]
    arguments: ArgumentForms


class Closer:
    """Its `finish` ends each attempt at the capture, in the place of the one that writes a guard."""

    result: ClosedFunction
    tracer: LayoutTracer | None = None  # of the latest attempt
    always_raises = False  # whatever the open sizes are

    def __init__(self, call: ExampleCall, purpose: Purpose, keeps_aliases: bool) -> None:
        self.call, self.purpose, self.keeps_aliases = call, purpose, keeps_aliases
        self.unknown_message = f"a check in the {purpose.noun} failed"

    def finish(self, capture: Capture, run: Callable[[], object]) -> Captured:
        call, graph, results = self.call, capture.graph, Results(capture)
        changed = capture.outside.changed = effects.ChangedObjects()
        assert isinstance(capture.tensors, LayoutTracer)
        capture.tensors.is_forward_only = self.purpose.is_forward_only
        capture.tensors.fixes_ranks, self.tracer = self.purpose.fixes_ranks, capture.tensors
        ended = self._traced(capture, run)

        dicts = list(map(capture.outside.find, _dicts_in((call.args, call.kwargs))))
        replaced = effects.replaced_tensors(capture, changed, self.purpose.scratch, dicts)
        effects.raises_as_checks(capture, ended, self.unknown_message)
        outputs = results.tree(_chosen(ended.result, self.purpose.output_spec))
        writes = effects.writes_in_place(capture, results, call.examples)
        draws = results.number(capture.registers.draws)
        guard_aliasing(capture)

        given = {state: sources.param_of(capture, state) for state in capture.tensors.inputs}
        dropped = {one.old for one in replaced}
        kept = {state: param for state, param in given.items() if param not in dropped}
        aliases, selection = results.sharing(kept) if self.keeps_aliases else ([], None)
        writes += effects.replacements_as_writes(capture, results, replaced)
        graph.results = results.values()
        check_listed_views(graph, capture.tensors.catch_ups, capture.hints)
        effects.remove_host_calls(capture)
        effects.refuse_lost_gradients(graph)

        real = sources.real_values(capture, call.target, call.args, call.kwargs)
        written = {write.target for write in writes}
        found = sources.explain_params(
            capture, real, call.examples, call.layer, written, set(results.aliased)
        )
        places = {param: at for at, param in enumerate(graph.params)}
        sources.add_leaves(graph, found, call.examples)
        try:
            verify(graph)
        except InvalidGraph as error:
            raise Refusal(CaptureError(ESCAPED)) from error

        for at, alias in enumerate(aliases):
            if isinstance(alias, ParamAlias):
                aliases[at] = dataclasses.replace(alias, param=places[results.aliased[alias.param]])
        distinct = capture.outside.compares_identity or any(state.toggled for state in given)
        self.result = ClosedFunction(
            graph=on_device(portable(graph, self.unknown_message), CPU),
            sources=found,
            inputs=call.inputs,
            arguments=call.arguments,
            outputs=outputs,
            writes=tuple(Write(places[write.target], *write[1:]) for write in writes),
            draws=draws,
            aliases=tuple(aliases),
            contiguous=self._contiguous(capture, results, distinct),
            selection=selection,
            distinct=distinct,
            ordered=any(source.has_keys for source in dicts if source),
        )
        return Captured(run, {}, graph)

    def _traced(self, capture: Capture, run: Callable[[], object]) -> Deferred:
        capture.paths.errors_keep_effects = False  # a closed function that fails writes nothing
        grad_was_enabled, policy = mode.grad_enabled, mode.autocast
        ended = capture.paths.deferred(lambda: (run(),), ways := set[int]())
        if ways == {RAISE} and isinstance(ended.raised[0], BaseException):
            raise self._printable(capture, *ended.raised)
        if mode.grad_enabled is not grad_was_enabled:
            raise Refusal(CaptureError("the function leaves the gradient mode changed"))
        if mode.autocast is not policy:
            raise Refusal(CaptureError("an `auto_cast` is entered or left, but not both"))
        return ended

    def _printable(self, capture: Capture, error: BaseException, location: Location | None) -> BaseException:
        """An error's message may be made of values that only a run has, such as the open sizes."""
        with contextlib.suppress(Refusal, NeedsValue):
            str(error)
            return error
        hints = capture.hints
        self.always_raises |= hints.varying.isdisjoint(hints.pinned)
        hints.learn(hints.pinned, *hints.varying)  # starts again, with the example's sizes
        return effects.built_in_class(error)(f"{self.unknown_message}, at {location}")

    def _contiguous(self, capture: Capture, results: Results, distinct: bool) -> dict[int, Contiguous]:
        layouts = capture.tensors
        assert isinstance(layouts, LayoutTracer)
        tells_copies = distinct or any(node.op is ins.GRAD for node in capture.graph.walk())
        returned = {state.memory for state in (*results.returned, *results.placed)}
        needs = [
            layouts.need(x, tells_copies or layouts.state(x).memory in returned) for x in self.call.examples
        ]
        return {at: need for at, need in enumerate(needs) if need is not None}


def _chosen(returned: object, places: Sequence[int] | None) -> object:
    """Paddle numbers the distinct tensors among the results."""
    if places is None:
        return returned
    tensors = list({id(leaf): leaf for leaf in leaves(returned) if issubclass(type(leaf), Tensor)}.values())
    if any(type(leaf) is Choice for leaf in leaves(returned)):
        raise ValueError("output_spec cannot number results whose form depends on the data")
    if not all(-len(tensors) <= place < len(tensors) for place in places):
        raise ValueError(f"output_spec is {list(places)}, but the function returns {len(tensors)} tensors")
    return tensors[places[0]] if len(places) == 1 else [tensors[place] for place in places]


def _dicts_in(tree: object) -> Iterator[object]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, trees.CONTAINERS):
        for _, child in trees.children(tree):
            yield from _dicts_in(child)
