"""What some tests need beyond Python's packages. They skip without it, unless `--require-tools` is given."""

import os
import shutil
import sys

import pytest

from oarlock.distributed.launch import find_mpiexec

CXX = os.environ.get("CXX", "c++")


def _mark(is_there, reason):
    return pytest.mark.skipif(not is_there, reason=reason)


emulator = _mark(
    sys.platform == "linux" and shutil.which(CXX),
    f"the emulated GPU needs Linux and a C++ compiler (`{CXX}`, or set CXX)",
)
mpiexec = _mark(find_mpiexec()[0], "jobs of several ranks need an mpiexec (pip install '.[mpi]')")


def lacking(*marks):
    """The reasons for which these marks skip a test; by default, any of this module's."""
    return [mark.kwargs["reason"] for mark in marks or (emulator, mpiexec) if mark.args[0]]
