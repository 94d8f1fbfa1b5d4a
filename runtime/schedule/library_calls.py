"""Launches that call a library through Python, so that an op without generated code does not end its stretch.

The call is the one that eager mode makes, on arrays that view the graph's buffers. A result whose size depends on
the data takes two launches: the first finds the sizes, and the second fills the memory that the driver has made.
"""

from __future__ import annotations

import ctypes
import struct
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..devices import Array
from ..dtypes import int64
from ..ir import instructions as ins
from ..ir.graph import Node, Value
from ..ir.symbolic import Sym, atoms_in, substitute
from ..ops.op import Op, op_of
from ..plan.plan import Generator
from ..plan.views import View
from ..signals import is_from_handler
from .blocks import InstructionStep
from .scheduler import Scheduler

# All of the host's memory as one buffer, in which any address is reached in a fraction of a microsecond.
FIRST_ADDRESS = 1
MEMORY = memoryview((ctypes.c_char * (sys.maxsize - 1)).from_address(FIRST_ADDRESS))

ArrayLayout = tuple[tuple[int, ...], tuple[int, ...]]  # the shape, and the strides in bytes
Kernel = Callable[..., Sequence[Array]]  # `(*operands, **attrs)`, giving each result
# Takes the views' arrays, their addresses and the attributes.
_Action = Callable[[list[Array], Sequence[int], Mapping[str, object]], None]
# Results between their two launches, by the address of their sizes, which no other running call has.
_waiting: dict[int, Sequence[Array]] = {}


class Library(ABC):
    """A device's arrays, and its way to run an op on them. `generator` marks a launch whose option is a `Callback`."""

    generator: Generator

    @abstractmethod
    def runner(self, op: Op) -> Callable[..., Array]:
        """What eager mode calls, with the operands and the attributes."""

    @abstractmethod
    def arrays(
        self, layouts: Sequence[ArrayLayout], dtypes: Sequence[np.dtype], addresses: Sequence[int]
    ) -> list[Array]:
        """Over memory that they do not own."""

    @abstractmethod
    def assign(self, target: Array, source: Array) -> None:
        """`source` is on this device, or on the host."""


class Callback:
    """What a launch calls, with the address of its words: its `numbers`, then its views'. False means a fault."""

    def __init__(
        self,
        library: Library,
        action: _Action,
        views: Sequence[View],
        attrs: Mapping[str, object],
        finds_sizes: bool,
    ) -> None:
        # Such a call leaves its results for the next one, so no fault may come between the two.
        self.finds_sizes = finds_sizes
        self._arrays, self._action, self._attrs = library.arrays, action, attrs
        self._dtypes = [view.dtype.numpy for view in views]
        self._layouts = tuple(
            (view.shape, tuple(stride * view.dtype.itemsize for stride in view.strides)) for view in views
        )
        self.numbers: list[Value] = list(dict.fromkeys(atoms_in((self._layouts, *attrs.values()))))
        self._kinds = kinds = [value.scalar_type.kind for value in self.numbers]
        self._words = struct.Struct(
            "".join("d" if kind is float else "q" for kind in kinds) + "q" * len(views)
        )

    def __call__(self, address: int) -> bool:
        words = self._words.unpack_from(MEMORY, address - FIRST_ADDRESS)
        layouts, attrs, addresses = self._layouts, self._attrs, words[len(self.numbers) :]
        try:
            if self.numbers:
                known = {value: kind(word) for value, kind, word in zip(self.numbers, self._kinds, words)}
                layouts = substitute(layouts, known)
                attrs = {name: substitute(item, known) for name, item in attrs.items()}
            with np.errstate(all="ignore"):
                self._action(self._arrays(layouts, self._dtypes, addresses), addresses, attrs)  # type: ignore[arg-type]
        except Exception as error:
            if is_from_handler(error):
                raise
            return False  # eager mode runs the op again, and raises with the user's line
        return True


def _kernel_of(library: Library, op: Op) -> Kernel:
    run = library.runner(op)
    return (lambda *arrays, **attrs: (run(*arrays, **attrs),)) if op.result_count == 1 else run  # type: ignore[return-value]


def _fill(library: Library, outs: Sequence[Array], results: Sequence[Array]) -> None:
    for out, result in zip(outs, results, strict=True):
        if out.shape != getattr(result, "shape", ()):
            raise ValueError("a kernel's result does not have the shape that its rule gives")
        library.assign(out, result)


class CallingScheduler(Scheduler):
    """Leaves the ops for which it does not say `has_code` to its `library`."""

    library: Library

    def _call(
        self, action: _Action, views: Sequence[View], attrs: Mapping[str, object], finds_sizes: bool = False
    ) -> None:
        callback = Callback(self.library, action, views, attrs, finds_sizes)
        numbers = [Sym.of(value) for value in callback.numbers]
        self.launch(self.library.generator, (callback,), views, numbers, units=1, work=0)

    def run_without_code(self, node: Node) -> None:
        library, operands, count = self.library, [self.view(value) for value in node.inputs], len(node.inputs)
        self.origin, kernel = [node], _kernel_of(library, op_of(node))

        def compute(arrays: list[Array], _: Sequence[int], attrs: Mapping[str, object]) -> None:
            _fill(library, arrays[count:], kernel(*arrays[:count], **attrs))

        def collect(arrays: list[Array], addresses: Sequence[int], _: Mapping[str, object]) -> None:
            _fill(library, arrays[1:], _waiting.pop(addresses[0]))

        sizes = self._find_sizes(node, kernel, operands) if len(node.results) > len(node.tensors) else None
        outs = [self.empty(value.tensor_type.shape, value.tensor_type.dtype) for value in node.tensors]
        if sizes is None:
            self._call(compute, [*operands, *outs], node.attrs)
        else:
            self._call(collect, [sizes, *outs], {})
        self.views.update(zip(node.tensors, outs))

    def _find_sizes(self, node: Node, kernel: Kernel, operands: Sequence[View]) -> View:
        """Runs an op whose results have sizes that depend on the data, and defines those."""
        library, found = self.library, node.results[len(node.tensors) :]
        places = {
            size.atom: (at, axis)
            for at, value in enumerate(node.tensors)
            for axis, size in enumerate(value.tensor_type.shape)
            if type(size) is Sym
        }
        axes, sizes = [places[size] for size in found], self.empty((len(found),), int64)

        def measure(arrays: list[Array], addresses: Sequence[int], attrs: Mapping[str, object]) -> None:
            results = [x if x.base is None else x.copy() for x in kernel(*arrays[:-1], **attrs)]
            library.assign(arrays[-1], np.array([results[at].shape[axis] for at, axis in axes], np.int64))
            _waiting[addresses[-1]] = results

        self._call(measure, [*operands, sizes], node.attrs, finds_sizes=True)
        for at, size in enumerate(found):
            self.steps.append(
                InstructionStep(Node(ins.ITEM, [], {}, []), [sizes.windowed((at,))], [size], [])
            )
        return sizes
