"""The methods that `namedtuple` and `dataclass` write, which have no source."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from ..control.context import current
from ..core.values import Choice, is_constant
from . import attributes, calls, operators, text, tracing


def meaning_of(function: types.FunctionType, first_argument: object) -> Callable[..., object] | None:
    """What to call in the place of such a method; None for any other function."""
    written = getattr(function, "__wrapped__", function) if function.__name__ == "__repr__" else function
    if type(written) is not types.FunctionType or written.__code__.co_filename != "<string>":
        return None
    if isinstance(first_argument, type):
        return _with_guarded_defaults(function, first_argument) if issubclass(first_argument, tuple) else None
    name = function.__name__
    owners = [base for base in type(first_argument).__mro__ if vars(base).get(name) is function]
    if not owners or not dataclasses.is_dataclass(owners[0]) or name not in _METHODS:
        return None
    return functools.partial(_METHODS[name], owners[0])


def _default(owner: type, holder: object, attribute: str) -> Any:
    """A default that `holder` keeps for the class `owner`. It may be an outside object, and so needs guards."""
    outside, value = current().outside, getattr(holder, attribute)
    if is_constant(value) or value is dataclasses.MISSING or outside.find(owner) is None:
        return value
    return outside.part(outside.hold(holder, owner.__name__), attribute)


def _with_guarded_defaults(new: types.FunctionType, owner: type) -> Callable[..., object]:
    return types.FunctionType(
        new.__code__, new.__globals__, new.__name__, _default(owner, new, "__defaults__")
    )


def _init(owner: Any, obj: object, /, *args: object, **kwargs: object) -> None:
    signature = inspect.signature(owner.__init__)
    given, stored, extras = signature.bind(obj, *args, **kwargs).arguments, dataclasses.fields(owner), []
    store = attributes.plain_set if owner.__dataclass_params__.frozen else attributes.set_attribute
    for field in owner.__dataclass_fields__.values():
        value = given[field.name] if field.name in given else _default(owner, field, "default")
        if field.name not in given and field.default_factory is not dataclasses.MISSING:
            value = calls.call(_default(owner, field, "default_factory"))
        stays_on_class = not field.init and value is field.default and "__slots__" not in vars(owner)
        if field in stored and value is not dataclasses.MISSING and not stays_on_class:
            store(obj, field.name, value)
        elif field not in stored and field.name in signature.parameters:
            extras.append(value)
    if hasattr(owner, "__post_init__"):
        calls.call_method(obj, "__post_init__", *extras)


def _values(owner: type, obj: object, wanted: Callable[[Any], Any]) -> dict[str, object]:
    names = [field.name for field in dataclasses.fields(owner) if wanted(field)]
    return {name: attributes.attribute(obj, name) for name in names}


def _compare(name: str, owner: type, obj: object, other: Any) -> object:
    if type(other) is Choice:
        return current().paths.split(other, lambda option: _compare(name, owner, obj, option))
    if type(other) is not type(obj):
        return NotImplemented
    sides = [tuple(_values(owner, side, lambda field: field.compare).values()) for side in (obj, other)]
    return operators.binary(name, *sides)


def _hash(owner: type, obj: object) -> object:
    values = _values(owner, obj, lambda field: field.compare if field.hash is None else field.hash)
    return tracing.traced(hash, tuple(values.values()))


def _repr(owner: type, obj: object) -> object:
    values = _values(owner, obj, lambda field: field.repr)
    template = "{}(" + ", ".join(f"{name}={{}}" for name in values) + ")"
    return tracing.traced(str.format, template, type(obj).__qualname__, *map(text.as_repr, values.values()))


def _change_frozen(owner: Any, obj: object, name: str, *value: object) -> None:
    if type(obj) is owner or name in owner.__dataclass_fields__:
        raise dataclasses.FrozenInstanceError(f"cannot {'assign to' if value else 'delete'} field {name!r}")
    calls.call_method(super(owner, obj), "__setattr__" if value else "__delattr__", name, *value)


_METHODS: dict[str, Callable[..., object]] = {
    "__init__": _init,
    "__hash__": _hash,
    "__repr__": _repr,
    "__setattr__": _change_frozen,
    "__delattr__": _change_frozen,
    **{f"__{name}__": functools.partial(_compare, name) for name in ("eq", "lt", "le", "gt", "ge")},
}
