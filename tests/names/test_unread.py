"""A public function reads each of its parameters, unless the manual lists that one as having no effect."""

import dis
import inspect
import re
from pathlib import Path

from public import callables, resolve

import oarlock

MANUAL = Path(__file__).parents[2] / "docs" / "paddle.md"
HOOKS = (oarlock.callbacks.Callback, oarlock.metric.Metric)  # oarlock calls their methods, and not the user


def function_of(item):
    item = item.__init__ if inspect.isclass(item) else item
    return inspect.unwrap(getattr(item, "__func__", item))


def unread(function):
    """The parameters that the body never loads. One that can only raise has refused them all."""
    code = function.__code__
    instructions = list(dis.get_instructions(code))
    if not any(step.opname.startswith("RETURN") for step in instructions):
        return set()
    read = set(code.co_cellvars)
    for step in instructions:
        if "LOAD_FAST" in step.opname:
            read.update(step.argval if isinstance(step.argval, tuple) else [step.argval])
    return set(inspect.signature(function).parameters) - read - {"self", "cls", "name"}


def listed():
    """The pairs of a function and a parameter in the manual's table."""
    section = MANUAL.read_text().split("## Arguments without effect")[1].split("\n## ")[0]
    pairs = set()
    for row in re.findall(r"^\| (`.*?) \| (.*?) \|", section, re.MULTILINE):
        names, paths = (re.findall(r"`\**(.+?)`", cell) for cell in row)
        pairs |= {(function_of(resolve(path)), name) for path in paths for name in names}
    return pairs


def test_every_parameter_is_read_or_listed():
    allowed, ignored = listed(), []
    for path, item in callables().items():
        owner, function = resolve(path.rpartition(".")[0] or "tensor"), function_of(item)
        if inspect.isfunction(function) and not (inspect.isclass(owner) and issubclass(owner, HOOKS)):
            ignored += [f"{path}({name})" for name in unread(function) if (function, name) not in allowed]
    assert ignored == []


def test_every_listed_parameter_exists():
    assert [pair for pair in listed() if pair[1] not in inspect.signature(pair[0]).parameters] == []


def test_an_unread_parameter_is_found():
    def function(x, enclosed, rebound, *rest, ignored=False, name=None, **swallowed):
        rebound = None  # noqa: F841
        return lambda: enclosed, x, rest

    assert unread(function) == {"rebound", "ignored", "swallowed"}
