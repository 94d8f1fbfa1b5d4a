"""The parts of a static program, by the names of Paddle's newer representation."""

from oarlock.jit.static.operations import Operation
from oarlock.jit.static.values import Value
from oarlock.static.program import Block, Program

from . import core

__all__ = ["Block", "Operation", "Program", "Value", "clone_program", "core"]


def clone_program(program: Program) -> tuple[Program, tuple[list[Value], list[Value]]]:
    """A copy of the program, with the original's values and, in the same order, the copy's."""
    clone = program.clone()
    return clone, (program.list_vars(), clone.list_vars())
