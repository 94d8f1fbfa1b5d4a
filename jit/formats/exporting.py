"""The closed function that stands for a model in a file: in which mode it is captured, and for which arguments."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from oarlock.eager.core import trees
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.origin import warn_user
from oarlock.eager.layers import Layer

from .. import building
from ..calling.arguments import Arguments, parameter_names
from ..errors import ExportError
from ..function.closed import ClosedFunction
from ..function.making import layer_of, make
from ..function.pruning import needed_inputs, without_inputs
from ..function.purpose import Purpose
from ..function.scratch import Scratch
from ..function.structure import leaves
from ..options import InputSpec
from ..static_function import known_arguments

SAVING = Purpose("model", "saved", ExportError, may_fix_ranks=True)


def export(
    target: Callable[..., object],
    input_spec: Sequence[object] | None = None,
    *,
    training: bool = False,
    keeps_aliases: bool = True,
    purpose: Purpose = SAVING,
) -> ClosedFunction:
    """Captures a Layer, a method or a function, with its layer in evaluation mode unless `training`.

    `input_spec` holds an `InputSpec`, an example tensor or a constant for each argument, perhaps nested. Without
    it, the one given to `to_static` serves, or else the arguments of the latest capture.
    """
    if not callable(target) or isinstance(target, type):
        raise TypeError(f"a Layer, a method or a function can be exported, not {target!r}")
    if mode.tracer is not None:
        mode.tracer.refuse("a model cannot be exported inside a graph")
    if input_spec is not None and not isinstance(input_spec, list | tuple):
        raise TypeError(f"input_spec must be a list or a tuple, not {input_spec!r}")
    target = unwrapped(target)
    purpose = purpose._replace(scratch=purpose.scratch or Scratch(), is_forward_only=not training)
    args, kwargs = _usual_arguments(target) if input_spec is None else (input_spec, {})
    with building.compile_lock(), _in_mode(layer_of(target), training):
        if (whole := _completed(target, input_spec)) is not None:
            function, given = make(target, *whole, purpose, keeps_aliases), _named_specs(input_spec)
            others = {at for at, spec in enumerate(function.inputs) if spec.name not in given}
            if others.isdisjoint(needed_inputs(function)):
                return without_inputs(function, others)
        return make(target, args, kwargs, purpose, keeps_aliases)


def unwrapped(target: Callable[..., object]) -> Callable[..., object]:
    """A wrapper such as `DataParallel` is saved as the layer in it."""
    return getattr(target, "_saved_layer", target) if isinstance(target, Layer) else target


def _named_specs(specs: object) -> dict[str | None, InputSpec]:
    return {leaf.name: leaf for leaf in leaves(specs) if isinstance(leaf, InputSpec)}


def _completed(target: Callable[..., object], input_spec: Sequence[object] | None) -> Arguments | None:
    """As in Paddle, `input_spec` may name just those of the specs given to `to_static` that the results need."""
    known = known_arguments(target.forward if isinstance(target, Layer) else target)
    given = _named_specs(input_spec)
    if not given or None in given or not given.keys() < _named_specs(known).keys():
        return None
    if len(given) != len(leaves(input_spec)):  # it has constants or tensors of its own
        return None
    return trees.map_leaves(
        lambda leaf: given.get(leaf.name, leaf) if isinstance(leaf, InputSpec) else leaf, known
    )


def _usual_arguments(target: Callable[..., object]) -> Arguments:
    """Those that `to_static` knows of, or that a loaded model came with."""
    function = target.forward if isinstance(target, Layer) else target
    known = known_arguments(function) or getattr(target, "_saved_arguments", None)
    if known is None and parameter_names(function):
        name = getattr(function, "__qualname__", type(function).__name__)
        raise ValueError(f"`{name}` needs an input_spec, as it has not been called under to_static")
    return known or ((), {})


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
