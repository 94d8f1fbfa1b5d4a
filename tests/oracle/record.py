"""Records what Paddle gives for the cases. With Paddle 3.3.1: `python record.py [AREA...]`."""

import sys
import warnings
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])
warnings.simplefilter("ignore")

import paddle  # noqa: E402

from oracle import declaring, observing, storing  # noqa: E402


def record(area):
    """Writes the record of `area`, and gives the number of cases that had to be left out."""
    cases, records = declaring.load(area), {}
    for name, case in cases.items():
        try:
            seen = observing.observe(case)
        except Exception as error:
            if case.raises is None:
                print(f"{area}.{name}: {type(error).__name__}: {' '.join(str(error).split())[:300]}")
            else:
                records[name] = {"raises": (type(error).__name__, None)}
        else:
            if case.raises is None:
                records[name] = seen
            else:
                print(f"{area}.{name}: Paddle does not raise")
        paddle.set_default_dtype("float32")
    storing.write(area, records)
    print(f"{area}: recorded {len(records)} of {len(cases)} cases")
    return len(cases) - len(records)


if __name__ == "__main__":
    if paddle.__version__ != "3.3.1" or "oarlock" in sys.modules:
        sys.exit("The records have to come from Paddle 3.3.1 itself")
    sys.exit(sum(map(record, sys.argv[1:] or declaring.areas())) > 0)
