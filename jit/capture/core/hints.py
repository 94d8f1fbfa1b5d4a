"""What a function's captures pass on to the next one, which may be the same capture begun again."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...wording import CAPTURED
from .values import Restart, fingerprint

_MOST_SEEN = 4  # values remembered for each path, to tell which keep changing


@dataclass
class CaptureHints:
    """What earlier captures of a function have shown. A path says how a value is reached: `args[0].shape[1]`."""

    seen: dict[str, set[object]] = field(default_factory=dict)  # the values that each path has had
    varying: set[str] = field(default_factory=set)  # numbers and sizes to take as graph inputs
    pinned: set[str] = field(default_factory=set)  # numbers and sizes whose values the function needs
    read_lists: set[str] = field(default_factory=set)  # lists that are not only appended to
    shared_sizes: set[str] = field(default_factory=set)  # sizes that were guarded to equal another
    views: set[str] = field(default_factory=set)  # tensors written on the tape, and so taken as views
    pushed: set[str] = field(default_factory=set)  # generators whose steps depend on a tensor
    in_python: set[str] = field(default_factory=set)  # lines whose arrays or classes a graph cannot follow
    pins_ids: bool = False  # the function needs the value of an `id()`, so none is an input
    name: str = CAPTURED  # what an error calls the function, when it has overwritten a tensor
    may_break: bool = False  # the call can run in pieces, as one that is exported cannot
    breaks_at_changes: bool = False  # and is to, where a constant of the graph keeps changing
    most_recursive_calls: int = 2000  # inside branches on tensors
    most_nodes: int | None = None  # beyond which the caller would rather have no graph: see `TooLarge`
    large_loop: int | None = None  # in nodes, for a caller that puts a short compilation before a fast loop
    object_lists: bool = False  # lists whose length depends on the data hold items of any kind
    exact_tensors: bool = False  # tensors that meet after a branch must keep their identities
    exact_views: bool = False  # and so must the views that a branch makes of older tensors
    lineages: bool = False  # a result may be a view on some paths, so tensors carry their lineage
    stale_items: bool = False  # a stale view stays so when it goes into a list of the graph

    def note(self, observed: Mapping[str, object]) -> None:
        """Remembers what a capture that is kept has read."""
        for path, value in observed.items():
            if len(seen := self.seen.setdefault(path, set())) < _MOST_SEEN:
                seen.add(value)

    def varies(self, path: str, value: object, patience: int) -> bool:
        others = len(self.seen.get(path, set()) - {fingerprint(value)})
        return path not in self.pinned and (path in self.varying or others >= patience)

    def with_pinned(self, paths: list[str]) -> CaptureHints:
        """A copy, in which a capture may try whether it does better with these numbers fixed."""
        other = CaptureHints(**{name: copy.copy(hint) for name, hint in vars(self).items()})
        other.pinned.update(paths)
        return other

    def learn(self, hint: set[str], *paths: str) -> None:
        """Starts the capture again if any of this is news."""
        if not hint.issuperset(paths):
            hint.update(paths)
            raise Restart
