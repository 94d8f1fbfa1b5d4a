"""The Python examples of each page run, in order and in one namespace."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def script_of(page):
    """The page with all but its Python blocks blanked, so that a traceback gives the page's line numbers."""
    lines, indent = [], None
    for line in page.read_text(encoding="utf-8").splitlines():
        fence = re.fullmatch(r"( *)```(\w*)\s*", line)
        lines.append("" if fence or indent is None else line[indent:])
        if fence:
            indent = len(fence[1]) if fence[2] == "python" else None
    return "\n".join(lines)


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if script_of(page).strip()]


def test_examples_are_found():
    assert ROOT / "docs" / "data.md" in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    script = tmp_path / f"{page.stem}_examples.py"  # a real file, in which to_static finds the source
    script.write_text(script_of(page), encoding="utf-8")
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
