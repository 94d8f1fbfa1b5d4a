"""Each public name of the packages that are oarlock's own has an example in its docstring, and that runs."""

import doctest
import importlib
import subprocess
import sys
import warnings

import pytest

ONLY_WARN = {"set_code_level", "set_verbosity"}


def failures_in(package):
    module, runner = importlib.import_module(package), doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for name in sorted({*module.__all__} - ONLY_WARN):
        tests = doctest.DocTestFinder().find(getattr(module, name), f"{package}.{name}", globs={})
        assert any(test.examples for test in tests), f"{package}.{name} has no example"
        for test in tests:
            with warnings.catch_warnings(action="error"):  # a fallback to eager must not pass
                runner.run(test)
    return runner.failures


@pytest.mark.parametrize("package", ["oarlock.jit", "oarlock.func", "oarlock.testing", "oarlock.compat"])
def test_examples_run(package, tmp_path):
    """In a process of their own, since some write files or change its settings."""
    run = subprocess.run([sys.executable, __file__, package], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


if __name__ == "__main__":
    sys.exit(failures_in(sys.argv[1]) > 0)
