"""What a function has in common with its pieces, and with the functions that it calls from Python."""

from __future__ import annotations

from oarlock.eager.core.origin import warn_user

from ..errors import CaptureWarning
from ..execution.stats import Stats
from .budget import Budget
from .cache import Cache


class Account:
    def __init__(self, stats: Stats) -> None:
        self.stats, self.budget = stats, Budget()
        # One table holds the caches of all parts, so that a recursion meets the same ones again.
        self.parts: dict[object, Cache] = {}
        self.warned: set[str] = set()

    def renew(self) -> None:
        """Starts the budget and the warnings afresh."""
        self.budget, self.warned = Budget(), set()

    def warn(self, topic: str, message: str) -> None:
        """Warns once of each topic."""
        if topic not in self.warned:
            self.warned.add(topic)
            warn_user(message, CaptureWarning)
