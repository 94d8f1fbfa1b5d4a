"""`oarlock run`, from outside."""

import os
import subprocess
import sys

import pytest

import oarlock


@pytest.fixture
def command(tmp_path):
    def run(*arguments, files=None, **environment):
        for name, source in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(source)
        return subprocess.run(
            [sys.executable, "-m", "oarlock", *arguments],
            cwd=tmp_path,
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


@pytest.mark.parametrize("target", [["job.py"], ["-m", "job"]])
def test_the_script_has_its_own_arguments_and_exit_status(command, target):
    source = "import sys, paddle.nn, oarlock\n"
    source += "print(__name__, sys.argv[1:], paddle.__version__, paddle.nn is oarlock.nn)\nsys.exit(7)"
    done = command("run", *target, "--help", "a b", files={"job.py": source})
    assert (done.returncode, done.stdout) == (7, "__main__ ['--help', 'a b'] 3.3.1 True\n"), done.stderr


def test_a_traceback_starts_in_the_script(command):
    done = command("run", "job.py", files={"job.py": "import paddle\npaddle.no_such_name"})
    assert done.returncode == 1
    assert done.stderr.splitlines()[1].endswith('job.py", line 2, in <module>')
    assert "no_such_name" in done.stderr.splitlines()[-1]


CHILDREN = """
import multiprocessing, subprocess, sys
import paddle

class Versions(paddle.io.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, at):
        return paddle.__version__, paddle.ones([1])

if __name__ == "__main__":
    paddle.set_default_dtype("float64")
    for method in ("fork", "spawn", "forkserver"):
        multiprocessing.set_start_method(method, force=True)
        for version, ones in paddle.io.DataLoader(Versions(), num_workers=1):
            print(method, version, ones.dtype, flush=True)
    subprocess.run([sys.executable, "-c", "from paddle.io import Dataset; print(Dataset.__module__)"])
"""


def test_workers_and_child_interpreters_get_oarlock(command):
    done = command("run", "job.py", files={"job.py": CHILDREN})
    workers = [f"{method} ['3.3.1'] paddle.float64" for method in ("fork", "spawn", "forkserver")]
    assert done.stdout.splitlines() == [*workers, "oarlock.io.dataset"], done.stderr


def test_an_installed_paddle_is_passed_over_and_the_users_sitecustomize_still_runs(command):
    files = {
        "site/paddle.py": "raise SystemExit('the other Paddle')",
        "site/sitecustomize.py": "MARK = 'mine'",
        "job.py": "import paddle, sitecustomize\nprint(paddle.__version__, sitecustomize.MARK)",
    }
    done = command("run", "job.py", files=files, PYTHONPATH="site")
    assert done.stdout == "3.3.1 mine\n", done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["--version"], 0, oarlock.__version__),
        (["run"], 2, "usage: oarlock run"),
        (["run", "absent.py"], 2, "absent.py"),
    ],
)
def test_other_command_lines(command, arguments, status, text):
    done = command(*arguments)
    assert done.returncode == status and text in done.stdout + done.stderr


def test_a_module_runs_under_paddles_name(command):
    done = command("run", "-m", "paddle.distributed.launch", "--help")
    assert done.returncode == 0 and "--nproc_per_node" in done.stdout, done.stderr
