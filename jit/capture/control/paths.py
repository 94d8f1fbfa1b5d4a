"""Control flow that depends on tensors: both sides are traced, and the states that they leave are joined.

A path ends in one of five ways, and the state for each way is kept apart. When some paths go on and others have
jumped, the rest of the code is traced into a region that stays open, until the statement that the jump leads to
closes it. So `return`, `break`, `continue` and `raise` need no flags in the converted code.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from oarlock.eager.core.mode import NeedsEagerRun
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.origin import user_location
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import OpenRegion
from oarlock.runtime.ir.graph import Location, Region, Value, next_value_id
from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.symbolic import Bool, Int, NeedsValue, Sym, convert, negate

from ...errors import CaptureError
from ...transforms.residuals import erase_sizes
from ..core.builder import tick
from ..core.journal import Changes
from ..core.tracebacks import Errors, errors, is_internal, user_line
from ..core.values import DEAD, Choice, Refusal, is_plain, refuse
from .join_state import Fold, Fork, JoinState, Phi
from .joining import Joiner

if TYPE_CHECKING:
    from .capture import Capture

T = TypeVar("T")
NORMAL, RETURN, BREAK, CONTINUE, RAISE = WAYS = range(5)
MOST_NESTING = 200
_MOST_OPEN = 16
_MOST_ROUNDS = 12
_MOST_DECISIONS = 10
_ENDLESS = "nothing inside the function ends this loop, and a graph does not see what another thread changes"


class Outcome:
    """The ways in which some code may have ended, each with its changes. `tag` is the way that it did end."""

    def __init__(self, tag: Any, states: dict[int, Changes]) -> None:
        self.tag, self.states = tag, states

    def after(self, changes: Changes) -> Outcome:
        return Outcome(self.tag, {way: changes | state for way, state in self.states.items()})

    def only(self, *ways: int) -> Outcome:
        return Outcome(ways[0] if len(ways) == 1 else self.tag, {way: self.states[way] for way in ways})


class Exit(BaseException):
    """No path goes on from here."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Undecided(BaseException):
    """Code that is not converted has asked for the truth of something symbolic."""

    def __init__(self, test: Sym) -> None:
        self.test = test


class Raised(Exception):
    """Carries the user's exception out of a running graph."""


class _Open(NamedTuple):
    test: Sym
    jumped: Outcome
    fork: Fork


class Deferred(NamedTuple):
    """How some code ended, as ordinary values, for `Paths.proceed` to act on later."""

    way: Int
    value: Any
    returned: object = DEAD
    raised: Any = DEAD

    @property
    def result(self) -> Any:
        """That of code which gives it in a tuple, to tell it from the False that stands for it on the other paths."""
        options = self.value.options if type(self.value) is Choice else (self.value,)
        return next((option[0] for option in options if type(option) is tuple), None)


def nothing(*_: object) -> None:
    return None


