"""Takes nests apart into tensors and a *form*, and puts them together again. A form is made of tuples alone."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core import trees

# None, a tensor's number, or a container's class, keys and the forms of its parts.
Form = None | int | tuple[Any, tuple[Any, ...], tuple[Any, ...]]


def flattened(nest: object, what: str) -> tuple[tuple[Tensor, ...], Form]:
    """`what` names the nest, for an error."""
    found: list[Tensor] = []
    form = _form(nest, found, what)
    return tuple(found), form


def _form(nest: object, found: list[Tensor], what: str) -> Form:
    if nest is None:
        return None
    if isinstance(nest, Tensor):
        found.append(nest)
        return len(found) - 1
    if not isinstance(nest, trees.CONTAINERS):
        raise TypeError(
            f"{what} must hold only Tensors, in lists, tuples and dicts, not a {type(nest).__name__}"
        )
    keys, parts = (tuple(nest), nest.values()) if isinstance(nest, dict) else ((), nest)
    return type(nest), keys, tuple([_form(part, found, what) for part in parts])


def rebuilt(form: Form, leaves: Sequence[object]) -> Any:
    if form is None or isinstance(form, int):
        return None if form is None else leaves[form]
    kind, keys, forms = form
    parts = [rebuilt(part, leaves) for part in forms]
    if issubclass(kind, dict):
        return dict_like(kind, keys, parts)
    return kind(*parts) if hasattr(kind, "_fields") else kind(parts)


def dict_like(kind: type, keys: Iterable[Any], parts: Iterable[Any]) -> dict[Any, Any]:
    """Any class but `OrderedDict` gives a plain dict, as its constructor may take anything."""
    return (OrderedDict if issubclass(kind, OrderedDict) else dict)(zip(keys, parts))


def matching(nest: object, form: Form, models: Sequence[Tensor], what: str) -> tuple[Tensor, ...]:
    """The tensors of a nest that must be like the one of this form and these tensors, in the order of those."""
    pairs: list[tuple[object, object]] = []
    try:
        trees.map_leaves(lambda model, x: pairs.append((model, x)), rebuilt(form, models), nest)
    except trees.TreeMismatch:
        raise ValueError(f"{what} must be nested like the tensors that they belong to") from None
    found = []
    for model, x in pairs:
        if isinstance(model, Tensor):
            if not isinstance(x, Tensor):
                raise TypeError(f"{what} must hold Tensors, not a {type(x).__name__}")
            if x.dtype is not model.dtype or x.shape != model.shape:
                raise ValueError(
                    f"{what} must have the shapes and dtypes of the tensors that they belong to, but one is "
                    f"{x.dtype.label}{x.shape} where {model.dtype.label}{model.shape} is due"
                )
            found.append(x)
    return tuple(found)
