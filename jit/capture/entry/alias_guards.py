"""The guards that can be written only at the end: which of the objects that a capture has met must stay apart."""

from __future__ import annotations

from collections import Counter

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import array_in
from oarlock.eager.functions.creation import dlpack
from oarlock.runtime.generated import listed

from ..control.capture import Capture
from ..core.values import refuse
from ..outside.access import Access
from ..outside.guards import Demand, Distinct, Topic, Unshared, fact
from ..outside.input_keys import guard_apart
from ..outside.source import Source


def guard_aliasing(capture: Capture) -> None:
    _guard_distinct(capture)
    for source in list(capture.outside.changed):
        guard_apart(capture.outside, source)
    _guard_written_memory(capture)
    for state in capture.tensors.reshaped_inputs:
        capture.tensors.input_guards.guard_strides(state)


def _guarded_form(source: Source) -> object:
    """What the other guards fix about an object. Two that differ in it cannot be one."""
    if not isinstance(source.obj, Tensor):
        return type(source.obj)
    return array_in(source.obj).dtype, array_in(source.obj).ndim


def _guard_distinct(capture: Capture) -> None:
    """Objects that were distinct must stay so, where the function could tell."""
    outside = capture.outside
    could_tell = outside.compares_identity or outside.has_effects()
    alike: dict[object, list[Access]] = {}
    for source in outside.objects.values():
        if could_tell or isinstance(source.obj, Tensor):
            alike.setdefault(_guarded_form(source), []).append(source.access)
    for objects in alike.values():
        if len(objects) > 1:
            outside.guards.add(Distinct(objects))


def _shares_memory(written: tuple[Tensor, ...], everything: tuple[Tensor, ...]) -> bool:
    if dlpack.exchanges_overlap(written, everything):
        return True
    storages = [x._storage for x in everything if x._storage is not None]
    if len(set(storages)) == len(storages):
        return False
    counts = Counter(storages)
    return any(counts[x._storage] > 1 for x in written if x._storage)


def _guard_written_memory(capture: Capture) -> None:
    """A graph's inputs are separate, so a write to one must not show in another."""
    states = [state for state in capture.tensors.inputs if state.base is None]
    everything = [state.source for state in states if state.source]
    written = [state.source for state in states if state.source and state.dirty is not False]
    if not written:
        return
    guards, names = capture.outside.guards, ", ".join(source.label for source in written)
    groups = ", ".join(listed(source.code for source in group) for group in (written, everything))
    test = f"{guards.constant(_shares_memory)}({groups})"
    subject = f"what is written in place ({names})"
    if _shares_memory(tuple(source.obj for source in written), tuple(source.obj for source in everything)):
        guards.add(fact(test, subject, "shares memory with another tensor"))
        refuse(
            "a tensor that is changed in place shares its memory with another that the function uses",
            "`clone()` one of them",
        )
    otherwise = f"what is written in place (`{names}`) now shares memory with another tensor"
    meaning = Demand(Topic.STRUCTURE, subject, "shares memory with no other tensor")
    tensors = [source.code for source in everything]
    guards.add(Unshared(f"not {test}", meaning, otherwise, tensors=tensors, exchanged=dlpack.exchanged))
