"""The Paddle names that real projects use most, each with its signature in Paddle 3.3.1.

To add a name, put it in signatures.json with the value null, and run this file with Paddle installed.
"""

import json
import sys
from pathlib import Path

import paddle
from parameters import describe

RECORD = Path(__file__).with_name("signatures.json")


def resolve(name):
    found = paddle
    for part in name.removeprefix("paddle.").split("."):
        found = getattr(found, part)
    return found


def recorded():
    return json.loads(RECORD.read_text())


if __name__ == "__main__":
    if paddle.__version__ != "3.3.1" or "oarlock" in sys.modules:
        sys.exit("The signatures have to come from Paddle 3.3.1 itself")
    rows = [f"{json.dumps(name)}: {json.dumps(describe(resolve(name)))}" for name in sorted(recorded())]
    RECORD.write_text("{\n" + ",\n".join(rows) + "\n}\n")
