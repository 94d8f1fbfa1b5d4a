"""Steps that must not happen twice, such as a collective or a user's hook.

When a graph fails, its call is done again eagerly. The graph's run has logged the outcome of each such step, and
the second run is given that outcome in the place of the step.
"""

from __future__ import annotations

import contextlib
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class LoggedStep(NamedTuple):
    label: Hashable  # says which step it was
    result: Any
    error: Exception | None
    held_back: Sequence[Callable[[], object]] = ()  # effects that the step has left to the graph


class Log:
    """What the run of a graph, inside a `with` block, has done that others can see."""

    def __init__(self) -> None:
        self.outcomes: list[LoggedStep] = []
        self.shown: Counter[Hashable] = Counter()  # how often each line has printed, logged or warned
        self.undo: list[Callable[[], object]] = []  # each takes a step back
        self.diverted: dict[Hashable, list[Any]] = {}  # what steps give under these keys is for the graph
        self.is_final = False  # an outcome is of no use to another run

    def __enter__(self) -> Log:
        self._outer, thread.log = thread.log, self
        return self

    def __exit__(self, *_: object) -> None:
        thread.log = self._outer

    @contextlib.contextmanager
    def replayed(self) -> Iterator[None]:
        """For the second run, which may itself be part of one."""
        for undo in self.undo:
            undo()
        later = len(thread.replay)
        thread.replay.extendleft(reversed(self.outcomes))
        try:
            yield
        finally:
            while len(thread.replay) > later:
                thread.replay.popleft()


class _Thread(threading.local):
    def __init__(self) -> None:
        self.log: Log | None = None
        self.step: tuple[Log, list[Callable[[], object]]] | None = None  # being logged, with its `held_back`
        self.replay: deque[LoggedStep] = deque()


thread = _Thread()


def divert(key: Hashable, item: object, effect: Callable[[], object]) -> None:
    """Has `effect`, unless a running graph has asked for the items under `key`. A second run then has it."""
    if thread.step is not None and key in thread.step[0].diverted:
        thread.step[0].diverted[key].append(item)
        thread.step[1].append(effect)
    else:
        effect()


def once(label: Hashable, step: Callable[[], T], is_reusable: bool = True) -> T:
    """`step()`, unless the failed run of a graph has done it. A result on that run's tape is not reusable."""
    log = thread.log
    if thread.replay:
        outcome = thread.replay.popleft()
        if outcome.label != label:
            raise RuntimeError(
                f"a call that is done again eagerly runs {label}, where it ran {outcome.label}"
            )
        for effect in outcome.held_back:
            effect()
    elif log is None:
        return step()
    else:
        thread.log = None  # the steps inside this one are part of its outcome
        outer, thread.step = thread.step, (log, held_back := list[Callable[[], object]]())
        try:
            outcome = LoggedStep(label, step(), None, held_back)
        except Exception as error:
            outcome = LoggedStep(label, None, error, held_back)
        finally:
            thread.log, thread.step = log, outer
    if log is not None:
        log.outcomes.append(outcome)
        log.is_final |= not is_reusable
    if outcome.error is not None:
        raise outcome.error
    return outcome.result
