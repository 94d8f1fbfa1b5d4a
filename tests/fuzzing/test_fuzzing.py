"""A seeded slice of the fuzzer, and the evidence that it can reach every op and notice a fault."""

import contextlib
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from op_table import OPS

from oarlock.runtime.cpu.direct import RUNNERS
from oarlock.runtime.schedule import in_place_concat

from . import vocabulary
from .generating import ENTRIES, Draft, generate
from .modes import MODES, Difference, check
from .programs import Input, Program
from .shrinking import shrink


def python(*arguments):
    """Guard pages need a process of their own."""
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


@pytest.mark.parametrize("seed", range(26))
def test_a_random_program_is_the_same_in_every_mode(seed):
    program = generate(seed)
    try:
        check(program)
    except Difference as difference:
        pytest.fail(
            f"{difference}\n{program!r}\nTo shrink it: cd tests && python -m fuzzing {seed} {seed + 1}"
        )


def test_random_programs_stay_inside_their_buffers():
    done = python("-m", "fuzzing", "100", "120", "--guard")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "20 programs" in done.stdout and all(f"{mode} ran" in done.stdout for mode in MODES)


def test_every_entry_can_be_drawn_and_together_they_reach_every_op():
    reached = set()

    def noting(op, function):
        return lambda *args, **attrs: reached.add(op.name) or function(*args, **attrs)

    with contextlib.ExitStack() as stack:
        for op in OPS:
            if op.expand and not op.shares:
                stack.enter_context(mock.patch.object(op, "expand", noting(op, op.expand)))
            else:
                stack.enter_context(mock.patch.dict(RUNNERS, {op: noting(op, RUNNERS[op])}))
        never_drawn = [name for name, entry in ENTRIES.items() if not Draft(0).add(entry, tries=2000)]
    assert never_drawn == []
    missed = {op.name for op in OPS} - reached
    assert missed == {op.name for op in OPS if op.effect}  # collectives need a job: see tests/api/distributed


def test_what_is_left_out_is_public():
    names = {name for module in vocabulary.MODULES.values() for name in module.__all__}
    assert set(" ".join([*vocabulary.LEFT_OUT.values(), *vocabulary.OWN]).split()) <= names


def test_a_fault_of_the_scheduler_is_found_and_shrunk(monkeypatch):
    monkeypatch.setattr(in_place_concat, "_are_apart", lambda a, b: True)
    given = Input((5,), "float32", needs_grad=True)
    body = "v1 = x0 + x1\nv2 = v1[1:] * v1[:-1]\nv3 = -x1\nreturn [v2, v3]"

    def fails(program):
        with contextlib.suppress(Difference):
            return not check(program)
        return True

    shrunk = shrink(Program(body, {"x0": given, "x1": given}, order=1, modes=("captured",)), fails)
    assert len(shrunk.inputs) == 1 and "v3" not in shrunk.body
    assert fails(eval(repr(shrunk)))


# Kernels are pointed one element past, or one element before, the buffers of one kind.
OVERRUNS = """
import os
os.environ["OARLOCK_NUM_THREADS"] = "1"  # with more, so few rows would make no band

from dataclasses import replace
from fuzzing.programs import Input, Program
from fuzzing.running import Worker
from oarlock.runtime.cpu import row_tiling, driver

launch, lay_out_tiles, shift = driver.Driver._launch, row_tiling._lay_out_tiles, {}

def kind_of(self, buffer):
    if buffer in self.external:
        return "external"
    return "arena" if buffer in self.layout.offsets else "box"

def moved_launch(self, step):
    move = lambda view: shift.get(kind_of(self, view.buffer), 0) * (view.dtype.label == "float32")
    launch(self, replace(step, views=[replace(view, offset=view.offset + move(view)) for view in step.views]))

def moved_tiles(*args):
    offsets, size = lay_out_tiles(*args)
    return {buffer: offset + 4 * shift.get("band", 0) for buffer, offset in offsets.items()}, size

driver.Driver._launch, row_tiling._lay_out_tiles = moved_launch, moved_tiles
inputs = {"x0": Input((512, 5), "float32"), "x1": Input((5, 5), "float32")}
for kind in ("nothing", "external", "arena", "box", "band"):
    resized = {512: 3} if kind == "box" else {}
    program = Program("return [x0 @ x1 @ x1]", inputs, 0, ("captured",), resized, kind in ("nothing", "band"))
    for side, step in (("after", 1), ("before", -1)):
        shift, worker = {kind: step}, Worker(guarded=True)
        answer = worker.ask(program, side)
        print(kind, side, answer[1] if type(answer) is tuple else "passes")
        worker.stop()
"""


def test_guard_pages_catch_a_kernel_that_overruns_by_one_element():
    done = python("-c", OVERRUNS)
    expected = [
        f"{kind} {side} {'passes' if kind == 'nothing' else 'the process dies with status -11'}"
        for kind in ("nothing", "external", "arena", "box", "band")
        for side in ("after", "before")
    ]
    assert done.stdout.splitlines() == expected, done.stderr


_WIDE_LOADS = """
from fuzzing.guards import Guards
Guards().begin("after")
import oarlock
for shape, dtype in ([], "complex64"), ([5], "complex128"):
    x = oarlock.ones(shape, dtype).requires_grad_()
    oarlock.grad(x * x, x, oarlock.ones_like(x))
    assert ((x / x) == 1).all()
from fuzzing.modes import check
from fuzzing.programs import Input, Program
check(Program("return [paddle.histogram(x0)]", {"x0": Input((2, 2), "float32")}, modes=("static",)))
"""


def test_a_load_that_is_wider_than_a_register_keeps_to_its_mask_with_avx2(monkeypatch):
    monkeypatch.setenv("OARLOCK_DISABLE_CPU_FEATURES", "avx512")
    done = python("-c", _WIDE_LOADS)
    assert done.returncode == 0, done.stderr
