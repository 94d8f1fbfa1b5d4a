"""Runs real MPI jobs on this machine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from oarlock.distributed.launch import find_mpiexec

HERE = Path(__file__).parent
PATIENCE = 300  # seconds; only a job that hangs comes near it


def run_job(ranks, script, *args, launcher=None):
    """The finished process, with both streams in `stdout`. With options for the `launcher` it goes through that."""
    mpiexec, variables = find_mpiexec()
    command = [mpiexec, "-n", str(ranks), sys.executable]
    variables["PRTE_MCA_rmaps_default_mapping_policy"] = ":oversubscribe"  # Open MPI: more ranks than cores
    if launcher is not None:
        command = [sys.executable, "-m", "oarlock.distributed.launch", f"--nproc_per_node={ranks}", *launcher]
        variables = {}
    path = os.pathsep.join(filter(None, [str(HERE.parents[1]), os.environ.get("PYTHONPATH")]))
    with subprocess.Popen(
        [*command, str(HERE / script), *map(str, args)],
        env=os.environ | variables | {"PYTHONPATH": path},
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
