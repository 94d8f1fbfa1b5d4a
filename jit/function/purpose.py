"""What a closed function is for: the words of messages, the class of a refusal, and what a file may leave out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..errors import CaptureError
from .scratch import Scratch


class Purpose(NamedTuple):
    """Messages read "the `noun` was `made` for ..."."""

    noun: str
    made: str
    error: type[CaptureError] = CaptureError
    scratch: Scratch | None = None  # given one, the writes that no later call can see are dropped
    is_forward_only: bool = False  # a `PyLayer` leaves its `backward` behind
    may_fix_ranks: bool = False  # if it is refused, and a `squeeze` met an open size, try again with:
    fixes_ranks: bool = False
    output_spec: Sequence[int] | None = None  # the places of the tensors to return, if not all

    @property
    def subject(self) -> str:
        return f"the {self.made} {self.noun}"


PLAIN = Purpose("function", "captured")
