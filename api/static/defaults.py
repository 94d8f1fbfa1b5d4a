"""The programs that static mode appends to."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from oarlock.eager.core.mode import static_tracer
from oarlock.jit.static.tracer import StaticTracer, switch

from .program import Program

_programs = [(Program(), Program())]


def default_main_program() -> Program:
    """The program that operations are appended to."""
    return _programs[-1][0]


def default_startup_program() -> Program:
    """The program that initialises new parameters. Run it once, before the main program."""
    return _programs[-1][1]


def enter_static_mode() -> None:
    switch(StaticTracer(default_main_program()._builder, default_startup_program()._builder))


def current_tracer(name: str) -> StaticTracer:
    tracer = static_tracer()
    if not isinstance(tracer, StaticTracer):
        raise AssertionError(f"{name} works only in static mode; call enable_static() first")
    return tracer


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Makes these the default programs inside a `with` block. It does not switch to static mode."""
    startup_program = default_startup_program() if startup_program is None else startup_program
    for program in (main_program, startup_program):
        if not isinstance(program, Program):
            raise TypeError(f"program_guard takes Programs, not a {type(program).__name__}")
    _programs.append((main_program, startup_program))
    try:
        if static_tracer() is not None:
            enter_static_mode()
        yield
    finally:
        _programs.pop()
        if static_tracer() is not None:
            enter_static_mode()
