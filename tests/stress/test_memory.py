"""Memory stays flat, and goes back when a function is dropped."""

import gc
import weakref

import pytest

import oarlock
from oarlock.runtime.cpu import compiler, executable

RESIDENT = """
    def megabytes():
        return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
"""


@pytest.mark.parametrize("captured, steps", [("step", 100_000), ("relax", 10_000)])
def test_memory_is_flat_over_many_steps_with_changing_batch_sizes(run, captured, steps):
    script = f"""
    net = oarlock.nn.Linear(4, 4)
    optimizer = oarlock.optimizer.SGD(1e-4, net.parameters())

    def relax(x):
        turns = oarlock.zeros([])
        while turns < 2:
            x, turns = oarlock.tanh(net(x)), turns + 1
        return x.square().mean()

    def step(x):
        relax(x).backward()
        optimizer.step()
        optimizer.clear_grad()

    {captured} = function = oarlock.jit.to_static({captured}, full_graph=True)
    data, marks = oarlock.rand([300, 4]), []
    for turn in range({steps}):
        step(data[: 1 + turn * 37 % 300])
        if turn in (2000, {steps - 1}):
            marks.append(megabytes())
    print(marks[1] - marks[0] < 1, function.stats.captures <= 4, function.stats.eager_calls)
    """
    assert run(RESIDENT + script) == "True True 0"


def test_dropping_a_function_frees_its_graphs_and_its_code(monkeypatch):
    def body(x):
        while x.sum() < 40:
            x = oarlock.tanh(x) * 1.0625 + x
        return x

    def use():
        x = oarlock.ones([13]).requires_grad_()
        function = oarlock.jit.to_static(body, full_graph=True)
        function(x).sum().backward()
        return function

    body(oarlock.ones([13]).requires_grad_()).sum().backward()  # eager mode keeps its kernels
    made, load, construct = [], compiler.load, executable.CpuExecutable.__init__
    note = lambda thing: made.append(weakref.ref(thing)) or thing
    monkeypatch.setattr(compiler, "load", lambda *args: note(load(*args)))
    monkeypatch.setattr(
        executable.CpuExecutable, "__init__", lambda self, graph: construct(note(self), graph)
    )
    function = use()
    gc.collect()
    assert len(made) > 4 and all(ref() is not None for ref in made)
    del function
    gc.collect()
    gc.collect()
    assert [ref() for ref in made] == [None] * len(made)
