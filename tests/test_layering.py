"""Imports point one way: from layer to layer, and from folder to folder within each. See docs/architecture.md."""

import ast
import functools
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["runtime", "eager", "jit", "api"]
# The parts of each folder, lowest first. `*` stands for the files in it that are not named.
ORDER = {
    "": LAYERS,
    "runtime": "* ir plan mpi ops schedule cpu cuda".split(),
    "eager": "core autograd functions methods tensor layers serialization *".split(),
    "jit": """errors marks wording transforms building convert execution capture options calling static_function func
        function static formats inspection *""".split(),
    "jit/capture": "core outside tensors host control python library entry *".split(),
}
LONGEST_CYCLE = 12  # Python's operations are defined in terms of each other, in jit/capture/python
MOST_ANY = 0.12  # of the annotations in jit and runtime


class Import(NamedTuple):
    file: Path
    name: str
    is_for_types: bool


def sources(*layers):
    return [path.relative_to(ROOT) for layer in layers for path in sorted((ROOT / layer).rglob("*.py"))]


@functools.cache
def tree_of(file):
    return ast.parse((ROOT / file).read_text(encoding="utf-8"))


def imports_in(tree, file):
    """At any depth, those by `import_module` included."""
    layer, *folders = file.parent.parts
    package = ".".join(["oarlock", *folders] if layer == "api" else ["oarlock", layer, *folders])
    blocks = [n for n in ast.walk(tree) if isinstance(n, ast.If) and ast.unparse(n.test) == "TYPE_CHECKING"]
    for_types = {node for block in blocks for statement in block.body for node in ast.walk(statement)}
    for node in ast.walk(tree):
        match node:
            case ast.Import(aliases):
                names = [alias.name for alias in aliases]
            case ast.ImportFrom(module, aliases, level):
                names = [f"{resolve_name('.' * level + (module or ''), package)}.{a.name}" for a in aliases]
            case ast.Call(
                ast.Name("import_module") | ast.Attribute(_, "import_module"), [ast.Constant(name)]
            ):
                names = [name]
            case _:
                continue
        yield from (Import(file, name, node in for_types) for name in names)


@functools.cache
def all_imports():
    return [found for file in sources(*LAYERS) for found in imports_in(tree_of(file), file)]


@functools.cache
def file_of(name):
    """The file that has this module, or this member of one. None for another library's."""
    top, *parts = name.split(".")
    if top != "oarlock":
        return None
    path = Path(*parts) if parts and parts[0] in LAYERS else Path("api", *parts)
    candidates = (file for at in (path, path.parent) for file in (at.with_suffix(".py"), at / "__init__.py"))
    return next((file for file in candidates if (ROOT / file).is_file()), None)


def rank(file, folder):
    order, part = ORDER[folder], Path(file.relative_to(folder).parts[0])
    return order.index(part.stem if part.stem in order or not part.suffix else "*")


def points_up(found, folder):
    target = file_of(found.name)
    if target is None or not (found.file.is_relative_to(folder) and target.is_relative_to(folder)):
        return False
    if folder == "eager" and found.is_for_types and target == Path("eager/tensor.py"):
        return False  # `Tensor` is made of the functions whose annotations name it
    return rank(target, folder) > rank(found.file, folder)


def reachable(start, edges):
    seen, pending = set(), [start]
    while pending:
        fresh = edges.get(pending.pop(), set()) - seen
        seen |= fresh
        pending += fresh
    return seen


def cycles(edges):
    reached = {start: reachable(start, edges) for start in edges}
    return {
        frozenset(b for b in found if a in reached.get(b, ())) for a, found in reached.items() if a in found
    }


@pytest.mark.parametrize("folder", ORDER)
def test_each_part_imports_only_those_below_it(folder):
    assert [found for found in all_imports() if points_up(found, folder)] == []


@pytest.mark.parametrize(
    "file, line, folder",
    [
        ("runtime/ops/op.py", "from ..cpu import backend", "runtime"),
        ("runtime/devices.py", "def f(): import_module('oarlock.runtime.cuda.machine')", "runtime"),
        ("eager/core/views.py", "from ..tensor import Tensor", "eager"),
        ("jit/capture/core/values.py", "if TYPE_CHECKING: from ..session import Captured", "jit/capture"),
        ("eager/tensor.py", "import oarlock.nn", ""),
    ],
)
def test_an_import_from_above_is_noticed(file, line, folder):
    (found,) = imports_in(ast.parse(line), Path(file))
    assert points_up(found, folder)


def test_no_other_folders_import_each_other():
    """Such as `formats/onnx` and the files beside it, or the families of tensor functions."""
    edges = {}
    for found in all_imports():
        if (target := file_of(found.name)) and found.file.parts[0] != "api" and not found.is_for_types:
            shared = next((n for n, (a, b) in enumerate(zip(found.file.parts, target.parts)) if a != b), None)
            if shared is not None:
                part_of = lambda file: Path(*file.parts[: shared + 1])  # noqa: B023
                edges.setdefault(part_of(found.file), set()).add(part_of(target))
    assert [cycle for cycle in cycles(edges) if any(not part.suffix for part in cycle)] == []


def test_cycles_of_modules_are_short():
    edges = {}
    for found in all_imports():
        if (target := file_of(found.name)) and found.file.parts[0] != "api" and not found.is_for_types:
            edges.setdefault(found.file, set()).add(target)
    assert 1 < max(map(len, cycles(edges))) <= LONGEST_CYCLE


def test_no_other_framework_is_imported():
    assert [found for found in all_imports() if found.name.split(".")[0] in ("paddle", "torch", "jax")] == []


def test_few_annotations_hold_any():
    nodes = [node for file in sources("jit", "runtime") for node in ast.walk(tree_of(file))]
    annotations = [getattr(node, field, None) for node in nodes for field in ("annotation", "returns")]
    annotations = [annotation for annotation in annotations if annotation is not None]
    is_any = lambda node: isinstance(node, ast.Name) and node.id == "Any"
    vague = [annotation for annotation in annotations if any(map(is_any, ast.walk(annotation)))]
    assert len(vague) < MOST_ANY * len(annotations)
