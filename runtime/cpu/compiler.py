"""LLVM IR in, callable addresses out. llvmlite is imported only when the first kernel is needed."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import hashlib
import itertools
import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .. import disk_cache, signals
from .target import Target, this_machine

# One guards LLVM. The other is held, and taken first, while a graph is built; eager code never waits for it.
llvm_lock, _building = threading.RLock(), threading.RLock()
# Both are held across `fork`, so that a child never inherits work that is half done.
for _held in (llvm_lock, _building):
    os.register_at_fork(before=_held.acquire, after_in_parent=_held.release, after_in_child=_held.release)

_MANY_OBJECTS, _MOST_MOVED = 100_000, 4_000_000
_moved = 0


@contextlib.contextmanager
def compile_lock() -> Iterator[None]:
    """Lets one thread build a graph. Its objects all live on, so the garbage collector rests meanwhile."""
    with _building:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                _spare_collections()
                gc.enable()


def _spare_collections() -> None:
    """Moves a large graph's objects to the oldest generation. On their way there, they would be gone through twice.

    The collector takes no note of that, so this counts them, and has their garbage collected when they are many.
    """
    global _moved
    if (young := gc.get_count()[0]) < _MANY_OBJECTS or gc.get_freeze_count():
        return
    _moved += young
    if _moved > _MOST_MOVED:
        _moved = 0
        gc.collect()
    else:
        gc.freeze()
        gc.unfreeze()


_library_numbers = itertools.count()  # LLJIT must never see a library name twice
_LIBRARIES_PER_LINKER = 128
_dropped: list[list[Any]] = []


@functools.cache
def _machine(target: Target, level: int) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, target.features, level, "pic", "small")


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps some memory for each library that it has ever had, so each serves only a few."""
    import llvmlite.binding as llvm

    _machine(this_machine(), 0)
    return llvm.create_lljit_compiler(use_jit_link=True)


def immortal(item: object) -> None:
    """Keeps `item` past interpreter shutdown, when worker threads may still be inside its code."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))


def object_code(source: str, level: int, target: Target) -> bytes:
    import llvmlite.binding as llvm

    with llvm_lock, llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        machine = _machine(target, level)
        with machine.target_data as layout:
            module.triple, module.data_layout = target.triple, str(layout)
        module.verify()
        if "alwaysinline" in source:  # only code that is written by hand has helpers
            passes = llvm.create_new_module_pass_manager()
            passes.add_always_inliner_pass()
            passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        return machine.emit_object(module)


class Library:
    """Maps each export to its address. The machine code is unloaded when this object goes."""

    def __init__(self, code: Any) -> None:
        with llvm_lock:
            number = next(_library_numbers)
            linker = _linker(number // _LIBRARIES_PER_LINKER)
            self._tracker: Any = weakref.proxy(tracker := code.link(linker, f"oarlock{number}"))
        weakref.finalize(self, _unload, [linker, tracker]).atexit = False

    def __getitem__(self, name: str) -> int:
        return self._tracker[name]


def _unload(owners: list[Any]) -> None:
    """The garbage collector may call this on any thread, at any time. If LLVM is busy, the next call does the work."""
    _dropped.append(owners)
    if llvm_lock.acquire(blocking=False):
        try:
            while _dropped:
                owners = _dropped.pop()
                owners.pop().close()  # the code first, while its linker is still there
                owners.clear()
        finally:
            llvm_lock.release()


def load(source: str, exports: Iterable[str], imports: Mapping[str, int], level: int = 2) -> Library:
    """Compiles and links `source`."""
    import llvmlite.binding as llvm

    key = hashlib.sha256(f"{llvm.llvm_version_info}{this_machine()}{level}{source}".encode()).hexdigest()
    with signals.passing_through():  # the cache ignores each `OSError`, and `TimeoutError` is one
        code = disk_cache.load(key)
        if code is None:
            code = object_code(source, level, this_machine())
            disk_cache.store(key, code)
    library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in exports:
        library.export_symbol(name)
    for name, address in imports.items():
        library.import_symbol(name, address)
    return Library(library)
