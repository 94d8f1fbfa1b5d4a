"""What it takes to make an object again outside its constructor."""

from __future__ import annotations

import types
from typing import Any

from .values import is_built_in


def blank(model: Any) -> Any:
    """An empty object like `model`, or None if its class keeps state that Python cannot copy."""
    kind = type(model)
    native: Any = next(base for base in kind.__mro__ if is_built_in(base) or base.__module__ == "collections")
    if native.__name__ in ("deque", "defaultdict"):
        made = native.__new__(kind)
        native.__init__(
            made, *(((), model.maxlen) if native.__name__ == "deque" else (model.default_factory,))
        )
        return made
    if native is types.CellType:
        return types.CellType()
    if native in (object, list, dict, set, types.SimpleNamespace) or native.__module__ == "collections":
        return native.__new__(kind)
    return native.__new__(kind, *model.args) if issubclass(kind, BaseException) else None


def fields_of(error: BaseException) -> dict[str, Any]:
    """What a built-in exception holds besides its arguments, such as `errno`."""
    kinds = [
        kind for kind in type(error).__mro__ if kind.__module__ == "builtins" and kind is not BaseException
    ]
    names = [
        n for kind in kinds for n, item in vars(kind).items() if type(item) is types.MemberDescriptorType
    ]
    is_fixed = isinstance(error, BaseExceptionGroup)
    return {name: item for name in names if not is_fixed and (item := getattr(error, name)) is not None}
