"""Imports point one way: api, jit, eager, runtime."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["runtime", "eager", "jit", "api"]


def imports(path):
    """The absolute names that a file imports, at any depth and for type checking too."""
    layer, *folders = path.relative_to(ROOT).parent.parts
    package = ".".join(["oarlock", *[layer] * (layer != "api"), *folders])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def points_up(name, layer):
    top, second, *_ = [*name.split("."), ""]
    return top == "oarlock" and LAYERS.index(second if second in LAYERS else "api") > LAYERS.index(layer)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_nothing_above_it_and_no_other_framework(layer):
    found = [(path, name) for path in (ROOT / layer).rglob("*.py") for name in imports(path)]
    assert list((ROOT / layer).glob("*.py"))
    assert [(path, name) for path, name in found if points_up(name, layer)] == []
    assert [(path, name) for path, name in found if name.split(".")[0] in ("paddle", "torch", "jax")] == []
