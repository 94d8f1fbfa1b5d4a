import sys

import pytest
from gpu.stages import emulated_gpu, real_gpu

# The emulation and its packages are for Linux.
collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]


@pytest.fixture
def card():
    """The double of a GPU, for a test that looks at what it is asked to do."""
    with emulated_gpu() as card:
        yield card


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def either(request):
    """Runs a test on the double, and on a real GPU. Gives whether the results have the CPU's bits throughout."""
    with emulated_gpu() if request.param == "emulated" else real_gpu(request.config) as card:
        yield card is not None
