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
