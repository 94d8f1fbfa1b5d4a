"""The GPUs that a test can have. Afterwards, oarlock is again as if it had never seen one."""

import contextlib
import functools

import needs
import pytest

from oarlock.eager.core import dispatch
from oarlock.eager.core.mode import settings
from oarlock.runtime import gpu_libraries
from oarlock.runtime.cuda import machine


@contextlib.contextmanager
def _forgotten():
    try:
        yield
    finally:
        settings.device = None
        dispatch.forget_scalars()


@contextlib.contextmanager
def emulated_gpu():
    """Gives the double's card. At the end, NVRTC compiles every kernel that the test has generated."""
    for reason in needs.lacking(needs.emulator):
        pytest.skip(reason)
    from . import double, nvrtc

    card, import_module = double.install()
    with _forgotten(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu_libraries, "import_module", import_module)
        patch.setattr(machine, "_started", None)
        yield card
        card.queue.finish()
    nvrtc.compile_new()


@functools.cache
def missing():
    """Why there is no real GPU, or None."""
    try:
        gpu_libraries.require(0)
    except gpu_libraries.Unavailable as error:
        return str(error)


def real_gpu(config):
    """For a test marked `gpu`, which is skipped where there is none."""
    return emulated_gpu() if config.getoption("--emulate-gpu") else _forgotten()
