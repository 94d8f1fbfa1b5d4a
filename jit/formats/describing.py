"""What `oarlock inspect` prints. The file is verified as for loading, and nothing is compiled or run."""

from __future__ import annotations

import itertools
import math
import os
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.serialization.files import file_name
from oarlock.eager.serialization.rebuilding import NAMESPACES
from oarlock.runtime.ir.graph import Region
from oarlock.runtime.ir.printer import graph_text
from oarlock.runtime.ir.types import TensorType, shape_text
from oarlock.runtime.ops.op import Op

from ..function.checks import spec_text
from ..function.closed import ClosedFunction
from ..function.structure import Either, Slot
from . import checkpoints
from .model_files import SUFFIX, model_file
from .model_paths import is_model, load_model, paddle_pairs

_MOST_ENTRIES = 10_000  # a pickle can name one container many times over


def describe(path: object, with_graphs: bool = False) -> str:
    name = file_name(path, "inspect")
    is_checkpoint = os.path.exists(name) and not (is_model(name) or os.path.isfile(name + SUFFIX))
    lines = _checkpoint(name) if is_checkpoint else _model(name, with_graphs)
    # The names come from the file, and must not steer the terminal.
    return "\n".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)


def _model(prefix: str, with_graphs: bool) -> Iterator[str]:
    model, pairs = load_model(prefix), paddle_pairs(prefix).values()
    files = [name for pair in pairs for name in pair if os.path.isfile(name)] or [model_file(prefix)]
    kind, size = "a model of Paddle's" if pairs else "a model", sum(map(os.path.getsize, files))
    yield f"{files[0]}: {kind}, format version {model.version}, {size:,} bytes"
    for function, modes in model.functions.items():
        inputs = ", ".join(f"{spec.name}: {spec_text(spec)}" for spec in modes.eval.inputs)
        yield from ("", f"{function}({inputs}) -> {_form(modes.eval.outputs, modes.eval.graph)}")
        yield from _graph(
            "evaluation" if modes.train is not modes.eval else "both modes", modes.eval, with_graphs
        )
        if isinstance(modes.train, str):
            yield f"  training: not saved, because {modes.train}"
        elif modes.train is not modes.eval:
            yield from _graph("training", modes.train, with_graphs)
    notes = {True: "", False: ", frozen"}
    rows = [
        (m.name, m.weight.tensor, m.weight.kind + notes[m.weight.trainable or m.weight.kind != "parameter"])
        for m in model.members
    ]
    yield from ("", *_table(rows))


def _graph(title: str, function: ClosedFunction, with_graph: bool) -> Iterator[str]:
    nodes = [
        node
        for node in function.graph.walk()
        if isinstance(node.op, Op) or node.regions or node.op.name == "grad"
    ]
    counts = ", ".join(f"{name} x{n}" for name, n in Counter(node.op.name for node in nodes).most_common())
    yield f"  {title}: {len(nodes)} ops ({counts})" if nodes else f"  {title}: 0 ops"
    if with_graph:
        yield from (f"    {line}" for line in graph_text(function.graph).splitlines())


def _form(tree: object, graph: Region) -> str:
    if type(tree) is Slot:
        kind = graph.results[tree.index].type
        if type(kind) is not TensorType:
            return repr(kind)
        return kind.dtype.label + shape_text(size if type(size) is int else None for size in kind.shape)
    if type(tree) is Either:
        return " | ".join(_form(option, graph) for option in tree.options)
    if isinstance(tree, dict):
        return "{" + ", ".join(f"{key!r}: {_form(item, graph)}" for key, item in tree.items()) + "}"
    if isinstance(tree, list | tuple):
        return ("[{}]" if isinstance(tree, list) else "({})").format(", ".join(_form(x, graph) for x in tree))
    return repr(tree)


def _checkpoint(name: str) -> Iterator[str]:
    entries = list(itertools.islice(_entries(checkpoints.load(name), ""), _MOST_ENTRIES))
    yield from (f"{name}: a checkpoint, {os.path.getsize(name):,} bytes", "")
    yield from _table([(path or "-", item, "") for path, item in entries])
    if len(entries) == _MOST_ENTRIES:
        yield f"Only the first {_MOST_ENTRIES:,} entries are counted."


def _entries(obj: object, path: str) -> Iterator[tuple[str, object]]:
    if isinstance(obj, Mapping | list | tuple | deque) and obj:
        for key, item in obj.items() if isinstance(obj, Mapping) else enumerate(obj):
            yield from _entries(item, f"{path}/{key}" if path else str(key))
    else:
        yield path, obj


def _table(rows: Sequence[tuple[str, object, str]]) -> Iterator[str]:
    def text(item: object) -> str:
        if isinstance(item, Tensor | np.ndarray):
            return f"{item.dtype.label if isinstance(item, Tensor) else item.dtype}{shape_text(item.shape)}"
        if isinstance(item, NAMESPACES):  # it may hold one container many times over
            return type(item).__name__
        return "a large integer" if type(item) is int and item.bit_length() > 128 else repr(item)[:60]

    cells = [(name, text(item), note) for name, item, note in rows]
    widths = [min(max((len(row[at]) for row in cells), default=0), 60) for at in (0, 1)]
    yield from (f"{name:{widths[0]}}  {kind:{widths[1]}}  {note}".rstrip() for name, kind, note in cells)
    tensors = {id(item): item for _, item, _ in rows if isinstance(item, Tensor)}.values()
    yield f"{len(tensors)} tensors, {sum(math.prod(x.shape) for x in tensors):,} elements"
