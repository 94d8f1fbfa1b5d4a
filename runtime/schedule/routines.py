"""A small graph that a large one calls many times. It is scheduled once, and each call repeats those launches."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.graph import Node, Region
from ..ir.symbolic import Sym, substitute
from ..ir.types import TensorType
from ..plan.plan import Launch
from ..plan.views import View
from .blocks import StepBlock
from .scheduler import Scheduler


class Routine:
    """`graph` is what a call means. Its params are tensors and numbers, and its results tensors, all of fixed shape."""

    def __init__(self, name: str, graph: Region, block: StepBlock, launches: Sequence[Launch]) -> None:
        self.__name__, self.graph, self._block, self._launches = name, graph, block, launches

    @staticmethod
    def of(name: str, graph: Region, simplified: Region, scheduler: Scheduler) -> Routine | None:
        """None if the graph takes more than kernels, such as a table or arithmetic on numbers."""
        block = scheduler.run(simplified, [True] * len(simplified.results))
        launches = [step for step in block.steps if type(step) is Launch]
        has_tables = any(array is not None for array in scheduler.external.values())
        has_boxes = not scheduler.boxed.isdisjoint(
            view.buffer for launch in launches for view in launch.views
        )
        if len(launches) < len(block.steps) or has_tables or has_boxes:
            return None
        return Routine(name, graph, block, launches)

    def schedule(self, call: Node, scheduler: Scheduler) -> None:
        """Adds the launches of one call."""
        homes: dict[object, View] = {}
        numbers = {}
        for place, value in zip(self._block.params, call.inputs):
            if type(value.type) is TensorType:
                view = scheduler.view(value)
                scheduler.origin = [call]
                homes[place] = scheduler.dense(view)
            else:
                numbers[place] = Sym.of(value)
        for place, value in zip(self._block.results, call.results):
            kind = value.tensor_type
            homes[place] = scheduler.views[value] = scheduler.empty(kind.shape, kind.dtype)

        def moved(view: View) -> View:
            if view.buffer not in homes:
                homes[view.buffer] = scheduler.empty((view.buffer.size,), view.dtype)
            home = homes[view.buffer]
            return View(home.buffer, view.shape, view.strides, home.offset + view.offset)

        for launch in self._launches:
            sizes = [substitute(size, numbers) if type(size) is Sym else size for size in launch.sizes]  # type: ignore[arg-type]
            views = [*map(moved, launch.views)]
            scheduler.launch(
                launch.generator, launch.options, views, sizes, launch.units, launch.work, launch.outputs
            )
