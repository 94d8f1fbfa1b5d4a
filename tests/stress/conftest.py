import contextlib
import os
import signal
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def start(tmp_path):
    """Starts a script in a process of its own, which a crash or a hang cannot take the tests with."""
    children = []

    def start(source, **variables):
        script = tmp_path / f"script{len(children)}.py"
        script.write_text(
            "import os, signal, sys, threading, time\nimport oarlock\n" + textwrap.dedent(source)
        )
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "process_group": 0}
        children.append(subprocess.Popen([sys.executable, script], env=os.environ | variables, **pipes))
        return children[-1]

    yield start
    for child in children:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.communicate()


@pytest.fixture
def run(start):
    """What a script prints. It must end well, and say nothing on the error stream."""

    def run(source, **variables):
        child = start(source, **variables)
        out, errors = child.communicate(timeout=90)
        assert (child.returncode, errors) == (0, "")
        return out.strip()

    return run
