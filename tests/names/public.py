"""The public surface: a module is public if it defines `__all__`, and that lists its public names.

After adding a name or a parameter, run this file. It adds them to public.json and parameters.json. It takes one
out or changes it only if the changelog says so.
"""

import enum
import importlib
import inspect
import json
import pkgutil
import re
from pathlib import Path

from parameters import describe, keeps

import oarlock

RECORD = Path(__file__).with_name("public.json")
PARAMETERS = Path(__file__).with_name("parameters.json")
CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"
BREAKS = "### Names removed or changed"
CLASSES = "oarlock.Tensor", "oarlock.nn.Layer"
# Methods that are neither in Paddle nor in the manual.
_INTERNAL = {
    "CaptureError": ["describe"],
    "ExportError": ["describe"],
    "InputSpec": ["examples"],
    "Operation": ["result_values", "tensor_operands"],
    "Scope": ["held", "load", "store"],
}
_STARTUP = "oarlock.compat.startup.sitecustomize"  # importing it changes the process


def modules():
    """`oarlock.jit`, and every module of the api folder."""
    below = [found.name for found in pkgutil.walk_packages(oarlock.__path__, "oarlock.")]
    inner = ("oarlock.jit.", "oarlock.eager", "oarlock.runtime", _STARTUP)
    names = {"oarlock", "oarlock.jit", *(name for name in below if not name.startswith(inner))}
    return [importlib.import_module(name) for name in sorted(names)]


def members(cls):
    return [name for name in dir(cls) if name[0] != "_" and name not in _INTERNAL.get(cls.__name__, ())]


def surface():
    """The public names of each public module, and of the two classes that every program uses."""
    found = {module.__name__: module.__all__ for module in modules() if "__all__" in vars(module)}
    found |= {path: members(resolve(path)) for path in CLASSES}
    return {owner: set(names) for owner, names in found.items()}


def recorded():
    return {owner: set(names.split()) for owner, names in json.loads(RECORD.read_text()).items()}


def resolve(path):
    return pkgutil.resolve_name(path if path.startswith("oarlock.") else f"oarlock.{path}")


def _is_ours(item):
    if isinstance(item, enum.EnumType):  # its parameters are Python's, and differ between versions
        return False
    return callable(item) and str(getattr(item, "__module__", "")).startswith("oarlock")


def callables():
    """Every public function, class and method, under its shortest path less `oarlock.`. Base classes go first."""
    found = []
    for owner, names in surface().items():
        for path in (f"{owner}.{name}" for name in names):
            item = resolve(path)
            found.append((owner in CLASSES, path, item))
            for name in members(item) if inspect.isclass(item) else ():
                found.append((len(item.__mro__), f"{path}.{name}", getattr(item, name)))
    first = {}
    for _, path, item in sorted(found, key=lambda row: (row[0], row[1].count("."), len(row[1]), row[1])):
        if _is_ours(item):
            first.setdefault(getattr(item, "__func__", item), (path.removeprefix("oarlock."), item))
    return dict(first.values())


def recorded_parameters():
    """The file lists each signature once, with the paths that have it."""
    rows = json.loads(PARAMETERS.read_text())
    return {
        path: words.split("; ") if words else [] for words, paths in rows.items() for path in paths.split()
    }


def documented_breaks(changelog):
    """The newest release lists them under `BREAKS`, as in "- `nn.Old`, `Tensor.old`: use `nn.New`."."""
    newest = changelog.split("\n## ")[1]
    section = newest.partition(f"\n{BREAKS}\n")[2].partition("\n#")[0]
    subjects = re.findall(r"(?m)^- ([^:]*): \S", section)
    return {path.removeprefix("oarlock.") for path in re.findall(r"`([\w.]+)`", "".join(subjects))}


def _may_go(path, breaks):
    """A module or class takes its members with it."""
    return any(f"{path.removeprefix('oarlock.')}.".startswith(f"{listed}.") for listed in breaks)


def next_names(old, new, breaks):
    rows = {owner: set(names) for owner, names in new.items()}
    for owner, names in old.items():
        for name in names:
            if not _may_go(f"{owner}.{name}", breaks):
                rows.setdefault(owner, set()).add(name)
    return rows


def parameters_at(path):
    """None if there is no such name."""
    try:
        return describe(resolve(path))
    except (AttributeError, ImportError):
        return None


def next_parameters(old, new, breaks):
    """`new` has every path of `old`, with None for one that is gone."""
    rows = {}
    for path, words in new.items():
        if words is None:
            if not _may_go(path, breaks):
                rows[path] = old[path]
        else:
            rows[path] = words if path not in old or path in breaks or keeps(old[path], words) else old[path]
    return rows


def _record_names(breaks):
    rows = {
        owner: " ".join(sorted(names)) for owner, names in next_names(recorded(), surface(), breaks).items()
    }
    RECORD.write_text(json.dumps(rows, indent=0, sort_keys=True) + "\n")


def _record_parameters(breaks):
    old, rows = recorded_parameters(), {}
    new = {path: parameters_at(path) for path in sorted({*old, *callables()})}
    for path, words in next_parameters(old, new, breaks).items():
        rows.setdefault("; ".join(words), []).append(path)
    PARAMETERS.write_text(
        json.dumps({words: " ".join(paths) for words, paths in rows.items()}, indent=0) + "\n"
    )


if __name__ == "__main__":
    breaks = documented_breaks(CHANGELOG.read_text(encoding="utf-8"))
    _record_names(breaks)
    _record_parameters(breaks)
