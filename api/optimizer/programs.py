"""An optimiser's step, appended to a static program. It is the eager step, with the rate read at each run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import no_autocast, no_grad
from oarlock.jit.static.tracer import building

from ..static.backward import builder_of
from ..static.defaults import default_startup_program

if TYPE_CHECKING:
    from .optimizer import Optimizer


def append_updates(optimizer: Optimizer, startup: Any, pairs: Sequence[tuple[Tensor, Tensor]]) -> list[Any]:
    grads = {parameter: grad for parameter, grad in pairs if grad is not None}
    if not grads:
        return []
    builder, operations = builder_of("apply_gradients", list(grads.values())), []
    known = {slot.parameter for slot in optimizer._slots()}
    if others := [parameter for parameter in grads if parameter not in known]:
        optimizer._param_groups.extend(others)
    startup = startup or default_startup_program()
    with building(builder, startup._builder) as tracer, builder.training_step(), no_grad(), no_autocast():
        rate = tracer.varying(optimizer.get_lr)
        for group, slots in optimizer._current_groups():
            slots = [slot for slot in slots if slot.parameter in grads]
            for slot, grad in zip(slots, optimizer._clipped(group, slots, grads)):
                if grad is None:
                    continue
                with builder.log.grouped(f"{type(optimizer).__name__.lower()}_") as operation:
                    optimizer._update(slot, grad, rate)
                operation.arguments = [builder.key_of(slot.parameter), builder.value_of(grad)]
                operation.outputs = [builder.value_of(x) for x in (slot.parameter, *slot.state)]
                operations.append(operation)
    return operations
