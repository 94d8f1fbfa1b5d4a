"""Workers round, and flush to zero, as the calling thread does."""

import os
import platform
import subprocess
import sys

import pytest

FLUSH_TO_ZERO = """
import ctypes

import numpy as np

import oarlock as paddle


def shrink(x):
    return x * 1e-10


x, captured = paddle.full([1 << 22], 1e-30), paddle.jit.to_static(shrink, full_graph=True)
shrink(x), captured(x)  # the worker threads start here

libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
libm.fegetenv(environment)
environment[7] |= 0x8040  # MXCSR: flush to zero, and take denormals as zero
libm.fesetenv(environment)

for function in [shrink, captured] * 16:
    print(np.count_nonzero(function(x).numpy().view("int32")) / (1 << 22))
"""


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="sets MXCSR by glibc")
def test_all_threads_agree_after_another_library_turns_on_flush_to_zero(tmp_path):
    (tmp_path / "flush.py").write_text(FLUSH_TO_ZERO)
    environment = {**os.environ, "OARLOCK_NUM_THREADS": "2"}
    command = [sys.executable, str(tmp_path / "flush.py")]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    shares_not_flushed = set(map(float, done.stdout.split()))
    assert shares_not_flushed in ({0}, {1})


ROUNDING = """
import ctypes
import ctypes.util
import platform

import numpy as np

import oarlock as paddle

x, third = paddle.ones([1 << 22]), paddle.jit.to_static(lambda x: x / (x + 2), full_graph=True)
libm = ctypes.CDLL(ctypes.util.find_library("m"))
for mode in (0, 0xC00 if platform.machine() == "x86_64" else 0xC00000, 0):  # to nearest, and towards zero
    libm.fesetround(mode)
    print(*np.unique([third(x).numpy().view("int32")[::1024] for _ in range(16)]))
"""


def test_all_threads_follow_a_change_of_the_rounding_mode(tmp_path):
    (tmp_path / "rounding.py").write_text(ROUNDING)
    command, environment = (
        [sys.executable, tmp_path / "rounding.py"],
        {**os.environ, "OARLOCK_NUM_THREADS": "2"},
    )
    printed = subprocess.check_output(command, env=environment, text=True, timeout=120)
    assert printed.splitlines() == [str(bits) for bits in (0x3EAAAAAB, 0x3EAAAAAA, 0x3EAAAAAB)]
