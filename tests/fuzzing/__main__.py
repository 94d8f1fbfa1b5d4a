"""Differential fuzzing: `cd tests && python -m fuzzing 0 1000`."""

import argparse
import sys

from .running import run

parser = argparse.ArgumentParser(
    prog="python -m fuzzing", description="Compares random programs across modes."
)
parser.add_argument("first", type=int, help="the first seed")
parser.add_argument("end", type=int, help="the seed after the last")
parser.add_argument(
    "--guard", action="store_true", help="put guard pages after (even seeds) or before each buffer"
)
parser.add_argument("--no-shrink", action="store_true", help="report failures without a reproducer")
parser.add_argument(
    "--step", type=int, default=1, help="9, from 0 or 3, gives only programs of views and writes"
)
options = parser.parse_args()

counts = run(range(options.first, options.end, options.step), options.guard, not options.no_shrink)
for name, count in sorted(counts.items()):
    print(f"{count:7} {name}")
sys.exit(bool(counts["failures"]))
