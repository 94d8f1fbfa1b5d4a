"""Where the operations of a program run, and how they are labelled."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from oarlock.eager.core.mode import static_tracer
from oarlock.eager.functions.creation.arguments import as_place
from oarlock.runtime.devices import CPUPlace


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """The CPU, once or `device_count` times."""
    return [CPUPlace() for _ in range(1 if device_count is None else device_count)]


@contextlib.contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Checks that `device` exists. Its hint changes no result: a program runs wholly where its executor is."""
    as_place(device)
    yield


@contextlib.contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Gives the operations of a `with` block the attribute "op_namescope"."""
    tracer = static_tracer()
    operations = tracer.builder.log.listings[-1].operations if tracer else []
    count = len(operations)
    yield
    for operation in operations[count:] if prefix else ():
        operation.attributes = {**operation.attributes}
        operation.attributes["op_namescope"] = f"/{prefix}{operation.attributes.get('op_namescope', '/')}"
