"""Static programs in files. An inference model has the format of `jit.save`, so either loader takes either's file.

The formats are imported on first use, since every program that wants an `InputSpec` imports this package.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any, TypeVar

from oarlock.eager.serialization.files import PathLike, file_name, refuse_options
from oarlock.jit.static.scope import global_scope
from oarlock.jit.static.values import Value

from .executor import Executor
from .program import Program

__all__ = ["load", "load_inference_model", "save", "save_inference_model"]

T = TypeVar("T")


def _values(given: object, name: str) -> list[Value]:
    items = given if isinstance(given, list | tuple) else [given]
    values = [item for item in items if isinstance(item, Value)]
    if len(values) < len(items):
        raise ValueError(f"{name} must be a Value of a static program or a list of them, not {given!r}")
    return values


def _checked(caller: str, given: object, kind: type[T]) -> T:
    if not isinstance(given, kind):
        raise TypeError(f"{caller} needs a static.{kind.__name__}, not a {type(given).__name__}")
    return given


def save_inference_model(
    path_prefix: PathLike,
    feed_vars: Value | Sequence[Value],
    fetch_vars: Value | Sequence[Value],
    executor: Executor,
    **kwargs: object,
) -> None:
    """Writes what computes `fetch_vars` from `feed_vars`, as for inference, with the weights in the global scope.

    The program is `program=`, or else the default main one if it has the fetches, or else the one that made them.
    """
    from oarlock.jit.formats import programs

    prefix = file_name(path_prefix, "save_inference_model")
    feeds, fetches = _values(feed_vars, "feed_vars"), _values(fetch_vars, "fetch_vars")
    _checked("save_inference_model", executor, Executor)
    if not fetches:
        raise ValueError("save_inference_model: fetch_vars is empty")
    program = kwargs.pop("program", None) or fetches[0]._home()[0].view
    kwargs.pop("clip_extra", None)  # no op has attributes that only training needs
    refuse_options("save_inference_model", kwargs)
    for_test = _checked("save_inference_model", program, Program).clone(for_test=True)
    programs.save_slice(prefix, for_test._builder, feeds, fetches, global_scope())


def load_inference_model(path_prefix: PathLike, executor: Executor, **kwargs: object) -> list[Any]:
    """Gives `[program, feed_names, fetch_targets]`, and puts the weights in the global scope.

    A weight whose name the scope already has gets a suffix, so that loading changes no other program's results.
    """
    from oarlock.jit.formats import model_paths, programs

    files = model_paths.named_files(file_name(path_prefix, "load_inference_model"), kwargs)
    program = Program()
    _checked("load_inference_model", executor, Executor)
    refuse_options("load_inference_model", kwargs)
    return [program, *programs.load_into(*files, program._builder, Program()._builder, global_scope())]


def save(program: Program, model_path: PathLike, protocol: int = 4, **configs: object) -> None:
    """Writes the program's parameters to `model_path.pdparams`, and its optimiser's state to `model_path.pdopt`."""
    from oarlock.jit.formats import checkpoints

    prefix = file_name(model_path, "static.save")
    _checked("static.save", program, Program)
    refuse_options("static.save", configs)
    checkpoints.save_pair(prefix, program.state_dict("param"), program.state_dict("opt"), protocol)


def load(
    program: Program,
    model_path: PathLike,
    executor: Executor | None = None,
    var_list: Sequence[Value] | None = None,
) -> None:
    """Puts what `static.save` wrote in the global scope: every persistable variable, or those in `var_list`."""
    from oarlock.jit.formats import checkpoints

    prefix = re.sub(r"\.pd(params|opt)$", "", file_name(model_path, "static.load"))
    names = list(_checked("static.load", program, Program)._persistables())
    if executor is not None:
        _checked("static.load", executor, Executor)
    if var_list is not None:
        names = [value.name for value in _values(var_list, "var_list")]
    files = [f"{prefix}.pdparams"]
    state = checkpoints.load(files[0], return_numpy=True)
    if not state.keys() >= set(names) and os.path.exists(f"{prefix}.pdopt"):
        checkpoints.check_pair(prefix, "Pass var_list=program.all_parameters() to load the weights alone.")
        files.append(f"{prefix}.pdopt")
        state |= checkpoints.load(files[1], return_numpy=True)
    if missing := [name for name in names if name not in state]:
        raise ValueError(f"Nothing was loaded: {' and '.join(files)} lack {', '.join(missing)}")
    program.set_state_dict({name: state[name] for name in names})
