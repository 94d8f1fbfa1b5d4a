"""Checks a call against what the capture relied on. Native code trusts the types of its params."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import from_array
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.origin import warn_user
from oarlock.runtime.ir.symbolic import require
from oarlock.runtime.ir.types import shape_text

from ..options import InputSpec
from .closed import ClosedFunction, Contiguous, Input, ParamSource, Weight, Write
from .entrances import entrances
from .purpose import PLAIN, Purpose
from .structure import Slot


def spec_text(spec: InputSpec) -> str:
    return spec.dtype.label + shape_text(None if size < 0 else size for size in spec.shape)


class CallChecks:
    """`statistics` are weights that no gradient is meant to reach, so that none is a reason to warn."""

    def __init__(
        self, function: ClosedFunction, purpose: Purpose = PLAIN, statistics: Collection[ParamSource] = ()
    ) -> None:
        self.function, self.purpose, self.statistics = function, purpose, statistics
        sources, params = function.sources, function.graph.params
        self._weight_types = [
            (param.tensor_type.shape, param.dtype)
            for param, source in zip(params, sources)
            if type(source) is Weight
        ]
        tensors = [at for at, source in enumerate(sources) if isinstance(source, Input | Weight)]
        inputs = [at for at in tensors if isinstance(sources[at], Input)]
        self._kept_apart = [
            (write.param, at)
            for write in function.writes
            for at in (tensors if write.param in inputs else inputs)
            if at != write.param
        ]
        self._contiguous = [(sources.index(Input(at)), need) for at, need in function.contiguous.items()]
        # A tensor that needs no gradient gets a leaf for each place at which it enters.
        entering = {node.inputs[0] for node in entrances(function.graph)}
        self.entering = [
            at for at in tensors if params[at] in entering and function.is_trainable(sources[at])
        ]
        told_apart = tensors if function.distinct else self.entering
        self._distinct = [
            (at, other) for at in inputs if at in told_apart for other in told_apart if other != at
        ]

    def inputs(self, args: Sequence[object], kwargs: Mapping[str, object]) -> list[Tensor]:
        """The tensors of a call, given as they were to `make`, or flat and in order, or by their names."""
        specs, (forms, keyword_forms) = self.function.inputs, self.function.arguments
        names, found, subject = [spec.name for spec in specs], dict[int, object](), self.purpose.subject
        is_flat = all(isinstance(arg, Tensor | np.ndarray) for arg in args)
        if len(args) > len(specs if is_flat else forms):
            raise TypeError(f"{subject} takes the inputs {names}, but {len(args)} arguments are given")
        if is_flat:
            found.update(enumerate(args))
        else:
            for at, (arg, form) in enumerate(zip(args, forms)):
                self._match(form, arg, found, f"argument {at}")
        for name, arg in kwargs.items():
            if name not in keyword_forms and name not in names:
                raise TypeError(f"{subject} has no argument {name!r}; its inputs are {names}")
            form = keyword_forms[name] if name in keyword_forms else Slot(names.index(name))
            self._match(form, arg, found, name)
        if len(found) < len(specs):
            missing = [name for at, name in enumerate(names) if at not in found]
            raise TypeError(f"{subject} takes the inputs {names}, but {missing} are not given")
        return [self._fitted(found[at], spec) for at, spec in enumerate(specs)]

    def _match(self, form: object, given: object, found: dict[int, object], where: str) -> None:
        noun, made, *_ = self.purpose
        if type(form) is Slot:
            if form.index in found:
                raise TypeError(f"{where} gives an input of {self.purpose.subject} a second time")
            found[form.index] = given
        elif isinstance(form, dict):
            if not isinstance(given, dict) or given.keys() != form.keys():
                raise TypeError(f"{where} was {made} as a dict with the keys {list(form)}")
            if self.function.ordered and list(given) != list(form):
                raise ValueError(
                    f"{where} must have its keys in the order {list(form)}, as the {noun} goes through them"
                )
            for key, part in form.items():
                self._match(part, given[key], found, f"{where}[{key!r}]")
        elif isinstance(form, list | tuple):
            if not isinstance(given, list | tuple) or len(given) != len(form):
                raise TypeError(f"{where} was {made} as a list of {len(form)} items")
            for at, (part, item) in enumerate(zip(form, given)):
                self._match(part, item, found, f"{where}[{at}]")
        elif type(given) is not type(form) or repr(given) != repr(form):
            raise ValueError(
                f"{where} was fixed to {form!r} when the {noun} was {made}, but {given!r} is given"
            )

    def _fitted(self, x: object, spec: InputSpec) -> Tensor:
        if isinstance(x, np.ndarray) and x.dtype == spec.dtype.numpy:
            x = from_array(x)
        if not isinstance(x, Tensor):
            given = f"an array of {x.dtype}" if isinstance(x, np.ndarray) else f"a {type(x).__name__}"
            raise TypeError(f"the input {spec.name!r} must be a tensor of {spec_text(spec)}, not {given}")
        dims, dtype = x._dims, x.dtype

        def error() -> Exception:
            noun, made, *_ = self.purpose
            return ValueError(
                f"the input {spec.name!r} was {made} as {spec_text(spec)}, but {dtype.label}{shape_text(dims)} is "
                f"given. A size may vary only if it is None in the input_spec that the {noun} is {made} with."
            )

        require(dtype is spec.dtype and len(dims) == len(spec.shape), error)
        for size, fixed in zip(dims, spec.shape):
            require(fixed < 0 or size == fixed, error, standalone=True)
        return x

    def weights(self, weights: Sequence[object] | None) -> list[Tensor]:
        """These tensors in the place of the function's weights, or with None its own."""
        own = self.function.weights
        if weights is None:
            weights = [weight.tensor for weight in own]
        if len(weights) != len(own):
            raise TypeError(f"{self.purpose.subject} has {len(own)} weights, but {len(weights)} are given")
        checked = []
        for x, (shape, dtype), weight in zip(weights, self._weight_types, own):
            if not (isinstance(x, Tensor) and x._has_shape(shape) and x._data.dtype == dtype):
                given = f"{x.dtype.label}{x.shape}" if isinstance(x, Tensor) else repr(x)
                raise ValueError(
                    f"`{weight.name}` was {self.purpose.made} as {dtype}{list(shape)}, and is now {given}"
                )
            checked.append(x)
        return checked

    def memory(self, given: Sequence[Any], share_memory: Callable[[Tensor, Tensor], bool]) -> None:
        """The graph was captured for contiguous tensors with memory of their own. Raises where that matters."""
        noun, made, *_ = self.purpose
        for written, other in self._kept_apart:
            if share_memory(given[written], given[other]):
                raise ValueError(
                    f"{self.purpose.subject} changes {self._name(written)} in place, which shares its memory with "
                    f"{self._name(other)}, and it was {made} for tensors that do not. Pass a clone()."
                )
        for at, need in self._contiguous:
            x = given[at]
            if need is Contiguous.ALWAYS and not x.is_contiguous():
                cause = f"what the {noun} does depends on that, as a write in place through a reshape does"
            elif mode.grad_enabled and not x.stop_gradient and x.contiguous() is not x:
                cause = "the order in which its gradient is summed depends on that"
            else:
                continue
            raise ValueError(
                f"{self._name(at)} is not contiguous, but the {noun} was {made} for a tensor that is, and {cause}. "
                "Pass its contiguous()."
            )
        for at, other in self._distinct:
            if given[at] is given[other] and (self.function.distinct or given[at].stop_gradient):
                raise ValueError(
                    f"{self._name(at)} and {self._name(other)} are one tensor, but the {noun} was {made} for two, "
                    "and it compares their identities or takes gradients. Pass a clone() for one."
                )

    def view_is_written(self, write: Write) -> str:
        """Why a write on the tape cannot go to a view. Eager mode would sum its gradients at the view's base."""
        return (
            f"{self.purpose.subject} changes {self._name(write.param)} in place, which is a view, and the order in "
            "which its gradient is summed depends on that"
        )

    def _name(self, param: int) -> str:
        source = self.function.sources[param]
        if isinstance(source, Weight):
            return f"`{source.name}`"
        assert isinstance(source, Input)
        return f"the input {self.function.inputs[source.index].name!r}"

    def takes_gradient(self, source: ParamSource) -> bool:
        """For a tensor that needs one. The graph has a complete path only to those that did when it was made."""
        if not mode.grad_enabled:
            return False
        if isinstance(source, Weight) and not source.trainable and source not in self.statistics:
            noun, made, *_ = self.purpose
            warn_user(f"`{source.name}` was frozen when the {noun} was {made}, so it gets no gradient")
        return self.function.is_trainable(source)
