"""What the launcher runs as each rank: `python -m oarlock.runtime.mpi.rank script args`.

It connects before the script starts and sees how the script ends, so that no early or failing exit goes unnoticed.
"""

import os
import runpy
import sys

from .connection import connection
from .faults import end_job
from .placement import job_size


def main() -> None:
    del sys.argv[0]
    sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # or a kill would lose output
    process = os.getpid()
    if job_size() > 1:
        connection()
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as exit:
        if exit.code in (None, 0) or job_size() == 1 or os.getpid() != process:
            raise
        status = exit.code % 256 if isinstance(exit.code, int) else 1
        end_job(f"it exited with {exit.code!r}", status or 1)


if __name__ == "__main__":
    main()
