"""The samples run, as a user would run them, and learn."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[1] / "samples"
# Each sample fails by itself when it misses the bound.
BRIEF_RUNS = {
    "digits_conv": "--epochs 2 --min-accuracy 0.9",
    "digits_static": "--epochs 2 --min-accuracy 0.85",
    "maml": "--steps 300 --max-error 2.5",
    "pinn": "--steps 300 --max-error 0.1",
}

# Runs the sample, and prints a digest of the weights after each of its two trainings.
_DIGITS = """
import hashlib
import sys

import digits

def train(*args, inner=digits.train, **kwargs):
    model = inner(*args, **kwargs)
    print("digest", hashlib.sha256(b"".join(p.numpy().tobytes() for p in model.parameters())).hexdigest())
    return model

digits.train = train
sys.exit(digits.main(["--epochs", "6", "--min-accuracy", "0.95"]))
"""


def test_every_sample_is_tested():
    pretrained = {"generate_text", "classify_photo"}  # in test_pretrained_samples.py
    parallel = {"digits_parallel"}  # in distributed/test_jobs.py
    assert {path.stem for path in SAMPLES.glob("*.py")} == {
        "digits",
        "fit_odes",
        *BRIEF_RUNS,
        *pretrained,
        *parallel,
    }


@pytest.mark.parametrize("name", BRIEF_RUNS)
def test_sample_learns(name):
    assert runpy.run_path(str(SAMPLES / f"{name}.py"))["main"](BRIEF_RUNS[name].split()) == 0


def test_the_oscillators_are_fitted_and_plotted(tmp_path):
    picture = tmp_path / "fit.png"
    assert runpy.run_path(str(SAMPLES / "fit_odes.py"))["main"](["--plot", str(picture)]) == 0
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_digits_end_with_the_same_weights_in_both_modes_and_on_any_number_of_threads():
    digests = []
    for threads in "123":
        environment = {**os.environ, "OARLOCK_NUM_THREADS": threads}
        command = [sys.executable, "-c", _DIGITS]
        run = subprocess.run(command, cwd=SAMPLES, env=environment, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        assert "final weights identical: yes" in run.stdout
        digests += [line for line in run.stdout.splitlines() if line.startswith("digest")]
    assert len(digests) == 6 and len(set(digests)) == 1
