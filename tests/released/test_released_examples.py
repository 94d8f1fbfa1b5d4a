"""Programs written from a released manual still run.

Each folder has the Python examples of one release, page by page. Edit one only as an upgrade step in the changelog
tells users to. Those that a page still has are left to `test_docs.py`.
"""

import subprocess
import sys
from pathlib import Path

import pytest
from pages import user_examples

CURRENT = user_examples().values()
RELEASED = sorted(Path(__file__).parent.glob("*/*_examples.py"))
SCRIPTS = [script for script in RELEASED if script.read_text(encoding="utf-8") not in CURRENT]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: f"{script.parent.name}-{script.stem}")
def test_the_examples_of_a_released_page_run(script, tmp_path):
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
