"""A job whose rank 1 goes wrong: `python faults.py how when`. Rank 0 is busy for ever, or waits in a collective."""

import sys
import time

import oarlock as paddle
import oarlock.distributed as dist
from oarlock.runtime.mpi import connection

how, when = sys.argv[1:]


def fail():
    if how == "raise":
        raise KeyError("no such data set")
    sys.exit(int(how))


if when == "unconnected" and dist.get_rank() == 1:
    fail()
if (how, when) == ("0", "unconnected"):
    connection.CONNECT_SECONDS = 0.3
dist.init_parallel_env()
if when == "rehooked":
    sys.excepthook = sys.__excepthook__
if dist.get_rank() == 1:
    fail()
if when in ("busy", "rehooked"):
    time.sleep(3600)
dist.all_reduce(paddle.ones([2]))
