"""Makes `import paddle` mean oarlock, and keeps global state from leaking between tests."""

import zlib

import numpy as np
import pytest

import oarlock
import oarlock.compat

oarlock.compat.install()


@pytest.fixture(autouse=True)
def _fresh_switches():
    oarlock.seed(0)
    yield
    oarlock.set_default_dtype("float32")
    oarlock.set_grad_enabled(True)


@pytest.fixture
def rng(request):
    """NumPy random numbers that differ from test to test but not from run to run."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
