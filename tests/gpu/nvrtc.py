"""Compiles kernels with NVIDIA's own compiler, which needs no driver."""

from oarlock.runtime.cuda.machine import OPTIONS, prelude

from . import emulation
from .installed import real

_compiled = set()


def to_ptx(definitions, *options):
    program = real("cupy.cuda.compiler._NVRTCProgram")("\n".join([prelude(), *definitions]), "kernels.cu")
    return program.compile((*OPTIONS, "-arch=compute_75", *options))[0].decode()


def compile_new():
    """Every kernel that the double has been given. Optimising them all would take four times as long."""
    names = [name for name in emulation.DEFINITIONS if name not in _compiled]
    _compiled.update(names)
    if names:
        assert to_ptx(map(emulation.DEFINITIONS.get, names), "-Ofc=max").count(".entry k") == len(names)
