"""Each scenario passes in jobs of real MPI processes."""

import pytest
from jobs import run_job
from scenarios import SCENARIOS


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
        ("kill", "waiting", None, []),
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
