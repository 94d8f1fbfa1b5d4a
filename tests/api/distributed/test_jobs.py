"""Each scenario passes in jobs of real MPI processes."""

import os
import runpy
from pathlib import Path

import needs
import pytest
from jobs import run_job
from scenarios import SCENARIOS

from oarlock.utils import unique_name

pytestmark = needs.mpiexec


# One test for each job, or parallel test workers would each run it.
@pytest.mark.parametrize("ranks", [2, 3])
def test_scenarios(ranks):
    names = [name for name, (_, sizes) in SCENARIOS.items() if ranks in sizes]
    job = run_job(ranks, "scenarios.py", *names)
    assert job.returncode == 0, job.stdout
    assert [line.split()[1] for line in job.stdout.splitlines() if line.startswith("passed")] == names


RAISED = ["KeyError: 'no such data set'", "Rank 1 of 2 ends the job: it raised KeyError"]
LEFT = ["Rank 0 has come to all_reduce (sum) of float32[2], but rank 1 to the end of its program"]


@pytest.mark.parametrize(
    "how, when, launcher, messages",
    [
        ("raise", "busy", None, RAISED),
        ("raise", "unconnected", None, RAISED),
        ("raise", "rehooked", None, RAISED),
        ("0", "waiting", None, LEFT),
        ("0", "unconnected", None, ["Timeout", "wait_for_all_ranks_to_connect"]),
        ("0", "unconnected", [], LEFT),
        ("3", "busy", ["--ips=localhost"], ["Rank 1 of 2 ends the job: it exited with 3"]),
    ],
)
def test_a_fault_in_one_rank_ends_the_job(how, when, launcher, messages):
    job = run_job(2, "faults.py", how, when, launcher=launcher)
    assert job.returncode != 0 and all(message in job.stdout for message in messages), job.stdout
    assert how != "3" or job.returncode == 3


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="this system binds no process to cores")
@pytest.mark.parametrize("ranks", [1, 3])
def test_the_launcher_binds_no_rank_to_a_core(ranks, tmp_path):
    script = tmp_path / "cores.py"
    script.write_text(f"import os\nassert os.sched_getaffinity(0) == {os.sched_getaffinity(0)}")
    job = run_job(ranks, script, launcher=[])
    assert job.returncode == 0, job.stdout


@needs.emulator
def test_each_rank_takes_a_gpu_of_its_own():
    job = run_job(3, "devices.py", launcher=["--gpus=0,1"])
    assert job.returncode == 0, job.stdout


def test_a_killed_job_resumes_from_its_checkpoint(tmp_path):
    def steps_and_digest(job):
        assert job.returncode == 0, job.stdout
        return next(line.split()[1:] for line in job.stdout.splitlines() if line.startswith("steps"))

    steps, digest = steps_and_digest(run_job(2, "resuming.py", tmp_path / "unbroken"))
    killed = run_job(2, "resuming.py", tmp_path / "broken", 5)  # in the middle of the third epoch
    assert killed.returncode != 0 and "steps" not in killed.stdout
    assert steps == "8" and steps_and_digest(run_job(2, "resuming.py", tmp_path / "broken")) == ["4", digest]


def test_the_sample_learns_on_two_ranks_from_where_one_left_off(tmp_path, monkeypatch):
    samples, options = Path(__file__).parents[3] / "samples", ["--checkpoint", str(tmp_path / "digits")]
    monkeypatch.syspath_prepend(samples)
    with unique_name.guard():  # an optimiser's checkpoint goes by the names that a fresh process gives
        assert runpy.run_path(str(samples / "digits_parallel.py"))["main"]([*options, "--epochs=2"]) == 0
    job = run_job(2, samples / "digits_parallel.py", *options, "--epochs=3", launcher=[])
    assert job.returncode == 0 and "on all 2 ranks: yes" in job.stdout, job.stdout
    assert "epoch 3" in job.stdout and "epoch 2" not in job.stdout
