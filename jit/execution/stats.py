"""What a captured function has done so far."""

from dataclasses import dataclass, field

from ..wording import CAPTURED


@dataclass
class Stats:
    """`native_calls` and `host_ops` count backward passes too."""

    calls: int = 0
    captures: int = 0
    eager_calls: int = 0  # calls that fell back to running the function itself
    native_calls: int = 0  # entries into compiled stretches
    host_ops: int = 0  # tensor ops run one by one
    graph_breaks: int = 0  # calls that ran as several graphs, with Python between them
    name: str = field(default=CAPTURED, repr=False, compare=False)  # what the tape's errors call it

    def count_for(self, other: "Stats") -> None:
        """From here on these are `other`'s counts. So a graph that two wrappers share counts for the one calling it."""
        self.__dict__ = other.__dict__
