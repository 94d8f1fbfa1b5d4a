"""The `oarlock` command.

`oarlock run` replaces itself with a plain interpreter, so arguments, signals, tracebacks and the exit status
are Python's own. The redirection of `paddle` travels in PYTHONPATH, which is how child processes get it too.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

import oarlock

USAGE = """\
usage: oarlock run script.py [args]
       oarlock run -m module [args]
       oarlock inspect [--graph] PATH
       oarlock --version

run      Runs Python code in which `import paddle` gives oarlock, as it does in the processes that the code starts.
inspect  Describes a model from jit.save, or a checkpoint. With --graph it prints the model's graphs too."""

_STARTUP = str(Path(__file__).resolve().parent / "compat" / "startup")
_SKIP_STARTUP = ("-E", "-I", "-S")


def main() -> int:
    """Acts on `sys.argv`, and gives the exit status."""
    match sys.argv[1:]:
        case ["--version"]:
            print(f"oarlock {oarlock.__version__}")
        case ["-h" | "--help"] | ["run" | "inspect", "-h" | "--help"]:
            print(USAGE)
        case ["run", "-m", _, *_]:
            _run(sys.argv[2:])
        case ["run", script, *_] if not script.startswith("-"):
            _run(sys.argv[2:])
        case ["inspect", "--graph", path] | ["inspect", path, "--graph"]:
            return _inspect(path, with_graphs=True)
        case ["inspect", path] if not path.startswith("-"):
            return _inspect(path, with_graphs=False)
        case _:
            print(USAGE, file=sys.stderr)
            return 2
    return 0


def _inspect(path: str, with_graphs: bool) -> int:
    from oarlock.jit.formats.describing import describe

    try:
        text = describe(path, with_graphs)
    except (ValueError, OSError) as error:
        print(f"oarlock inspect: {error}", file=sys.stderr)
        return 1
    encoding = sys.stdout.encoding or "utf-8"
    with contextlib.suppress(BrokenPipeError):
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    return 0


def _run(arguments: list[str]) -> NoReturn:
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    flags = [flag for flag in flags if flag not in _SKIP_STARTUP]
    if getattr(sys.stdout, "write_through", False):
        flags.append("-u")
    inherited = os.environ.get("PYTHONPATH")
    path = _STARTUP + os.pathsep + inherited if inherited else _STARTUP
    os.execve(sys.executable, [sys.executable, *flags, *arguments], {**os.environ, "PYTHONPATH": path})


if __name__ == "__main__":
    sys.exit(main())
