"""A call's arguments, set against the function's parameters and its `input_spec`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from oarlock.eager import Tensor

from ..capture.core.hints import CaptureHints
from ..capture.core.values import is_plain
from ..options import InputSpec

Function = Callable[..., object]
Args = tuple[object, ...]
Kwargs = dict[str, object]
Arguments = tuple[Args, Kwargs]
_MOST_DEPTH = 4  # of the containers in an argument that `specs_of` describes; one may hold itself


def parameters_of(function: Function) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def parameter_names(function: Function) -> list[str]:
    """Of those that can be given by position."""
    return [p.name for p in parameters_of(function) if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def apply_specs(
    specs: Sequence[object] | None,
    names: list[str],
    is_method: bool,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    hints: CaptureHints,
) -> Iterator[str]:
    """Marks the sizes that may vary, and describes each argument that does not fit its spec."""
    for at, spec in enumerate(specs or (), is_method):
        name = names[at] if at < len(names) else f"args[{at}]"
        if at < len(args) or name in kwargs:
            yield from _apply(spec, args[at] if at < len(args) else kwargs[name], name, hints)


def _apply(spec: object, value: object, path: str, hints: CaptureHints) -> Iterator[str]:
    if isinstance(spec, InputSpec) and isinstance(value, Tensor):
        hints.varying.update(f"{path}.shape[{axis}]" for axis, size in enumerate(spec.shape) if size < 0)
        fits = len(spec.shape) == value.ndim and all(a in (-1, b) for a, b in zip(spec.shape, value.shape))
        if not fits or spec.dtype is not value.dtype:
            given = f"{value.dtype.label}{value.shape}"
            yield f"`{path}` is {given}, which does not fit {spec}; it is captured as it is"
    elif isinstance(spec, dict) and isinstance(value, dict):
        for key in spec.keys() & value.keys():
            yield from _apply(spec[key], value[key], f"{path}[{key!r}]", hints)
    elif isinstance(spec, list | tuple) and isinstance(value, list | tuple):
        for at, pair in enumerate(zip(spec, value)):
            yield from _apply(*pair, f"{path}[{at}]", hints)


def specs_of(
    names: list[str], is_method: bool, args: Args, kwargs: Kwargs, dynamic: Collection[str]
) -> Arguments:
    """The form of a captured call's arguments. It keeps none of them alive: any other object is just its class."""

    def spec(value: object, path: str, depth: int = 0) -> object:
        if isinstance(value, Tensor):
            sizes = enumerate(value.shape)
            return InputSpec([-1 if f"{path}.shape[{at}]" in dynamic else n for at, n in sizes], value.dtype)
        if depth < _MOST_DEPTH and type(value) is dict and all(map(is_plain, value)):
            return {key: spec(item, f"{path}[{key!r}]", depth + 1) for key, item in value.items()}
        if depth < _MOST_DEPTH and (type(value) is list or type(value) is tuple):
            return type(value)(spec(item, f"{path}[{at}]", depth + 1) for at, item in enumerate(value))
        return value if is_plain(value) else type(value)

    given = [spec(arg, names[at] if at < len(names) else f"args[{at}]") for at, arg in enumerate(args)]
    return tuple(given[is_method:]), {name: spec(arg, name) for name, arg in kwargs.items()}
