"""Runs CUDA source on the CPU, through the host's C++ compiler.

Like a real stream, the queue does its work later than it is asked to: only when a value is needed. So all the
kernels that a test has met by then are compiled together.
"""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path

from needs import CXX

from oarlock.runtime.cuda.machine import THREADS, prelude

HERE = Path(__file__).parent
DEFINITIONS = {}  # of every kernel that has been loaded, by name
_entries = {}


def _library(source, *options, mode=ctypes.RTLD_LOCAL):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.so")
        flags = ["-std=c++17", "-shared", "-fPIC", "-pipe", "-ffp-contract=off", *options]
        command = [CXX, *flags, "-o", path, "-x", "c++", "-"]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr[:4000]
        return ctypes.CDLL(path, mode)


@functools.cache
def _emulate():
    function = _library((HERE / "emulation.cpp").read_text(), "-O1", mode=ctypes.RTLD_GLOBAL).emulate
    function.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_longlong, ctypes.c_int]
    return function


def register(source):
    """Takes note of the kernels in a module's source, and gives their names."""
    assert source.startswith(prelude())
    parts = re.split(r"^(?=struct k\w+_args )", source[len(prelude()) :], flags=re.MULTILINE)[1:]
    found = {part.split()[1].removesuffix("_args"): part for part in parts}
    DEFINITIONS.update(found)
    return set(found)


def _compile_new():
    names = [name for name in DEFINITIONS if name not in _entries]
    _emulate()
    parts = [(HERE / "emulation.h").read_text(), prelude()]
    for name in names:
        parts.append(DEFINITIONS[name])
        parts.append(f'extern "C" void {name}_entry(const void* a) {{ {name}(*(const {name}_args*)a); }}')
        parts.append(f'extern "C" {{ int {name}_size = sizeof({name}_args); }}')
    library = _library("\n".join(parts), "-O0", "-nodefaultlibs", "-Wl,--no-as-needed", "-lm")
    for name in names:
        size = ctypes.c_int.in_dll(library, f"{name}_size").value
        has_barriers = any(call in DEFINITIONS[name] for call in ("__syncthreads", "multiply_tile"))
        _entries[name] = library[f"{name}_entry"], size, has_barriers


def run(name, blocks, threads, argument):
    if name not in _entries:
        _compile_new()
    entry, size, has_barriers = _entries[name]
    assert threads == THREADS and size == len(argument), f"{name} takes {size} bytes, not {len(argument)}"
    assert _emulate()(entry, argument, blocks, has_barriers) == 0, (
        f"not all threads of {name} reach a barrier"
    )


class Queue:
    def __init__(self):
        self._tasks = []

    def add(self, task, *args):
        self._tasks.append((task, args))

    def finish(self):
        tasks, self._tasks = self._tasks, []
        for task, args in tasks:
            task(*args)
