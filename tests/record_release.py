"""Keeps what later releases must go on running and opening: the manual's examples, and some pickles."""

import importlib
import sys

from pages import ROOT, user_examples

import oarlock

folder, formats = ROOT / "tests/released" / oarlock.__version__, ROOT / "tests/jit/formats"
folder.mkdir(exist_ok=True)
for name, code in user_examples().items():
    (folder / name).write_text(code, encoding="utf-8")
sys.path.insert(0, str(formats))  # the pickles name a hook in `pickled`
importlib.import_module("pickled").record(formats / "files")
