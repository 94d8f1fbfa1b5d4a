"""Starts a script as the ranks of an MPI job. Run it once, on one machine: it replaces itself with mpiexec."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

__all__ = ["main"]


def _wheel_mpiexec() -> Path | None:
    try:
        files = importlib.metadata.files("mpich") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    return next((Path(file.locate()).resolve() for file in files if file.name == "mpiexec"), None)


def find_mpiexec() -> tuple[str | None, dict[str, str]]:
    """The mpich wheel's, with the variable that makes mpi4py load the matching library; else the one on PATH."""
    program = _wheel_mpiexec()
    if program and "MPI4PY_LIBMPI" not in os.environ:
        return str(program), {"MPI4PY_LIBMPI": str(program.parents[1] / "lib")}
    return shutil.which("mpiexec") or (str(program) if program else None), {}


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of names with commas between them")
    return names


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m oarlock.distributed.launch", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("--nproc_per_node", type=_count, help="ranks on each machine; by default one, or one for each device")
    add("--ips", type=_names, help="the machines, with commas between them; by default this one")
    add("--devices", "--gpus", type=_names, help="the GPUs that the ranks see on each machine, such as 0,1")
    add("training_script")
    add("training_script_args", nargs=argparse.REMAINDER)
    return parser


def main(argv: Sequence[str] | None = None) -> NoReturn:
    """Acts on `argv`, by default the command line. The job's exit status becomes this process's."""
    parser = _parser()
    options = parser.parse_args(argv)
    mpiexec, variables = find_mpiexec()
    if mpiexec is None:
        parser.error("there is no mpiexec: pip install 'oarlock[mpi]'")
    if not os.path.exists(options.training_script):
        parser.error(f"there is no script {options.training_script!r}")
    each = options.nproc_per_node or len(options.devices or [None])
    command = [mpiexec, "-n", str(each * len(options.ips or [None]))]
    if options.ips:
        command += ["-host", ",".join(f"{host}:{each}" for host in options.ips)]
    if options.devices:
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(options.devices)
    command += [sys.executable, "-m", "oarlock.runtime.mpi.rank"]
    command += [options.training_script, *options.training_script_args]
    os.execve(mpiexec, command, os.environ | variables)


if __name__ == "__main__":
    main()
