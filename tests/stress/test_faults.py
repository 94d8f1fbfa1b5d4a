"""What goes wrong in machine code becomes eager mode's error, and the function works again afterwards."""

import numpy as np
import pytest

import oarlock
from bits import assert_same_bits

MANY = 400_000  # elements, which the worker threads share


def straight(risky, x, key):
    return risky(x, key)


def in_a_loop(risky, x, key):
    turn, total = oarlock.zeros([], "int64"), risky(x, key * 0 + 1)
    while turn < 3:
        if turn == 2:
            total = total + risky(x, key)
        turn += 1
    return total


def unused(risky, x, key):
    risky(x, key)
    return x + 1


FAULTS = {
    "index": (lambda x, key: x[key], MANY, IndexError),
    "negative index": (lambda x, key: oarlock.gather(x, key), -MANY - 1, IndexError),
    "write": (lambda x, key: oarlock.scatter(x, key, x), 2**40, IndexError),
    "position": (lambda x, key: x[int(key[-1])], MANY, IndexError),
    "division": (lambda x, key: x // key, 0, ZeroDivisionError),
    "remainder": (lambda x, key: x % key, 0, ZeroDivisionError),
    "number": (lambda x, key: x * (5 // int(key[-1])), 0, ZeroDivisionError),
}


@pytest.mark.parametrize("where", [straight, in_a_loop, unused])
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_the_error_of_eager_mode(name, where):
    risky, bad, error = FAULTS[name]
    captured = oarlock.jit.to_static(where, full_graph=True)
    x, good = oarlock.arange(MANY), np.ones(MANY, "int64")
    wrong = oarlock.to_tensor(np.append(good[1:], bad))  # the end is where the workers begin
    for _ in range(2):
        with pytest.raises(error) as eagerly:
            where(risky, x, wrong)
        with pytest.raises(error) as natively:
            captured(risky, x, wrong)
        assert str(natively.value) == str(eagerly.value)
        before = captured.stats.host_ops
        assert_same_bits(
            captured(risky, x, oarlock.to_tensor(good)), where(risky, x, oarlock.to_tensor(good))
        )
        assert captured.stats.host_ops == before
    assert (captured.stats.captures, captured.stats.eager_calls) == (1, 0)


def test_the_least_integer_divided_by_minus_one_does_not_trap():
    function = lambda x, y: (x // y, x % y)
    x, y = oarlock.to_tensor([-(2**63), 7]), oarlock.to_tensor([-1, -1])
    assert_same_bits(oarlock.jit.to_static(function, full_graph=True)(x, y), function(x, y))


@pytest.mark.parametrize("size", [2**44, 2**61, 2**63 - 1])
@pytest.mark.parametrize("where", [straight, in_a_loop])
def test_a_size_beyond_memory_is_a_memory_error(where, size):
    risky = lambda x, key: oarlock.full([int(key)], 1.0).cumsum(0)[-1] * x
    captured, x = oarlock.jit.to_static(where, full_graph=True), oarlock.ones([])
    with pytest.raises(MemoryError):
        captured(risky, x, oarlock.to_tensor(size))
    assert_same_bits(captured(risky, x, oarlock.to_tensor(5)), where(risky, x, oarlock.to_tensor(5)))


@pytest.mark.parametrize("side", [2**22, 2**31])
@pytest.mark.parametrize("keeps", [True, False], ids=["result", "arena"])
def test_a_fixed_size_beyond_memory_is_a_memory_error(side, keeps):
    def outer(x):
        table = x.expand([side, side]).cumsum(0)
        return table if keeps else table[-1, -1]

    with pytest.raises(MemoryError):
        oarlock.jit.to_static(outer, full_graph=True)(oarlock.ones([1]))


def test_a_loop_that_outgrows_memory_leaks_nothing(run):
    script = """
    import resource

    @oarlock.jit.to_static(full_graph=True)
    def double(x, times):
        while times > 0:
            x, times = oarlock.concat([x, x + 1]), times - 1
        return x[-1]

    x = oarlock.zeros([1000])
    double(x, oarlock.to_tensor(1))
    pages = int(open("/proc/self/statm").read().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * os.sysconf("SC_PAGE_SIZE") + (400 << 20),) * 2)
    for _ in range(3):
        try:
            double(x, oarlock.to_tensor(40))
        except MemoryError:
            print(int(double(x, oarlock.to_tensor(15))), end=" ")
    """
    assert run(script) == "15 15 15"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["eager", "captured"])
def test_more_than_two_to_the_31_elements_index_correctly(mode):
    count = 2**31 + 2**16

    def look(x, places):
        table = x.reshape([-1, 2**16])
        return x[places], x.max(), table.max(1)[-2:], table.max(0)[-2:], table.T[-1, -1], (x[1:] + 1)[-3:]

    x = oarlock.from_dlpack(np.zeros(count, "uint8"))
    x[-1], x[2**31] = 9, 5
    function = oarlock.jit.to_static(look, full_graph=True) if mode == "captured" else look
    found = function(x, oarlock.to_tensor([count - 1, 2**31, 2**31 - 1, -1]))
    assert [part.tolist() for part in found] == [[9, 5, 0, 9], 9, [0, 9], [0, 9], 9, [1, 1, 10]]


def test_a_variable_that_a_host_level_branch_left_unbound_is_not_read(run):
    script = """
    @oarlock.jit.to_static(input_spec=[oarlock.static.InputSpec([None])], full_graph=True)
    def function(x, turns):
        if x[0] > 0:
            y = x * 2
            print(end="")
        while turns > 0:
            y, turns = x + turns, turns - 1
        return y.max()

    print(float(function(-oarlock.ones([30_000_000]), oarlock.ones([]))))
    """
    assert run(script) == "0.0"


def test_an_infinity_does_not_hang_an_svd(run):
    script = """
    x = oarlock.to_tensor([[float("inf"), 2, 3], [4, 5, 6], [7, 8, 10]])
    for function in (oarlock.linalg.svd, oarlock.linalg.pinv, lambda x: oarlock.linalg.norm(x, "nuc", [0, 1])):
        try:
            function(x)
        except ValueError as error:
            print("infinity" in str(error), end=" ")
    """
    assert run(script) == "True True True"
