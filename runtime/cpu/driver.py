"""The function that runs a scheduled graph: control flow, numbers, lists and memory around the kernel launches.

Its arguments are an array of words (the numbers and boxes among the graph's parameters, then those among its
results), the workspace, and the external buffers. Every box that it holds is in a slot of one table, and the
table is emptied on the way out, so a fault leaks nothing. A slot is empty from its buffer's death to its next birth.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from ..dtypes import DType, bool_, float64, int64, uint8
from ..ir import instructions as ins
from ..ir.graph import Value
from ..ir.primitive import Primitive
from ..ir.symbolic import Size, Sym, freeze
from ..memory import ALIGNMENT
from ..plan.plan import Launch
from ..plan.views import Buffer, View
from ..schedule.arena import Layout, Moment, buffers_of
from ..schedule.blocks import TAKE_OVER, UNBOX, BoxOrNumber, InstructionStep, Step, StepBlock
from . import thread_tuning
from .assembly import Lanes, Pointer
from .numbers import DTYPES, Arithmetic
from .scripts import Pair, Scripts
from .support import FAULT, INTERRUPTED, OUT_OF_MEMORY
from .table import KernelTable

_REFERENCES, OWNED_BOX, _REST, PLAIN_WORD = 0, 2, 3, 4  # the words of a box's header
_MOST_STACK_BYTES = 1 << 14  # of a workspace on the stack
_MOST_OPTIMISED_LINES = 4000
_SHORTEST_SCRIPT = {False: 12, True: 200}  # in launches: outside a loop, and in one


class Driver(Arithmetic):
    """Boxes and addresses are handled as int64, with 0 for null.

    Another device replaces what touches the tensors' memory: see `cuda.driver`. Without `scripts`, each launch is code.
    """

    def __init__(
        self, layout: Layout, external: list[Buffer], kernels: KernelTable, scripts: Scripts | None = None
    ) -> None:
        super().__init__()
        self.layout = layout
        self.kernels, self._scripts = kernels, scripts
        self.numbers: dict[Value, Lanes] = {}
        self.args = Pointer(self, "%args", int64)
        self.words, self.has_loops = self._at(self.args.load()), False
        self.workspace, self.addresses = self._find_memory()
        self.heap = self.call("heap_take", [], int64) if layout.boxed else self.index(0)
        self.external = {buffer: at for at, buffer in enumerate(external)}
        self.slots: dict[Buffer, int] = {}
        self.table = self.stack(int64, len(layout.boxed) + 1)
        self.status, self.deadline = self.stack(int64, 1), self.stack(int64, 1)
        self.call_args = Pointer(self, "%call_args", int64)
        self._most_args, self._loops = 1, 0
        self._timing: Pointer | None = None
        self._is_shared = self.index(1)  # whether another thread may count references to the same boxes
        self._given_up: set[tuple[Moment, Buffer]] = set()

    def _find_memory(self) -> tuple[Lanes, Pointer]:
        """The workspace, and the table of the external buffers' addresses."""
        self.needs_workspace = self.layout.size > _MOST_STACK_BYTES
        if self.needs_workspace:
            return (self.args + 1).load(), self.args + 2
        return self.value(f"ptrtoint {self.stack(uint8, self.layout.size + 1)} to i64", int64), self.args + 2

    def write(self, block: StepBlock, times_itself: bool) -> str:
        given = [place for place in block.params if type(place) is Buffer and place not in self.external]
        self._is_shared = self.index(int(bool(given)))  # a box comes from elsewhere only as a parameter
        if times_itself:
            self._timing = self.stack(int64, thread_tuning.CALL_WORDS)
            self.invoke("sharing_begin", ["ptr @sharing", self._timing])
        with self.loop(0, len(self.layout.boxed)) as slot:
            (self.table + slot.index).store(self.index(0))
        for word in (self.status, self.deadline):
            word.store(self.index(0))
        words = (self.words + at for at in range(len(block.params) + len(block.results)))
        for place in block.params:
            if place not in self.external:
                self._assign(place, self._from_word(next(words).load(), place, retain=True))
        for value in self._block(block, self._finish):
            next(words).store(self._to_word(value))
        self.jump("leave")
        for label, status in (("fault", FAULT), ("interrupted", INTERRUPTED), ("exhausted", OUT_OF_MEMORY)):
            self.start(label)
            self.status.store(self.index(status))
            self.jump("leave")
        self.start("leave")
        self._clean_up()
        self.do(f"ret {self.status.load()}")
        self.allocas.append(f"%call_args = alloca [{self._most_args} x i64]")
        text = self.text("i64 @driver(ptr %args, i64 %begin, i64 %end)")
        return thread_tuning.RECORD + text if times_itself else text

    @property
    def optimisation_level(self) -> int:
        """A driver without loops runs each line once, so it is compiled in haste. So is a very long one."""
        return int(self.has_loops and len(self.lines) < _MOST_OPTIMISED_LINES)

    def _finish(self) -> None:
        """Comes after the last step."""
        if self._timing:
            self.invoke("sharing_end", ["ptr @sharing", self._timing])

    def _clean_up(self) -> None:
        """Comes last on every way out."""
        with self.loop(0, len(self.layout.boxed)) as slot:
            self._clear(self.table + slot.index)
        if self.layout.boxed:
            self.invoke("heap_give_back", [self.heap])

    def _leave_if(self, test: Lanes, label: str) -> None:
        onward = self.fresh("onward")
        self.branch(test, label, onward)
        self.start(onward)

    def fault(self, test: Lanes) -> None:
        self._leave_if(test, "fault")

    def _at(self, address: Lanes, dtype: DType = int64) -> Pointer:
        return Pointer(self, self.name(f"inttoptr {address} to ptr"), dtype)

    def _to_word(self, value: Lanes) -> Lanes:
        return value.bits_as(int64) if value.dtype is float64 else value.to(int64)

    def _from_word(self, word: Lanes, place: BoxOrNumber, retain: bool) -> Lanes:
        if type(place) is Buffer:
            return self._retain(word) if retain else word
        return (
            word.bits_as(float64)
            if place.scalar_type.kind is float
            else word.to(DTYPES[place.scalar_type.kind])
        )

    def _size(self, size: Size) -> Lanes:
        if type(size) is not Sym:
            return self.literal(size)
        if size.atom is not None:
            return self.numbers[size.atom]
        total = None
        for factors, weight in size.terms.items():
            term = self.literal(weight)
            for factor in factors:
                term = self.checked("mul", term, self.numbers[factor])
            total = term if total is None else self.checked("add", total, term)
        assert total is not None
        return total

    # Boxes

    def _slot(self, buffer: Buffer) -> Pointer:
        return self.table + self.slots.setdefault(buffer, len(self.slots))

    def _retain(self, box: Lanes) -> Lanes:
        return self.call("box_retain", [box, self._is_shared], int64)

    def _clear(self, slot: Pointer) -> None:
        self.invoke("slot_clear", [self.heap, slot, self._is_shared])

    def _replace(self, slot: Pointer, box: Lanes) -> None:
        self._clear(slot)
        slot.store(box)

    def _new_box(self, size: Lanes) -> Lanes:
        box = self.call("box_new", [self.heap, size], int64)
        self._leave_if(box.equals(0), "exhausted")
        return box

    def _new_data(self, size: Lanes) -> Lanes:
        """A box for a tensor of `size` bytes."""
        return self._new_box(size)

    def _data(self, box: Lanes) -> Lanes:
        return box + ALIGNMENT

    def _bytes(self, buffer: Buffer) -> Lanes:
        return self._size(buffer.size * buffer.dtype.itemsize)

    def _read(self, place: BoxOrNumber) -> Lanes:
        return self._slot(place).load() if type(place) is Buffer else self.numbers[place]

    def _share(
        self, places: Sequence[BoxOrNumber], moment: Moment, used: Iterable[Buffer] = ()
    ) -> list[Lanes]:
        """Numbers, and references to boxes. A slot that is in use for the last time gives up its own.

        `used` are the buffers that this moment uses, each as often as it does, if there are more than `places`.
        """
        counts, shared = Counter(used or places), [self._read(place) for place in places]
        for place, value in zip(places, shared):
            if type(place) is not Buffer:
                continue
            if counts[place] == 1 and place in self.layout.deaths.get(moment, ()):
                self._slot(place).store(self.index(0))
                self._given_up.add((moment, place))
            else:
                self._retain(value)
        return shared

    def _assign(self, place: BoxOrNumber, value: Lanes) -> None:
        if type(place) is Buffer:
            self._slot(place).store(value)
        else:
            self.numbers[place] = value

    def _address(self, buffer: Buffer, offset: Size = 0) -> Lanes:
        if buffer in self.external:
            base, skipped = (self.addresses + self.external[buffer]).load(), 0
        elif buffer in self.layout.offsets:
            base, skipped = self.workspace, self.layout.offsets[buffer]
        else:
            base, skipped = self._data(self._read(buffer)), 0
        distance = skipped + offset * buffer.dtype.itemsize
        return base + (distance if type(distance) is int else self._size(distance))

    def _copy(self, target: Lanes, source: Lanes, size: Lanes) -> None:
        self.call("memcpy", [target, source, size], int64)

    # Steps

    def _allocate(self, moment: Moment) -> None:
        for buffer in self.layout.births.get(moment, ()):
            self._assign(buffer, self._new_data(self._bytes(buffer)))

    def _release(self, moment: Moment) -> None:
        for buffer in self.layout.deaths.get(moment, ()):
            if (moment, buffer) not in self._given_up:
                self._clear(self._slot(buffer))

    def _block(self, block: StepBlock, finish: Callable[[], None] = lambda: None) -> list[Lanes]:
        """Runs the steps, and then `finish`. Gives the results that are not external, with a reference to each box."""
        self._release(block)
        for is_row, steps in itertools.groupby(block.steps, self._only_launches):
            row = list(steps)
            if is_row and self._scripts is not None and len(row) >= _SHORTEST_SCRIPT[self._loops > 0]:
                self._script(self._scripts, row)  # type: ignore[arg-type]
            else:
                self._steps(row)
        finish()
        self._allocate((block,))
        results = self._share([place for place in block.results if place not in self.external], (block,))
        self._release((block,))
        return results

    def _only_launches(self, step: Step) -> bool:
        return type(step) is Launch and step not in self.layout.births and step not in self.layout.deaths

    def _steps(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self._allocate(step)
            if type(step) is Launch:
                self._launch(step)
            elif type(step) is InstructionStep:
                self._instruction(step)
            else:
                self._instruction(InstructionStep(step, step.inputs, step.results, []))
            self._release(step)

    def _launch_words(self, numbers: Sequence[Lanes], views: Sequence[View]) -> list[Lanes]:
        return [*map(self._to_word, numbers), *[self._address(view.buffer, view.offset) for view in views]]

    def _launch(self, launch: Launch) -> None:
        number = self.kernels.add(launch)
        entry = self._address(self.kernels.buffer, number)
        words = self._launch_words(
            [self._size(size) for size in launch.sizes if type(size) is Sym], launch.views
        )
        self._most_args = max(self._most_args, len(words))
        for at, word in enumerate(words):
            (self.call_args + at).store(word)
        units = self._size(launch.units)
        call = entry, self.call_args
        if self._is_small(launch):
            status = self.call("run_part", [*call, self.index(0), units], int64)
        elif self._timing:
            status = self.call("sharing_run", [self._timing, *call, units, self._size(launch.work)], int64)
        else:
            status = self.call("run_all", [*call, units, self._size(launch.work)], int64)
        if self.kernels.kernels[number].may_fault:
            self.fault(status.differs(0))

    def _is_small(self, launch: Launch) -> bool:
        """Whether it is sure to stay on one thread."""
        grain = thread_tuning.FINE_GRAIN if self._timing else thread_tuning.GRAIN
        return type(launch.work) is int and launch.work < 2 * grain

    def _script(self, scripts: Scripts, launches: Sequence[Launch]) -> None:
        def number(size: Size) -> Pair:
            if type(size) is not Sym:
                return scripts.number(min(size, 1 << 62))
            return scripts.local(freeze(size), lambda: self._to_word(self._size(size)))

        def address(view: View) -> Pair:
            buffer, offset = view.buffer, view.offset
            if type(offset) is Sym:
                return scripts.local((buffer, freeze(offset)), lambda: self._address(buffer, offset))
            distance = offset * buffer.dtype.itemsize
            if buffer in self.external:
                return scripts.external(self.external[buffer], distance)
            if buffer in self.layout.offsets:
                return scripts.local(
                    "workspace", lambda: self.workspace, self.layout.offsets[buffer] + distance
                )
            return scripts.local(buffer, lambda: self._address(buffer), distance)

        start = scripts.begin(self.index(0))
        for launch in launches:
            kernel = self.kernels.add(launch)
            sizes = launch.units, launch.work, *[size for size in launch.sizes if type(size) is Sym]
            values = [*map(number, sizes), *map(address, launch.views)]
            self._most_args = max(self._most_args, len(values))
            scripts.add(kernel, self._is_small(launch), self.kernels.kernels[kernel].may_fault, values)
        scripts.end()
        words = self.stack(int64, len(scripts.locals))
        for at, word in enumerate(scripts.locals):
            (words + at).store(word)
        tables = self._at(self._address(scripts.buffer, start)), self._at(self._address(self.kernels.buffer))
        operands = [*tables, self.addresses, words, self.call_args, self._timing or "ptr null"]
        self.fault(self.call("run_script", operands, int64).differs(0))

    def _instruction(self, step: InstructionStep) -> None:
        values = _INSTRUCTIONS[step.node.op](self, step, *step.operands)
        for place, value in zip(step.results, [values] if isinstance(values, Lanes) else values or []):
            self._assign(place, value)

    def _zero(self, place: BoxOrNumber) -> Lanes:
        return self.index(0) if type(place) is Buffer else self.constant(0, DTYPES[place.scalar_type.kind])

    def _cond(self, step: InstructionStep, test: Value) -> list[Lanes]:
        labels, after = [self.fresh("branch") for _ in step.blocks], self.fresh("after")
        self.branch(self.numbers[test], *labels)
        arms = []
        for label, block in zip(labels, step.blocks):
            self.start(label)
            arms.append([f"[{value.name}, %{self.block}]" for value in self._block(block)])
            self.jump(after)
        self.start(after)
        zeros = [self._zero(place) for place in step.results]
        return [self.value(f"phi {zero.type} {a}, {b}", zero.dtype) for zero, a, b in zip(zeros, *arms)]

    def _loop(self, step: InstructionStep, *operands: BoxOrNumber) -> list[Lanes]:
        (block,) = step.blocks
        head, body, after = self.fresh("head"), self.fresh("body"), self.fresh("after")
        initial, self.has_loops = self._share(operands, step, buffers_of(step)), True
        carried = [self.stack(value.dtype, 1) for value in initial]

        def go_round(values: list[Lanes]) -> None:
            for variable, value in zip(carried, values):
                variable.store(value)
            self.jump(head)

        go_round(initial)
        self.start(head)
        test, *current = [variable.load() for variable in carried]
        self.branch(test, body, after)
        self.start(body)
        for place, value in zip(block.params, current):
            self._assign(place, value)
        self._leave_if(self.call("poll", [self.deadline], bool_), "interrupted")
        self._loops += 1
        go_round(self._block(block))
        self._loops -= 1
        self.start(after)
        return current

    def _item(self, step: InstructionStep, view: View) -> Lanes:
        return (
            self._at(self._address(view.buffer, view.offset), view.dtype)
            .load()
            .to(self._zero(step.results[0]).dtype)
        )

    def _unbox(self, step: InstructionStep, *buffers: Buffer) -> None:
        for box, out in zip(buffers[::2], buffers[1::2]):
            with self.when(self._read(box).differs(0)):
                self._copy(self._address(out), self._address(box), self._bytes(out))

    def _take_over(self, step: InstructionStep, box: Buffer) -> Lanes:
        is_last_use = box in self.layout.deaths.get(step, ())
        alone = self._field(box, _REFERENCES).load().equals(1) if is_last_use else self.constant(False, bool_)
        with self.when(alone):
            self._retain(self._read(box))
        with self.when(~alone, [self._read(box)]) as copied:
            size = self._bytes(step.box)
            copied.values = [self._new_data(size)]
            self._copy(self._data(copied.values[0]), self._address(box), size)
        return copied.values[0]

    def _field(self, box: Lanes | Buffer, word: int) -> Pointer:
        return self._at(box if isinstance(box, Lanes) else self._read(box)) + word

    def _push(self, step: InstructionStep, rest: Buffer, item: BoxOrNumber) -> Lanes:
        link = self._new_box(self.index(0))
        earlier, latest = self._share([rest, item], step)
        self._field(link, _REST).store(earlier)
        self._field(link, OWNED_BOX if type(item) is Buffer else PLAIN_WORD).store(self._to_word(latest))
        return link

    def _pop(self, step: InstructionStep, items: Buffer) -> Lanes:
        rest = self._retain(self._field(items, _REST).load())
        with self.when(rest.differs(0)):  # a loop's way back is about to need these, which have grown cold
            for word in (OWNED_BOX, _REST):
                self._at(self._field(rest, word).load()).prefetch()
        return rest

    def _get(self, step: InstructionStep, items: Buffer, distance: Value) -> Lanes:
        with self.loop(0, self.numbers[distance], 1, [self._read(items)]) as walk:
            walk.values = [self._field(walk.values[0], _REST).load()]
        (place,) = step.results
        return self._from_word(
            self._field(walk.values[0], OWNED_BOX if type(place) is Buffer else PLAIN_WORD).load(),
            place,
            True,
        )

    def _stack(self, step: InstructionStep, items: Buffer) -> Lanes:
        count, size = self._size(step.node.result.tensor_type.shape[0]), self._bytes(step.box)
        self.fault(count < 1)
        out, each = self._new_data(size), size // count
        with self.loop(0, count, 1, [self._read(items)]) as walk:
            (link,) = walk.values
            target = self._data(out) + (count - 1 - walk.index) * each
            self._copy(target, self._data(self._field(link, OWNED_BOX).load()), each)
            walk.values = [self._field(link, _REST).load()]
        return out

    def _new_accumulator(self, step: InstructionStep, test: Value) -> Lanes:
        with self.when(self.numbers[test], [self.index(0)]) as made:
            made.values = [self._new_box(self.index(0))]
        return made.values[0]

    def _companion(self, step: InstructionStep, accumulator: Buffer) -> Lanes:
        """The accumulator owns it as a list owns its rest, and makes it when it is first asked for."""
        with self.when(self._read(accumulator).differs(0), [self.index(0)]) as found:
            link = self._field(accumulator, _REST)
            with self.when(link.load().equals(0)):
                link.store(self._new_box(self.index(0)))
            found.values = [self._retain(link.load())]
        return found.values[0]

    def _accumulator_has(self, step: InstructionStep, accumulator: Buffer, number: Value) -> Lanes:
        with self.when(self._read(accumulator).differs(0), [self.constant(False, bool_)]) as found:
            filled = self._field(accumulator, OWNED_BOX).load().differs(0)
            found.values = [filled & self._field(accumulator, PLAIN_WORD).load().equals(self.numbers[number])]
        return found.values[0]

    def _accumulator_take(self, step: InstructionStep, accumulator: Buffer) -> Lanes:
        total = self._field(accumulator, OWNED_BOX).load()
        if step.node.attrs["keep"]:
            return self._retain(total)
        self._field(accumulator, OWNED_BOX).store(self.index(0))
        return total

    def _accumulator_put(
        self, step: InstructionStep, accumulator: Buffer, number: Value, total: Buffer
    ) -> None:
        with self.when(self._read(accumulator).differs(0)):
            self._replace(self._field(accumulator, OWNED_BOX), *self._share([total], step))
            self._given_up.discard((step, total))  # only on this path
            self._field(accumulator, PLAIN_WORD).store(self.numbers[number])


_INSTRUCTIONS: dict[Primitive, Callable[..., Lanes | list[Lanes] | None]] = {
    ins.COND: Driver._cond,
    ins.LOOP: Driver._loop,
    ins.UNDEFINED: lambda d, step: d._zero(step.results[0]),
    ins.LITERAL: lambda d, step: d.literal(step.node.attrs["value"]),
    ins.SCALAR: lambda d, step, *args: d.compute(step.node.attrs["function"], [d.numbers[a] for a in args]),
    ins.ITEM: lambda d, step, view: d._item(step, view),  # which the GPU's driver overrides
    ins.CHECK: lambda d, step, test: d.fault(~d.numbers[test]),
    ins.UNIQUE: lambda d, step: d.call("unique", [], int64),
    ins.LIST_NEW: lambda d, step: d.index(0),
    ins.LIST_PUSH: Driver._push,
    ins.LIST_POP: Driver._pop,
    ins.LIST_GET: Driver._get,
    ins.LIST_STACK: Driver._stack,
    ins.ACCUMULATOR_NEW: Driver._new_accumulator,
    ins.ACCUMULATOR_ADDRESS: lambda d, step, accumulator: d._read(accumulator),
    ins.ACCUMULATOR_COMPANION: Driver._companion,
    ins.ACCUMULATOR_HAS: Driver._accumulator_has,
    ins.ACCUMULATOR_TAKE: Driver._accumulator_take,
    ins.ACCUMULATOR_PUT: Driver._accumulator_put,
    TAKE_OVER: Driver._take_over,
    UNBOX: Driver._unbox,
}
