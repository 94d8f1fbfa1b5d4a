"""The wheel holds the whole package, and `pyproject.toml` names every package that is imported."""

import ast
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
FOLDERS = {"api": "oarlock", "eager": "oarlock/eager", "jit": "oarlock/jit", "runtime": "oarlock/runtime"}

# Says where oarlock is, and has machine code made for a loop and its gradient.
_USE = """
import oarlock

@oarlock.jit.to_static(full_graph=True)
def halve(x):
    while x > 1:
        x = x / 2
    return x

x = oarlock.to_tensor(6.0, stop_gradient=False)
print(oarlock.__file__, oarlock.grad(halve(x), x)[0].item(), sep="\\n")
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The copy of the source that it was built from, and the folder that it is unpacked in."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", PROJECT["readme"]):
        shutil.copy(ROOT / name, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    run = subprocess.run([sys.executable, "-c", build], cwd=source, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    with zipfile.ZipFile(*source.glob("dist/*.whl")) as archive:
        archive.extractall(site)
    return source, site


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def test_the_wheel_has_every_file_of_the_package_and_runs_outside_the_checkout(wheel, tmp_path):
    source, site = wheel
    expected = {package / file for folder, package in FOLDERS.items() for file in files_in(source / folder)}
    assert {file for file in files_in(site) if not file.parts[0].endswith(".dist-info")} == expected
    (script := tmp_path / "use.py").write_text(_USE)
    environment = os.environ | {"PYTHONPATH": str(site)}
    printed = subprocess.check_output([sys.executable, script], cwd=tmp_path, env=environment, text=True)
    assert printed.splitlines() == [str(site / "oarlock" / "__init__.py"), "0.125"]


def declared(requirements):
    """The distributions' names, also those that come by way of oarlock's own extras."""
    for requirement in map(Requirement, requirements):
        if requirement.name != "oarlock":
            yield canonicalize_name(requirement.name)
        else:
            for extra in requirement.extras:
                yield from declared(PROJECT["optional-dependencies"][extra])


def imported(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize(
    ("folders", "extras"),
    [(" ".join(FOLDERS), "mpi,onnx,pretrained"), ("samples", "samples,pretrained"), ("tests", "dev")],
    ids=["package", "samples", "tests"],
)
def test_every_installed_package_that_is_imported_is_declared(folders, extras):
    """One that is not installed fails where it is imported. This finds those that are there by chance."""
    allowed = {"oarlock", *declared([*PROJECT["dependencies"], f"oarlock[{extras}]"])}
    providers = importlib.metadata.packages_distributions()
    files = [file for folder in folders.split() for file in (ROOT / folder).rglob("*.py")]
    undeclared = {
        module: file
        for file in files
        for module in imported(file)
        if module in providers and allowed.isdisjoint(map(canonicalize_name, providers[module]))
    }
    assert undeclared == {}
