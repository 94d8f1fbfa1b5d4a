"""The way from a call to a value outside the function, spelled both for generated code and for the user."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

# A layer keeps these members in tables, and the user reads them as attributes.
_LAYER_TABLES = ("_parameters", "_sub_layers", "_buffers")
_LAYER_HOOKS = ("_forward_pre_hooks", "_forward_post_hooks")


class Access(NamedTuple):
    """For example, `v7['scale']` in code is `self.scale` to the user."""

    code: str  # an expression over the call's arguments, the guard's variables and its constants
    label: str  # as the user would write it
    path: str  # the label with its module or closure, which names this value in every capture
    is_internal: bool = False  # the user's code does not spell out this read, as with `f.__defaults__`
    owner: Access | None = None  # for a dict whose items the user reads as attributes: of what
    is_namespace: bool = False  # it is the `__dict__` of its owner, so the order of its keys hardly matters

    @staticmethod
    def named(code: str, label: str) -> Access:
        return Access(code, label, label)

    @staticmethod
    def tuple_of(parts: Sequence[Access]) -> Access:
        """Its label and path are spelled as `repr` spells a tuple."""

        def spelled(texts: list[str]) -> str:
            return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"

        codes, labels = [part.code for part in parts], [part.label for part in parts]
        return Access(spelled(codes), spelled(labels), spelled([part.path for part in parts]))

    def with_code(self, code: str) -> Access:
        return tuple.__new__(Access, (code, *self[1:]))

    def derived(self, code: str, spelling: str) -> Access:
        """A value that follows from this one. In `spelling`, `{}` stands for this one's name."""
        before, _, after = spelling.partition("{}")
        return Access(code, before + self.label + after, before + self.path + after, self.is_internal)

    def attribute(self, name: str, code: str | None = None) -> Access:
        code = code or f"{self.code}.{name}"
        if name == "__dict__":
            return self.namespace(code)
        suffix = f".{name}" if name.isidentifier() else f"[{name if name.isdigit() else repr(name)}]"
        is_internal = self.is_internal or name.startswith("__") or name in _LAYER_HOOKS
        owner = self if name in _LAYER_TABLES else None
        return Access(
            code, self.label + suffix if self.label else name, self.path + suffix, is_internal, owner
        )

    def item(self, index: int) -> Access:
        return self.derived(f"{self.code}[{index}]", f"{{}}[{index}]")

    def namespace(self, code: str) -> Access:
        """Its `__dict__`."""
        label = f"vars({self.label})" if self.label else "globals()"
        return Access(code, label, f"vars({self.path})", self.is_internal, self, is_namespace=True)
