"""What `load` gives for an object whose class it does not run. Files name this module, so it cannot move."""

from __future__ import annotations

from typing import Any


class Placeholder:
    """Stands for a class, a function or an object, and holds only the data that was saved of it.

    `saved_type` is the dotted name, `saved_args` what that was to be called with (None if it was only named), and
    `saved_state` what the result was to be filled with. Saved attributes can be read under their own names.
    """

    def __init__(self, saved_type: str, saved_args: tuple[object, ...] | None = None) -> None:
        self.saved_type, self.saved_args = saved_type, saved_args
        self.saved_state: object = None

    def __reduce__(self) -> tuple[object, ...]:
        """It is saved as a placeholder, so that no other reader runs what it names."""
        return Placeholder, (self.saved_type, self.saved_args), self.saved_state

    def __setstate__(self, state: object) -> None:
        self.saved_state = state

    def __repr__(self) -> str:
        return f"<placeholder for {self.saved_type}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # a file has no say in Python's protocols
            raise AttributeError(name)
        state = self.saved_state
        for attributes in state if type(state) is tuple else [state]:  # a class with slots saves two dicts
            if isinstance(attributes, dict) and name in attributes:
                return attributes[name]
        raise AttributeError(
            f"{self!r} has no attribute {name!r}: `load` runs no code, so it gives only what was saved. "
            "Build the object from `saved_args` and `saved_state`."
        )
