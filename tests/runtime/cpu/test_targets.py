"""Code for processors other than this one."""

import re

import llvmlite.binding as llvm
import pytest

import oarlock
from oarlock.runtime.cpu import compiler, executable, support
from oarlock.runtime.cpu.backend import CpuBackend
from oarlock.runtime.cpu.kernel import generate
from oarlock.runtime.cpu.kernels.matmul import matmul
from oarlock.runtime.cpu.kernels.tiles import multiply_tiles
from oarlock.runtime.cpu.target import Target
from oarlock.runtime.plan.plan import Plan
from oarlock.runtime.schedule.scheduler import Scheduler

NEON = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma")
ELF_MACHINES = {NEON: 183, AVX2: 62}
# A multiply-add on whole registers, and an access to the stack.
PATTERNS = {
    NEON: (r"fmla\s+v\d+\.4s", r"\bq\d+, \[sp"),
    AVX2: (r"vfmadd\d+ps.*%ymm", r"\(%rsp\).*%ymm|%ymm.*\(%rsp\)"),
}


@pytest.fixture(scope="module")
def graph():
    def step(x, w, filters):
        images = oarlock.nn.functional.conv2d(x.reshape([2, 16, 6, 6]), filters, padding=1)
        loss = oarlock.nn.functional.softmax(oarlock.tanh(x @ w + 1)).square().sum() + images.var()
        return oarlock.grad(loss, [x, w])

    graphs, original = [], executable.CpuExecutable.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            executable.CpuExecutable, "__init__", lambda self, g: graphs.append(g) or original(self, g)
        )
        args = [oarlock.ones(shape).requires_grad_() for shape in ([24, 48], [48, 96], [16, 16, 3, 3])]
        oarlock.jit.to_static(step, full_graph=True)(*args)
    return graphs[0]


@pytest.mark.parametrize("target", [NEON, AVX2], ids=["neon", "avx2"])
def test_kernels_compile_and_a_tile_stays_in_registers(graph, target):
    block = Scheduler(CpuBackend(target)).run(graph, [True] * len(graph.results))
    multiply_add, spill = PATTERNS[target]
    assert any(launch.generator is multiply_tiles for launch in block.steps)
    for launch in block.steps:
        source = generate(launch.generator, launch.options, tuple(launch.sizes), target).finish()
        assert compiler.object_code(source, 2, target)[18] == ELF_MACHINES[target]
        if launch.generator is multiply_tiles:
            tile = launch.options[0].tile
            text = compiler._machine(target, 2).emit_assembly(llvm.parse_assembly(source))
            inner = max(re.split(r"\n\.LBB\w+:", text), key=lambda part: len(re.findall(multiply_add, part)))
            inner = re.split(r"\n\s+(?:j\w+|b\.\w+|cbnz)\s", inner)[0]
            assert len(re.findall(multiply_add, inner)) >= tile.rows * tile.vectors >= 8
            assert not re.search(spill, inner)


@pytest.mark.parametrize("half", [oarlock.float16, oarlock.bfloat16], ids=str)
@pytest.mark.parametrize("target", [NEON, AVX2], ids=["neon", "avx2"])
def test_halves_call_no_library(target, half):
    plan = Plan(CpuBackend(target), exact_sizes=True)
    wide, x, out = (plan.empty((19, 19), dtype) for dtype in (oarlock.float64, half, half))
    plan.copy(x, wide)
    matmul(plan, out, x, x)
    plan.copy(wide, out)
    for launch in plan.steps:
        source = generate(launch.generator, launch.options, tuple(launch.sizes), target).finish()
        text = compiler._machine(target, 2).emit_assembly(llvm.parse_assembly(source))
        assert not re.search(r"\n\s+(callq?|bl)\s", text)


def test_the_fixed_native_code_compiles_for_aarch64(monkeypatch):
    monkeypatch.setattr(support, "this_machine", lambda: NEON)
    assert compiler.object_code(support._source(), 2, NEON)[18] == ELF_MACHINES[NEON]
