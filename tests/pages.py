"""The Python examples of the manual's pages."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def script_of(page):
    """The page with all but its Python blocks blanked, so that a traceback gives the page's line numbers."""
    lines, indent = [], None
    for line in page.read_text(encoding="utf-8").splitlines():
        fence = re.fullmatch(r"( *)```(\w*)\s*", line)
        lines.append("" if fence or indent is None else line[indent:])
        if fence:
            indent = len(fence[1]) if fence[2] == "python" else None
    return "\n".join(lines)


def user_examples():
    """The code of each page that is for users, by the name of its file in `tests/released`."""
    scripts = {
        page.stem.lower(): script_of(page).strip() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    }
    return {
        f"{stem}_examples.py": re.sub(r"\n{4,}", "\n\n\n", code) + "\n"
        for stem, code in scripts.items()
        if code
    }