class Paths:
    def __init__(self, capture: Capture) -> None:
        self.capture, self.journal = capture, capture.journal
        self.frames: list[Any] = []  # the converted functions and blocks being run, for their variables
        self._held: list[object] = []
        self.open: list[_Open] = []
        self.handlers = 0  # how many `try` and `with` statements wait for an exception
        self.has_handlers = False
        self.private: list[types.CellType] = []  # the variables that die if the running function returns now
        self.decisions: tuple[list[bool], Sequence[bool]] | None = None
        # When each region began, and at which of the journal's marks.
        self._entries: dict[OpenRegion, tuple[JoinState, int]] = {}
        self._raised_at: dict[int, tuple[BaseException, object]] = {}
        self.errors_keep_effects = True  # whether what was done before an exception must outlast it
        self._is_sketching = False  # whether the next loop is only to be sketched: see `loop`
        self._sketches = 0  # how many loops have been
        self._usual_changes = 0  # the most rounds in which the state of one loop has changed its form

    @contextlib.contextmanager
    def running(self, *blocks: object) -> Iterator[None]:
        depth = len(self.frames)
        self.frames += filter(None, blocks)
        try:
            yield
        finally:
            del self.frames[depth:]

    @contextlib.contextmanager
    def holding(self, root: object) -> Iterator[None]:
        """For what only capture's own code refers to, and the block may change after its paths have parted."""
        self._held.append(root)
        try:
            yield
        finally:
            self._held.pop()

    def _set_payload(self, value: object) -> None:
        self.journal.touch(self.capture.registers)
        self.capture.registers.payload = value

    def _take_payload(self) -> object:
        value = self.capture.registers.payload
        self._set_payload(None)
        return value

    @errors(Errors.ARE_PASSED_ON)
    def jump(self, way: int, payload: Any = None) -> object:
        """Ends the present path. The payload of `RAISE` is the exception and where it was raised."""
        if way == NORMAL:
            return payload
        if way == RAISE and isinstance(payload[0], BaseException):
            self._raised_at[id(payload[0])] = payload
            raise payload[0]
        self._set_payload(payload)
        raise Exit(Outcome(way, {way: {}}))

    def _run(self, code: Callable[[], object]) -> Outcome:
        try:
            way, payload = NORMAL, code()
        except Exit as exit:
            return exit.outcome
        except RecursionError:
            refuse(
                "the calls are nested too deeply; a recursion whose end depends on a tensor is not captured",
                "Write a `while` loop",
            )
        except Exception as error:
            if is_internal(error):  # it must not pass for the function's own, which a handler could swallow
                raise Refusal(
                    CaptureError(f"capture failed on this line with {error!r}", user_line(error))
                ) from error
            way, payload = (
                RAISE,
                self._raised_at.get(id(error)) or (error, user_line(error) or user_location()),
            )
        self._set_payload(payload)
        return Outcome(way, {way: {}})

    def _fork(self, *roots: Any) -> Fork:
        reachable = [*self.frames, *self._held, *roots, *self.capture.callback_objects.objects()]
        return Fork(next_value_id(), tick(), len(self.capture.tensors.leaves), reachable)

    def _mark(self) -> None:
        """Converted code assigns its variables, and the modes, without telling the journal."""
        self.journal.begin()
        self.journal.touch(vars(mode))
        for block in self.frames:
            for cell in block.__closure__ or ():
                if id(cell) not in self.capture.outside.objects:
                    self.journal.touch(cell)

    def _enter(self, region: Region, fork: Fork, test: Sym | None = None, truth: bool = True) -> None:
        capture = self.capture
        if len(capture.scopes) > MOST_NESTING:
            refuse(
                f"branches on tensors are nested more than {MOST_NESTING} deep, as in a recursion that a tensor ends",
                "Write a `while` loop",
            )
        capture.scopes.append(OpenRegion(region))
        self._entries[capture.scopes[-1]] = JoinState(capture, fork), len(self.journal.marks)
        self._mark()
        if test is not None:
            capture.learn(capture.number(test), truth)

    def home_of(self, obj: object) -> OpenRegion:
        """The open region in which an object of the capture's own was made."""
        for scope in self.capture.scopes[:0:-1]:
            sides, marks = self._entries[scope]
            with self.journal.applied(self.journal.as_at(marks)):
                if not sides.is_older(obj):
                    return scope
        return self.capture.scopes[0]

    def _leave(self, outcome: Outcome) -> Outcome:
        """Undoes what the innermost region has done, which becomes part of its outcome."""
        self.capture.callback_objects.leave_region(outcome.states.values())
        return outcome.after(self.journal.undo())

    def _close(self, depth: int, outcome: Outcome) -> Outcome:
        while len(self.open) > depth:
            test, jumped, fork = self.open.pop()
            went_on = self._leave(outcome), self.capture.scopes.pop().region
            outcome = self._merge(test, [went_on, (jumped, Region())], fork)
        return outcome

    def _trace(
        self,
        region: Region,
        fork: Fork,
        code: Callable[[], object],
        test: Sym | None = None,
        truth: bool = True,
    ) -> Outcome:
        """Fills a region, and leaves the state as it was."""
        with self._undone(), self.holding(fork.roots):
            self.capture.entered_at, depth = tick(), len(self.open)
            self._enter(region, fork, test, truth)
            return self._leave(self._close(depth, self._run(code)))

    @contextlib.contextmanager
    def _undone(self) -> Iterator[None]:
        """Leaves the regions and marks of a block, also if it is refused: its caller may try another way."""
        scopes, marks, opened = len(self.capture.scopes), len(self.journal.marks), len(self.open)
        counts = self.capture.entered_at, self.capture.loops
        try:
            yield
        finally:
            while len(self.journal.marks) > marks:
                self.journal.undo()
            self.capture.callback_objects.forget(self.capture.scopes[scopes:])
            del self.capture.scopes[scopes:], self.open[opened:]
            self.capture.entered_at, self.capture.loops = counts

    def _fill(self, phis: Sequence[Phi], side: int, changes: Changes | None) -> list[Value]:
        undefined = lambda phi: self.capture.emit(ins.UNDEFINED, [], erase_sizes(phi.value.type))
        with self.journal.applied(changes or {}):
            return [filler() if (filler := phi.fillers[side]) else undefined(phi) for phi in phis]

    def _fold(self, folds: Sequence[Fold], changes: Changes | None) -> None:
        capture = self.capture
        for tag, first, phis in folds:
            test, regions = capture.number(tag == first), [Region(), Region()]
            for side, region in enumerate(regions):
                with capture.inside(region):
                    region.results = self._fill(phis, side, changes)
            capture.append(ins.COND, [test], [phi.value for phi in phis], regions=regions)

    def _merge(self, test: Sym, sides: Sequence[tuple[Outcome, Region]], fork: Fork) -> Outcome:
        capture, joiner, states = self.capture, Joiner(self.capture, fork), {}
        joiner.test = test
        tag = joiner.number([outcome.tag for outcome, _ in sides])
        for way in sorted({way for outcome, _ in sides for way in outcome.states}, reverse=True):
            states[way] = joiner.states([outcome.states.get(way) for outcome, _ in sides])
            self._fill_sides(joiner, sides, way)
        self._fill_sides(joiner, sides, NORMAL)
        results = [phi.value for phi in joiner.phis]
        capture.append(ins.COND, [capture.number(test)], results, regions=[region for _, region in sides])
        return Outcome(tag, states)

    def _fill_sides(self, joiner: Joiner, sides: Sequence[tuple[Outcome, Region]], way: int) -> None:
        for side, (outcome, region) in enumerate(sides):
            with self.capture.inside(region):
                region.results += self._fill(
                    joiner.phis[len(region.results) :], side, outcome.states.get(way)
                )

    def _resume(self, outcome: Outcome, roots: Sequence[Any] = ()) -> Any:
        """Goes on along the paths that have not jumped, and gives their payload."""
        ways = list(outcome.states)
        if len(ways) > 1:
            if NORMAL not in ways:
                raise Exit(outcome)
            test = outcome.tag == NORMAL
            self.open.append(_Open(test, outcome.only(*set(ways) - {NORMAL}), self._fork(*roots)))
            self._enter(Region(), self.open[-1].fork, test)
        way = NORMAL if NORMAL in ways else ways[0]
        self.journal.apply(outcome.states[way])
        return self.jump(way, self._take_payload())

    def cond(self, test: Any, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
        """`then() if test else otherwise()`, for a plain or symbolic bool."""
        capture = self.capture
        known = capture.fact(test)
        if known is not None:
            return then() if known else otherwise()
        fork, sides = self._fork(then, otherwise), []
        for truth, code, other in ((True, then, otherwise), (False, otherwise, then)):
            sides.append((self._trace(region := Region(), fork, code, test, truth), region))
            if error := self._plain_error(*sides[-1]):
                location, capture.location = capture.location, error[1]
                capture.check(negate(test) if truth else test, Raised(error[0].with_traceback(None)))
                capture.location = location
                return other()
            if self._raises_through_python(*sides[-1]):
                capture.check(negate(test) if truth else test, NeedsEagerRun("the function raises an error"))
                return other()
        return self._resume(self._merge(test, sides, fork), fork.roots)

    def _plain_error(self, outcome: Outcome, region: Region) -> Any:
        """The exception of a branch that only raises, if nothing can see more of it than a failed check."""
        capture = self.capture
        if list(outcome.states) != [RAISE] or self.handlers:
            return None
        if any(
            node.op is ins.CHECK or node.effects & (Effect.CALLS_PYTHON | Effect.EXTERNAL)
            for node in region.walk()
        ):
            return None
        with self.journal.applied(outcome.states[RAISE]):
            error, location = capture.registers.payload
            has_switched = mode.grad_enabled is not capture.outside.observed.get(
                "grad_enabled", mode.grad_enabled
            )
            has_effects = self.capture.loops or has_switched or capture.has_effects()
            busy = self.errors_keep_effects and (has_effects or capture.outside.find(error) is not None)
            plain = isinstance(error, Exception) and all(map(is_plain, (*error.args, *vars(error).values())))
        simple = (
            plain and not busy and type(error).__module__ == "builtins" and not error.__suppress_context__
        )
        is_placed = location is None or (type(location) is Location and all(map(is_plain, location)))
        return (error, location) if simple and is_placed else None

    def _raises_through_python(self, outcome: Outcome, region: Region) -> bool:
        """Whether a branch only raises, and needs Python on the way, as for a message with sizes in it.

        In the graph, it would take all the code after it to host level. So a call that gets there is redone eagerly.
        """
        can_be_redone = self.errors_keep_effects and not self.capture.tensors.callbacks
        only_raises = list(outcome.states) == [RAISE] and not self.handlers
        return can_be_redone and only_raises and any(node.op is ins.HOST_CALL for node in region.walk())

    def split(self, choice: Choice, use: Callable[[Any], T], low: int = 0, end: int | None = None) -> T:
        """`use(option)` for whichever option holds."""
        end = len(choice.options) if end is None else end
        if end - low == 1:
            return use(choice.options[low])
        middle = low + 1 if end - low <= 4 else (low + end) // 2
        test = choice.is_at(low) if middle == low + 1 else choice.tag < middle
        return self.cond(
            test, lambda: self.split(choice, use, low, middle), lambda: self.split(choice, use, middle, end)
        )

    def scope(self, code: Callable[[], Any], handlers: Mapping[int, Callable[[object], object]]) -> Any:
        """Runs `code`, and then the handler, given the payload, for the way in which it ended."""
        depth = len(self.open)
        outcome = self._run(code)
        handled = [
            at
            for at in range(depth, len(self.open))
            if not handlers.keys().isdisjoint(self.open[at].jumped.states)
        ]
        return self._dispatch(self._close(handled[0], outcome) if handled else outcome, handlers)

    def _dispatch(self, outcome: Outcome, handlers: Mapping[int, Callable[[object], object]]) -> object:
        ways = [way for way in outcome.states if way in handlers]
        if not ways:
            return self._resume(outcome)
        way = ways[0]
        if len(outcome.states) == 1:
            self.journal.apply(outcome.states[way])
            return handlers[way](self._take_payload())
        this, rest = outcome.only(way), outcome.only(*set(outcome.states) - {way})
        return self.cond(
            outcome.tag == way, lambda: self._dispatch(this, handlers), lambda: self._dispatch(rest, handlers)
        )

    def flatten(self, depth: int) -> None:
        """Turns the regions opened since `depth` into one, once they are many."""
        if len(self.open) > depth + _MOST_OPEN:
            self._resume(self._close(depth, self._run(nothing)))

    def deferred(self, code: Callable[[], object], ways: set[int], held: Sequence[int] = WAYS) -> Deferred:
        """Runs `code` and holds back its jumps of the `held` ways. Those that occur are added to `ways`."""

        def handler(way: int) -> Callable[[Any], Deferred]:
            def hold(payload: object) -> Deferred:
                ways.add(way)
                returned, raised = (payload if way == kind else DEAD for kind in (RETURN, RAISE))
                return Deferred(way, payload if way == NORMAL else False, returned, raised)

            return hold

        return self.scope(code, {way: handler(way) for way in held})

    def proceed(self, deferred: Deferred, ways: set[int]) -> Any:
        """Takes the jump that was held back."""
        *others, way = sorted(ways)
        payload = deferred.returned if way == RETURN else deferred.raised if way == RAISE else None
        if not others:
            return self.jump(way, payload)
        return self.cond(
            deferred.way == way, lambda: self.jump(way, payload), lambda: self.proceed(deferred, set(others))
        )

    def loop(self, test: Bool, turn: Callable[[], object]) -> None:
        """`while test: test = turn()`. The body is traced until its state has the form that it began with.

        All rounds but the last are thrown away. So that the rounds of nested loops do not multiply, those that are
        not expected to be the last only *sketch* the loops inside, by one round each.
        """
        capture, ways = self.capture, {NORMAL}
        ending = types.CellType(Deferred(NORMAL, None))
        fork = self._fork(turn, ending)
        ends: list[Changes] = []
        start: Changes = {}
        joiner, again = Joiner(capture, fork), [False]

        def body() -> None:
            self.capture.loops += 1
            self.journal.apply(start)
            self.journal.touch(capture.registers)
            capture.registers.turns += 1
            ended = self.deferred(turn, ways)
            again[0] = ended.value
            self.journal.touch(ending)
            ending.cell_contents = ended._replace(value=None)

        is_sketch, sketches_inside, changes = self._is_sketching, True, 0
        self._sketches += is_sketch
        while True:
            region, form, sketches = Region(phi.value for phi in joiner.phis), joiner.form, self._sketches
            with self._sketching(sketches_inside):
                ends.append(self._trace(region, fork, body).states[NORMAL])
            joiner = Joiner(capture, fork, for_loop=True)
            start = joiner.states([{}, *ends])
            is_settled = joiner.form == form
            if is_sketch or (is_settled and not (sketches_inside and self._sketches > sketches)):
                break
            changes += not is_settled
            self._usual_changes = max(self._usual_changes, changes)
            sketches_inside = not is_settled and changes < self._usual_changes
            if changes == _MOST_ROUNDS:
                refuse(
                    "a variable of this loop on a tensor changes its kind or rank in every turn",
                    "Give it its final dtype and rank before the loop",
                )
        if again[0] is True and ways == {NORMAL} and not is_sketch:
            refuse(_ENDLESS, "Capture the body of the loop")
        with capture.inside(region):
            self._fold(joiner.folds.get(len(ends), ()), ends[-1])
            region.results = [
                capture.number(convert(again[0], bool)),
                *self._fill(joiner.phis, -1, ends[-1]),
            ]
        self._fold(joiner.folds.get(0, ()), None)
        inputs = [capture.number(test), *self._fill(joiner.phis, 0, None)]
        capture.append(ins.LOOP, inputs, [phi.value for phi in joiner.phis], regions=[region])
        self.journal.apply(start)
        self.proceed(ending.cell_contents, ways)

    @contextlib.contextmanager
    def _sketching(self, is_on: bool) -> Iterator[None]:
        outer, self._is_sketching = self._is_sketching, is_on
        try:
            yield
        finally:
            self._is_sketching = outer

    def attempt(self, loop: Callable[[], object]) -> bool:
        """Tries to make a loop of the graph. If its body is refused, nothing has happened."""
        nodes = self.capture.region.nodes
        count = len(nodes)
        try:
            loop()
        except (Refusal, NeedsValue) as failure:
            if type(failure) is Refusal and failure.error.cause == _ENDLESS:
                raise
            if any(node.op is ins.LOOP for node in nodes[count:]):  # it was what came after the loop
                raise
            return False
        return True

    def refuse_if_endless(self, turn: Callable[[], object]) -> None:
        self.rehearse(lambda: self.attempt(lambda: self.loop(True, turn)))

    def rehearse(self, code: Callable[[], object]) -> Outcome:
        """Traces `code` to see what it would do, and keeps nothing of it but its guards."""
        return self._trace(Region(), self._fork(code), code)

    def trace_apart(self, region: Region, code: Callable[[], object]) -> Changes:
        """`rehearse` into `region`. Gives the changes that `code` would make to what is older than it."""
        fork = self._fork(code)
        outcome, sides = self._trace(region, fork, code), JoinState(self.capture, fork)
        changes = {key: change for state in outcome.states.values() for key, change in state.items()}
        return {key: change for key, change in changes.items() if sides.is_older(change[0])}

    def decide(self, test: Sym) -> bool:
        if self.decisions is None:
            truth = self.capture.fact(test)
            if truth is None:
                raise NeedsValue("branching on a number", test.atoms())
            return truth
        taken, forced = self.decisions
        truth = forced[len(taken)] if len(taken) < len(forced) else self.capture.fact(test)
        if truth is None:
            raise Undecided(test)
        taken.append(truth)
        return truth

    def forking(self, code: Callable[[], T], forced: Sequence[bool] = (), forks: int = 0) -> T:
        """Runs code that is not converted. If it branches on something symbolic, it runs again for each side."""
        outer, depth, last_effect = self.decisions, len(self.open), self.capture.last_effect
        taken: list[bool] = []
        self.decisions = taken, forced
        self.journal.begin()
        marks = len(self.journal.marks)
        try:
            return code()
        except Undecided as undecided:
            test = undecided.test
            self.journal.undo()
        finally:
            self.decisions = outer
            if len(self.open) > depth:
                refuse(
                    "a callback of a built-in function may raise, depending on a tensor", "Write the loop out"
                )
            if len(self.journal.marks) == marks:
                self.journal.commit()
        self.capture.check_repeatable(last_effect)
        if forks == _MOST_DECISIONS:
            raise NeedsValue(f"a call that tests more than {forks} symbolic values", test.atoms())
        side = lambda truth: lambda: self.forking(code, [*taken, truth], forks + 1)
        return self.cond(test, side(True), side(False))
