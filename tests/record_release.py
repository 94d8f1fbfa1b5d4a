"""Keeps the manual's examples in `tests/released`, where later releases must go on running them."""

from pages import ROOT, user_examples

import oarlock

folder = ROOT / "tests/released" / oarlock.__version__
folder.mkdir(exist_ok=True)
for name, code in user_examples().items():
    (folder / name).write_text(code, encoding="utf-8")
