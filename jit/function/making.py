"""Makes a closed function from a Python callable, by capturing a call of it on example tensors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core import trees
from oarlock.eager.core.op_tracing import modes
from oarlock.eager.core.placement import beside
from oarlock.eager.layers import Layer
from oarlock.runtime.ops import movement

from .. import building
from ..calling.arguments import apply_specs, parameter_names, parameters_of
from ..capture.core.hints import CaptureHints
from ..capture.session import capture_call
from ..options import InputSpec
from .closed import ClosedFunction, unused_name
from .closing.closer import Closer, ExampleCall
from .closing.layouts import LayoutTracer
from .purpose import PLAIN, Purpose
from .structure import CONSTANTS, Slot, filled


def make(
    target: Callable[..., object],
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    purpose: Purpose = PLAIN,
    keeps_aliases: bool = True,
) -> ClosedFunction:
    """Captures a Layer, a method or a function.

    Each argument is an `InputSpec`, a tensor (for its shape and dtype) or a constant, perhaps nested. Whatever the
    function reads from outside is fixed now, or becomes a named weight. What a graph cannot carry raises
    `purpose.error`. Without `keeps_aliases`, each result has memory of its own.
    """
    function = target.forward if isinstance(target, Layer) else target
    names, hints = parameter_names(function), CaptureHints()
    specs, keyword_specs = trees.map_leaves(
        lambda item: _as_spec(item, purpose), (tuple(args), _in_signature_order(function, kwargs or {}))
    )
    with building.compile_lock(), modes(None, True):
        call = _example_call(target, names, specs, keyword_specs)
        # These are run only to note the open sizes in `hints`.
        list(apply_specs(specs, names, False, call.args, {}, hints))
        for name, spec in keyword_specs.items():
            list(apply_specs([spec], [name], False, [call.kwargs[name]], {}, hints))
        closer, open_sizes = Closer(call, purpose, keeps_aliases), set(hints.varying)
        try:
            error = capture_call(
                target, call.args, call.kwargs, names, hints, closer.finish, LayoutTracer
            ).error
        except Exception:
            if closer.always_raises or open_sizes.isdisjoint(hints.pinned):
                raise
            error = None  # it comes of the example's size, which the user never gave
    if error is not None and purpose.may_fix_ranks and closer.tracer and closer.tracer.has_open_rank:
        return make(
            target, args, kwargs, purpose._replace(may_fix_ranks=False, fixes_ranks=True), keeps_aliases
        )
    if error is not None:
        raise purpose.error(error.cause, error.location) from None
    if fixed := sorted(open_sizes & hints.pinned):
        raise purpose.error(
            f"`{fixed[0]}` is left open by input_spec, but the function needs its value; give that size a number"
        )
    return closer.result


def layer_of(target: object) -> Layer | None:
    """The Layer that `target` is, or is a method of."""
    owner = getattr(target, "__self__", target)
    return owner if isinstance(owner, Layer) else None


def _as_spec(item: object, purpose: Purpose) -> object:
    if isinstance(item, Tensor | np.ndarray):
        return InputSpec(list(item.shape), item.dtype)
    item = item.item() if isinstance(item, np.generic) else item
    if type(item) not in CONSTANTS and not isinstance(item, InputSpec):
        raise TypeError(
            f"the arguments of a {purpose.made} {purpose.noun} are tensors, numbers, strings and None, in lists, "
            f"tuples and dicts; one of them is {item!r}"
        )
    return item


def _in_signature_order(function: Callable[..., object], keywords: Mapping[str, object]) -> dict[str, object]:
    """The inputs are numbered in this order. Those that go to `**kwargs` come last, in the order of the call."""
    named = [p.name for p in parameters_of(function) if p.name in keywords and p.kind is not p.VAR_KEYWORD]
    return {name: keywords[name] for name in (*named, *keywords)}


def _example_call(
    target: Callable[..., object],
    names: list[str],
    specs: tuple[object, ...],
    keyword_specs: dict[str, object],
) -> ExampleCall:
    inputs: list[InputSpec] = []
    titles = itertools.chain(names, (f"x{at}" for at in itertools.count(len(names))))
    arguments = (
        tuple(_numbered(spec, name, inputs) for spec, name in zip(specs, titles)),
        {name: _numbered(spec, name, inputs) for name, spec in keyword_specs.items()},
    )
    # They are copies, and so not leaves of the tape, so that the function may write to them.
    examples = [movement.copy(InputSpec.examples(spec)) for spec in inputs]
    layer = layer_of(target)
    if layer is not None and (weights := layer.parameters()):
        examples = [beside(example, weights[0]) for example in examples]
    args, kwargs = filled(arguments, examples)
    return ExampleCall(target, layer, args, kwargs, examples, tuple(inputs), arguments)


def _numbered(argument: object, name: str, inputs: list[InputSpec]) -> object:
    """`argument` with a `Slot` for each spec, which joins `inputs` under a name of its own."""
    is_single, count = isinstance(argument, InputSpec), itertools.count()

    def slot(spec: object) -> object:
        if not isinstance(spec, InputSpec):
            return spec
        taken = {other.name for other in inputs}
        if spec.name in taken:
            raise ValueError(f"input_spec names two inputs {spec.name!r}")
        title = spec.name or unused_name(name if is_single else f"{name}_{next(count)}", taken)
        inputs.append(InputSpec(spec.shape, spec.dtype, title, spec.stop_gradient))
        return Slot(len(inputs) - 1)

    return trees.map_leaves(slot, argument, sort_keys=True)
