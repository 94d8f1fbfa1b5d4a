"""The base of the schedules. Capture makes the epoch symbolic, so none of them uses it as an index."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any


class LRScheduler:
    """The base of the schedules. A subclass defines `get_lr` from `base_lr` and `last_epoch`."""

    _varying: tuple[str, ...] = ("last_lr", "last_epoch")
    base_lr: float
    last_lr: float
    last_epoch: int
    verbose: bool

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False) -> None:
        if not isinstance(learning_rate, Real):
            raise TypeError(f"{type(self).__name__}: learning_rate must be a number, not {learning_rate!r}")
        self._require(learning_rate >= 0, "learning_rate cannot be negative", learning_rate)
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch, self.verbose = last_epoch, verbose
        self._take_first_step()

    def _take_first_step(self) -> None:
        self.step()

    def _require(self, holds: bool, rule: str, given: Any, error: type[Exception] = ValueError) -> None:
        if not holds:
            raise error(f"{type(self).__name__}: {rule}, but {given!r} was given")

    def _count(self, name: str, given: Any, error: type[Exception] = AssertionError) -> int:
        self._require(
            isinstance(given, int) and given > 0, f"{name} must be a positive integer", given, error
        )
        return given

    def __call__(self) -> float:
        return self.last_lr

    def get_lr(self) -> float:
        """The rate for the epoch `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr()")

    def step(self, epoch: int | None = None) -> None:
        """Moves on by one epoch, or to `epoch`."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        closed_form = None if epoch is None else getattr(self, "_get_closed_form_lr", None)
        self.last_lr = self.get_lr() if closed_form is None else closed_form()
        self._report()

    def _report(self) -> None:
        if self.verbose:
            print(f"Epoch {self.last_epoch}: {type(self).__name__} set learning rate to {self.last_lr}.")

    def state_keys(self) -> None:
        """Sets `keys` to the names of the attributes that `state_dict` saves."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """Where the schedule stands."""
        self.state_keys()
        return {key: getattr(self, key) for key in self.keys if hasattr(self, key)}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Goes back to where `state_dict` was taken."""
        self.state_keys()
        missing = [key for key in self.keys if key not in state_dict]
        if missing:
            raise RuntimeError(f"{type(self).__name__}: the state lacks {', '.join(missing)}")
        for key in self.keys:
            setattr(self, key, state_dict[key])

    set_dict = set_state_dict
