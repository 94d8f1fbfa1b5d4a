"""The public surface: a module is public if it defines `__all__`, and that lists its public names.

After adding a name, run this file to add it to public.json. It never takes one out.
"""

import importlib
import json
import pkgutil
from pathlib import Path

import oarlock

RECORD = Path(__file__).with_name("public.json")
_STARTUP = "oarlock.compat.startup.sitecustomize"  # importing it changes the process


def modules():
    """`oarlock.jit`, and every module of the api folder."""
    below = [found.name for found in pkgutil.walk_packages(oarlock.__path__, "oarlock.")]
    inner = ("oarlock.jit.", "oarlock.eager", "oarlock.runtime", _STARTUP)
    names = {"oarlock", "oarlock.jit", *(name for name in below if not name.startswith(inner))}
    return [importlib.import_module(name) for name in sorted(names)]


def _members(cls):
    return [name for name in dir(cls) if not name.startswith("_")]


def surface():
    """The public names of each public module, and of the two classes that every program uses."""
    found = {module.__name__: module.__all__ for module in modules() if "__all__" in vars(module)}
    found |= {"oarlock.Tensor": _members(oarlock.Tensor), "oarlock.nn.Layer": _members(oarlock.nn.Layer)}
    return {owner: set(names) for owner, names in found.items()}


def recorded():
    return {owner: set(names.split()) for owner, names in json.loads(RECORD.read_text()).items()}


if __name__ == "__main__":
    old, new = recorded(), surface()
    rows = {owner: " ".join(sorted({*old.get(owner, ()), *new.get(owner, ())})) for owner in old | new}
    RECORD.write_text(json.dumps(rows, indent=0, sort_keys=True) + "\n")
