"""What a closed function is for. It decides only the words of messages and the class of a refusal."""

from __future__ import annotations

from typing import NamedTuple

from ..errors import CaptureError


class Purpose(NamedTuple):
    """Messages read "the `noun` was `made` for ..."."""

    noun: str
    made: str
    error: type[CaptureError] = CaptureError

    @property
    def subject(self) -> str:
        return f"the {self.made} {self.noun}"


PLAIN = Purpose("function", "captured")
