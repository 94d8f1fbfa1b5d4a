"""Makes `import paddle` mean oarlock, and keeps global state from leaking between tests."""

import importlib
import sys
import threading
import zlib

import needs
import numpy as np
import pytest
from fused import graphs_at_once
from loopback import Site

import oarlock
import oarlock.compat
from oarlock import static
from oarlock.eager.core.mode import settings
from oarlock.jit.calling import sharing

oarlock.compat.install()
settings.stands_in_for_paddle = False  # the tests of Paddle's own files ask for them, by `for_paddle`


def pytest_addoption(parser):
    parser.addoption(
        "--emulate-gpu", action="store_true", help="run the tests marked gpu, slowly, on the double of CuPy"
    )
    parser.addoption(
        "--require-tools",
        action="store_true",
        help="fail if a test would skip for want of a compiler or of MPI",
    )


def pytest_configure(config):
    if config.getoption("--require-tools") and needs.lacking():
        raise pytest.UsageError(*needs.lacking())


def pytest_collection_modifyitems(config, items):
    from gpu.stages import missing

    marked = [item for item in items if item.get_closest_marker("gpu")]
    if marked and not config.getoption("--emulate-gpu") and missing():
        for item in marked:
            item.add_marker(pytest.mark.skip(reason=missing()))


@pytest.fixture
def gpu(request):
    """The real GPU, for a test that is marked `gpu`."""
    from gpu.stages import real_gpu

    with real_gpu(request.config):
        yield oarlock.CUDAPlace(0)


@pytest.fixture
def fused_composites():
    with graphs_at_once() as met:
        yield met


@pytest.fixture
def executor():
    """Static mode, with fresh default programs and a fresh scope."""
    with oarlock.pir_utils.IrGuard(), static.scope_guard(static.Scope()):
        with static.program_guard(static.Program(), static.Program()):
            yield static.Executor()


@pytest.fixture
def for_paddle(monkeypatch):
    """A saved model also gets the files that Paddle reads, as it does under `oarlock run`."""
    monkeypatch.setattr(settings, "stands_in_for_paddle", True)


@pytest.fixture(autouse=True)
def _fresh_switches():
    oarlock.seed(0)
    sharing.forget()
    yield
    oarlock.set_default_dtype("float32")
    oarlock.set_grad_enabled(True)


@pytest.fixture
def rng(request):
    """NumPy random numbers that differ from test to test but not from run to run."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def module_from(tmp_path, monkeypatch):
    """Writes source to a file and imports it, since capture reads a function's source."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = []

    def load(source):
        names.append(f"generated_{len(names)}")
        (tmp_path / f"{names[-1]}.py").write_text(source)
        importlib.invalidate_caches()
        return importlib.import_module(names[-1])

    yield load
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def site(monkeypatch):
    """A server on the loopback interface. `put(name, data)` gives a file's address."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Site() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
