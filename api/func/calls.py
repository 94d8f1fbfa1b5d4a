"""What the transforms share: a call in terms of its chosen tensors, and the function that a transform gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.jit.func.compiling import run_captured
from oarlock.jit.func.definitions import Results

from .nests import flattened, rebuilt

Function = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Argnums = int | tuple[int, ...]


def transformed(name: str, function: Function, run: Callable[[Args, Kwargs], Any]) -> Function:
    if not callable(function):
        raise TypeError(f"{name} takes a function or a Layer, not a {type(function).__name__}")

    def transform(*args: Any, **kwargs: Any) -> Any:
        return run_captured(run, function, args, kwargs)

    transform.__wrapped__ = function  # type: ignore[attr-defined]
    return transform


class Call:
    """`function(*args, **kwargs)`, as a function of `inputs`: the tensors in the arguments at `argnums`."""

    def __init__(
        self, name: str, function: Function, args: Args, kwargs: Kwargs, argnums: Argnums, has_aux: bool
    ) -> None:
        self.name, self.function, self.args, self.kwargs, self.has_aux = name, function, args, kwargs, has_aux
        self.places = _places(name, argnums, len(args))
        self.inputs, self.form = flattened(
            tuple([args[at] for at in self.places]), f"{name}: the chosen arguments"
        )
        self._is_single = isinstance(argnums, int)
        if not self.inputs:
            raise ValueError(f"{name}: the chosen arguments hold no Tensor")
        for x in self.inputs:
            if not x.dtype.differentiable:
                raise TypeError(
                    f"{name} takes derivatives in floating-point or complex tensors, not {x.dtype.label}"
                )

    def flat(self, *inputs: Any) -> Results:
        """Gives the result's tensors, those of any aux, and the pair of their forms."""
        args = list(self.args)
        for at, nest in zip(self.places, rebuilt(self.form, inputs)):
            args[at] = nest
        result, aux = self.function(*args, **self.kwargs), None
        if self.has_aux:
            if not isinstance(result, tuple) or len(result) != 2:
                raise ValueError(
                    f"{self.name}: with has_aux=True, the function must return a pair (result, aux)"
                )
            result, aux = result
        outputs, form = flattened(result, f"{self.name}: the function's result")
        extras, aux_form = flattened(aux, f"{self.name}: aux")
        return outputs, extras, (form, aux_form)

    def like_arguments(self, leaves: Any) -> Any:
        """Nested like the chosen argument, or like the tuple of those."""
        nests = rebuilt(self.form, leaves)
        return nests[0] if self._is_single else nests

    def with_aux(self, results: Results, *parts: Any) -> Any:
        """The parts and then any aux, in a tuple unless there is only one."""
        if self.has_aux:
            return (*parts, rebuilt(results[2][1], results[1]))
        return parts[0] if len(parts) == 1 else parts


def like_result(results: Results, leaves: Any) -> Any:
    return rebuilt(results[2][0], leaves)


def _places(name: str, argnums: Argnums, count: int) -> list[int]:
    places = []
    for at in argnums if isinstance(argnums, tuple) else (argnums,):
        if not isinstance(at, int):
            raise TypeError(f"{name}: argnums must be an int or a tuple of ints, not {argnums!r}")
        if not -count <= at < count:
            raise ValueError(f"{name}: argnums has {at}, but the call has {count} positional arguments")
        if at % count in places:
            raise ValueError(f"{name}: argnums names argument {at % count} twice")
        places.append(at % count)
    return places


def checked_chunk(name: str, chunk_size: int | None) -> int | None:
    if chunk_size is not None and (not isinstance(chunk_size, int) or chunk_size < 1):
        raise ValueError(f"{name}: chunk_size must be None or a positive int, not {chunk_size!r}")
    return chunk_size
