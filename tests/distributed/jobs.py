"""Runs real MPI jobs on this machine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PATIENCE = 300  # seconds; only a job that hangs comes near it


def run_job(ranks, script, *args, options=(), **variables):
    """The finished process, with both of its streams in `stdout`."""
    launcher = [sys.executable, "-m", "oarlock.distributed.launch", f"--nproc_per_node={ranks}", *options]
    path = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    with subprocess.Popen(
        [*launcher, str(HERE / script), *map(str, args)],
        env=os.environ | {"PYTHONPATH": path, **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output, _ = job.communicate(timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            job.terminate()  # mpiexec takes its ranks with it
            pytest.fail(f"the job hangs:\n{job.communicate()[0]}")
    return subprocess.CompletedProcess(job.args, job.returncode, output)
