"""Runs Paddle's model suites unchanged on oarlock, and trains each model on Paddle too. See docs/suites.md."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import synthetic
from recipes import RECIPES

PROBE = Path(__file__).with_name("probe.py")
ONE_THREAD = dict.fromkeys(
    ["OARLOCK_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"
)
TOLERANCE = 1e-3


def run(python: list[str], command: list[object], root: Path, record: Path, **variables: str) -> dict | None:
    """What the probe noted, or None if the script failed. Its output goes beside the record."""
    path = os.pathsep.join(filter(None, [str(record.parents[1]), str(root), os.environ.get("PYTHONPATH")]))
    with record.with_suffix(".log").open("w") as log:
        status = subprocess.call(
            [*python, *map(str, [PROBE, record, *command])],
            cwd=root,
            env=os.environ | ONE_THREAD | variables | {"PYTHONPATH": path, "MPLBACKEND": "Agg"},
            stdout=log,
            stderr=subprocess.STDOUT,
        )
    if status:
        print(f"{command[0]} failed: see {log.name}", file=sys.stderr)
    return None if status else json.loads(record.read_text())


def milliseconds(record: dict) -> float:
    """Of the quickest step. Others compile, or are disturbed by what else the machine does."""
    return 1000 * min(record["seconds"])


def measure(suite: str, model: str, options: argparse.Namespace) -> bool:
    """Prints the model's row, and says whether all went well."""
    root, folder = options.checkouts / suite, options.work / model
    recipe, records = RECIPES[suite][model], {}
    for side in "paddle", "oarlock":
        (folder / side).mkdir(parents=True, exist_ok=True)
        stages = recipe(root=root, data=options.work / "data", out=folder / side, to_static=side == "oarlock")
        if side == "paddle" and options.paddle:
            run([options.paddle], stages["train"], root, folder / "paddle.json")
    for stage, command in stages.items():
        if stage in options.stages:
            variables = {"PROBE_KEEPS_TO_STATIC": "1"} if suite == "PaddleScience" else {}
            if (suite, stage) == ("PaddleDetection", "export"):  # its other branch fails, on Paddle too
                variables["FLAGS_enable_pir_api"] = "0"
            ours = [sys.executable, "-m", "oarlock", "run"]
            records[stage] = run(ours, command, root, folder / f"{stage}.json", **variables)
    cells, is_fine = (
        [suite, model, ", ".join(stage for stage in records if records[stage])],
        all(records.values()),
    )
    if ours := records.get("train"):
        theirs, stats = json.loads((folder / "paddle.json").read_text()), ours["stats"]
        gaps = [abs(a - b) / max(abs(b), 1) for a, b in zip(ours["losses"], theirs["losses"])]
        is_fine &= gaps[0] < TOLERANCE and stats["native_calls"] > 0
        times = [milliseconds(ours), milliseconds(theirs)]
        cells += [f"{theirs['losses'][0]:.4g}", f"{gaps[0]:.0e}", f"{gaps[1]:.0e}"]
        cells += [" / ".join(str(stats[name]) for name in ("calls", "graph_breaks", "eager_calls"))]
        cells += [
            *(f"{time:.0f}" if time > 10 else f"{time:.1f}" for time in times),
            f"{times[1] / times[0]:.1f}",
        ]
    print("|", " | ".join(cells), "|", flush=True)
    return is_fine


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    absolute = lambda path: Path(path).resolve()
    parser.add_argument("checkouts", type=absolute, help=f"the folder that holds {', '.join(RECIPES)}")
    parser.add_argument(
        "--paddle", type=shutil.which, help="a Python with Paddle; without it, its last run serves"
    )
    parser.add_argument(
        "--work", type=absolute, default=absolute("build/suites"), help="for the data and the logs"
    )
    parser.add_argument("--only", nargs="+", help="suites or models")
    parser.add_argument("--stages", nargs="+", default=["train", "evaluate", "predict", "export", "serve"])
    options = parser.parse_args()
    synthetic.write(options.work / "data")
    if not (
        link := options.work / "paddleclas"
    ).is_symlink():  # its predictor imports the checkout by this name
        link.symlink_to(options.checkouts / "PaddleClas")
    chosen = [(s, m) for s in RECIPES for m in RECIPES[s] if not options.only or {s, m} & set(options.only)]
    if not chosen:
        parser.error(f"--only takes these: {', '.join(name for s in RECIPES for name in (s, *RECIPES[s]))}")
    return int(not all([measure(suite, model, options) for suite, model in chosen]))


if __name__ == "__main__":
    sys.exit(main())
