"""Where a tensor lives."""

from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Place:
    """A device. `kind` is "cpu" or "gpu"."""

    kind: str
    index: int = 0

    def is_cpu_place(self) -> bool:
        return self.kind == "cpu"

    def is_gpu_place(self) -> bool:
        return self.kind == "gpu"

    def __repr__(self) -> str:
        return "Place(cpu)" if self.kind == "cpu" else f"Place({self.kind}:{self.index})"


class CPUPlace(Place):
    """The host's memory and cores."""

    def __init__(self) -> None:
        super().__init__("cpu")


CPU = CPUPlace()
