"""A graph compiled for the GPU: a driver in machine code, which replays the runs of launches between its own steps."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..cpu import compiler
from ..cpu.calling import CallSignature, CallWriter, Handle, raise_for
from ..cpu.driver import PLAIN_WORD
from ..cpu.support import header, support
from ..cpu.thread_tuning import GRAIN
from ..devices import Array
from ..ir.graph import Region
from ..schedule.arena import lay_out
from . import machine
from .driver import CudaDriver, symbols
from .machine import Gpu, Mailbox
from .scheduler import CudaScheduler
from .segments import Segmenter


class CudaExecutable:
    """`run(args)` takes and gives CuPy arrays, numbers and `Handle`s. It raises `Fault` where eager mode would."""

    def __init__(self, graph: Region) -> None:
        self.graph, gpu = graph, machine.current()
        gpu.enter()
        signature, scheduler = CallSignature.of(graph), CudaScheduler()
        block, segmenter = signature.schedule(graph, scheduler), Segmenter(gpu, scheduler)
        segmenter.rewrite(block)
        self.launches = segmenter.launches

        layout = lay_out(block, scheduler.boxed)
        writer = CallWriter(signature, functools.partial(_unboxed, gpu))
        constants = {b: gpu.upload(array) for b, array in scheduler.external.items() if array is not None}
        passed = [place for place in (*block.params, *block.results) if place in scheduler.external]
        mailed = [view.buffer for view in (segmenter.fault, *segmenter.items.values())]
        external, fault = [*passed, *constants, *mailed], segmenter.fault.buffer
        driver = CudaDriver(gpu, layout, external, writer.word_count, fault, segmenter.most_header_words)
        with scheduler.builder.activated():
            source = driver.write(block, times_itself=False)
        library = compiler.load(source, ["driver"], symbols(), driver.optimisation_level)

        # Only a loop gives up the GIL. Any other driver is in Python for nearly all of its time.
        entry = header(library["driver"], 1, GRAIN if driver.has_loops else 0, [], [0, 0])
        writer.scope |= {
            "header": entry,
            "table": driver.function_table(),
            "owners": (library, driver.functions, constants),
        }
        fixed = [str(gpu.address(array)) for array in constants.values()]
        if driver.waits:
            fixed += ["mailbox.address", *["mailbox.address + 8"] * len(segmenter.items)]
        self.run = _caller(gpu, writer, layout.size, fixed, driver.waits)


def _unboxed(gpu: Gpu, box: Handle, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    array = gpu.empty(shape, dtype)
    if box.address and array.size:
        gpu.copy(
            gpu.address(array), ctypes.c_int64.from_address(box.address + 8 * PLAIN_WORD).value, array.nbytes
        )
    return array


def _give_up(gpu: Gpu, status: int, mailbox: Mailbox | None) -> None:
    if mailbox is not None:
        gpu.stream().synchronize()
        gpu.idle_mailboxes.append(mailbox)
    raise_for(status)


def _caller(
    gpu: Gpu, writer: CallWriter, workspace_bytes: int, fixed: list[str], has_mailbox: bool
) -> Callable[[Sequence[object]], list[Any]]:
    """The results are made arrays last, while the GPU is at work."""
    lines = writer.lines
    writer.scope |= {"gpu": gpu, "launch": support().launch, "give_up": _give_up}
    writer.scope |= {"allocate": gpu.allocate, "address": gpu.address, "ndarray": gpu.ndarray}
    lines.append("gpu.enter()")
    lines += [f"if not {name}.flags.c_contiguous: {name} = {name}.copy()" for name in writer.tensors]
    for name, value in writer.direct:
        size = "*".join(
            [str(value.tensor_type.dtype.itemsize), *map(writer.size_text, value.tensor_type.shape)]
        )
        lines.append(f"{name} = allocate({size})")
    if workspace_bytes:
        lines.append(f"workspace = allocate({workspace_bytes})")
    lines.append("mailbox = gpu.take_mailbox()" if has_mailbox else "mailbox = None")
    given = [f"address({name})" for name in writer.tensors]
    made = [f"{name}.ptr" for name, _ in writer.direct]
    writer.pack_words(["workspace.ptr" if workspace_bytes else "0", *given, *made, *fixed])
    lines.append("if status := launch(header, words, table): give_up(gpu, status, mailbox)")
    if has_mailbox:
        lines.append("gpu.idle_mailboxes.append(mailbox)")
    lines += [f"{name} = ndarray({writer.type_text(name, value)}, {name})" for name, value in writer.direct]
    return writer.finish()
