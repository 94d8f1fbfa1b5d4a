"""The CuPy objects that this back end passes around, with the members that it uses. CuPy itself is optional."""

from __future__ import annotations

from typing import Protocol


class Allocation(Protocol):
    """Memory that stays allocated while this object lives."""

    ptr: int


class Stream(Protocol):
    ptr: int

    def synchronize(self) -> None: ...

    def record(self) -> object:
        """An event, which is over when the work so far is."""

    def wait_event(self, event: object, /) -> None: ...


class CudaGraph(Protocol):
    def launch(self, stream: Stream, /) -> None: ...


class LoadedKernel(Protocol):
    def __call__(
        self, grid: tuple[int], block: tuple[int], args: tuple[object], /, *, stream: Stream
    ) -> None: ...
