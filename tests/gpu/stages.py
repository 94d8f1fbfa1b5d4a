"""The GPUs that a test can have. Afterwards, oarlock is again as if it had never seen one."""

import contextlib
import functools

import pytest

from oarlock.eager.core import dispatch
from oarlock.eager.core.mode import settings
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
    """Gives the double's card."""
    from . import double

    card, import_module = double.install()
    with _forgotten(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "import_module", import_module)
        patch.setattr(machine, "_started", None)
        yield card
        card.queue.finish()


@functools.cache
def _missing():
    try:
        machine.require(0)
    except machine.Unavailable as error:
        return str(error)


def real_gpu(config):
    """Gives None, as there is no card to look into."""
    if config.getoption("--emulate-gpu"):
        return emulated_gpu()
    if _missing():
        pytest.skip(_missing())
    return _forgotten()
