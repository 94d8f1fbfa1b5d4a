"""A write to a part of a large tensor allocates little, and does what a write of the whole would."""

import threading
import tracemalloc

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits

SHAPE = (2, 1024, 16)


def captured(function):
    return paddle.jit.to_static(function, full_graph=True)


def assign(key):
    def write(table, index, rows, at):
        table[key(index, at)] = rows[0, 0]

    return write


def decode(table, index, rows, at):
    for layer in range(2):
        table[layer][at : at + 2] = rows[layer]
        rows = rows + table[layer, : at + 1].sum(0)
    return rows, table[:, at] + 1, table[1, 3:5] + 1


def change_the_operands_too(table, index, rows, at):
    rows += 1
    table[:, index] = rows
    index += 1
    rows += 1


def move_rows(table, index, rows, at):
    table[0, 1:3] = table[0, :2]
    table[1, at] += table[0, 2]


def write_both_ways(table, index, rows, at):
    table[0, index] = rows[0]
    table[:, at] = 5


WRITES = {
    "slice": assign(lambda index, at: (1, slice(at, at + 2))),
    "backwards": assign(lambda index, at: (0, slice(8, 2, -2))),
    "index": assign(lambda index, at: (slice(None), index)),
    "two_indices": assign(lambda index, at: (index % 2, index)),
    "scatter": lambda table, index, rows, at: table[1].scatter_(index, rows[0]).shape,
    "scatter_sums": lambda table, index, rows, at: (
        table[1].scatter_(index * 0, rows[0], overwrite=False).shape
    ),
    "index_add": lambda table, index, rows, at: table.index_add_(index, 1, rows).shape,
    "index_fill": lambda table, index, rows, at: table.index_fill_(index, 1, 3.0).shape,
    "put_along": lambda table, index, rows, at: (
        table.put_along_axis_(index[None, :, None], 2.0, 1, "add").shape
    ),
    "decode": decode,
    "operands": change_the_operands_too,
    "move_rows": move_rows,
    "both_ways": write_both_ways,
}
every_write = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
in_both_modes = pytest.mark.parametrize(
    "wrap", [lambda function: function, captured], ids=["eager", "captured"]
)


def operands(shape=SHAPE):
    rng = np.random.default_rng(0)
    table, rows = (paddle.to_tensor(rng.random(size, np.float32)) for size in (shape, (2, 2, 16)))
    return table, paddle.to_tensor([7, -3]), rows


@every_write
@pytest.mark.parametrize("strided", [False, True], ids=["dense", "strided"])
def test_a_graph_writes_what_eager_mode_does(write, strided):
    def run(function):
        whole, index, rows = operands((2, 2048, 16) if strided else SHAPE)
        table = whole[:, ::2] if strided else whole
        view = table[1]
        return [function(table, index, rows, at) for at in (0, 3, 4, 1023 - 1)], whole, view, index, rows

    assert_same_bits(run(captured(write)), run(write))


def test_the_size_of_the_tensor_may_vary():
    function = captured(decode)
    for length in (1024, 7, 9, 2000):
        ours, theirs = operands((2, length, 16)), operands((2, length, 16))
        assert_same_bits([function(*ours, 4), ours], [decode(*theirs, 4), theirs])
    assert function.stats.captures < 4


@every_write
@in_both_modes
def test_no_copy_of_the_tensor_is_made(write, wrap):
    function, arguments = wrap(write), operands((2, 100_000 + list(WRITES.values()).index(write), 16))
    write(*operands(), 0)
    tracemalloc.start()
    try:
        for at in (2, 3):
            function(*arguments, at)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < arguments[0].size * 4 // 3


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32", "complex64"])
@pytest.mark.parametrize(
    "name, arguments",
    [
        ("scatter", lambda x, index: (index, x[1:5], False)),
        ("scatter", lambda x, index: (index, x[:4])),
        ("index_add", lambda x, index: (index, 1, x[:, :4])),
        ("put_along_axis", lambda x, index: (index[:, None], x[:4], 0, "mean")),
    ],
)
def test_the_form_in_place_gives_what_the_pure_one_does(name, arguments, dtype):
    x, index = (paddle.arange(36) * 7 % 11).reshape([6, 6]).astype(dtype), paddle.to_tensor([2, 1, 2, -1])
    expected = getattr(paddle, name)(x, *arguments(x, index))
    assert_same_bits(getattr(x, f"{name}_")(*arguments(x, index)), expected)


@in_both_modes
def test_an_index_out_of_range_raises_and_writes_nothing(wrap):
    function, (table, index, rows) = wrap(WRITES["index_add"]), operands()
    function(table, index, rows, 0)
    before = table.clone()
    with pytest.raises(IndexError, match="index 1024 is out of range for axis 1"):
        function(table, paddle.to_tensor([0, 1024]), rows, 0)
    assert_same_bits(table, before)


@in_both_modes
@pytest.mark.parametrize("kept", ["before", "inside"])
def test_a_backward_pass_notices_the_write(wrap, kept):
    def step(table, index, rows, weight):
        table[:, index] = rows
        return (table[0, :9] * weight).sum() if kept == "inside" else None

    function, (table, index, rows) = wrap(step), operands()
    weight = paddle.ones([16]).requires_grad_()
    loss = function(table, index, rows, weight) or (table * weight).sum()
    function(table, index, rows, weight)
    with pytest.raises(RuntimeError, match="overwritten in place"):
        loss.backward()


def test_threads_lose_no_update():
    table, index, _ = operands()
    function, ones = captured(lambda: table[0].scatter_(index, table[0, index] + 1).shape), paddle.ones(SHAPE)
    table.set_value(ones)
    threads = [threading.Thread(target=lambda: [function() for _ in range(100)]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert table[0, index].unique().tolist() == [301]
