"""The scheduler alone: small graphs, a back end that only notes what it is asked for, and no generated code."""

import inspect
import itertools

import numpy as np
import pytest

from oarlock.runtime.dtypes import float32, int64
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Region, Value
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import SIZE, TensorType
from oarlock.runtime.ir.verifier import verify
from oarlock.runtime.ops import products, reductions
from oarlock.runtime.ops.movement import Span
from oarlock.runtime.ops.op import REGISTRY
from oarlock.runtime.plan.plan import Backend, Launch, OpKernels
from oarlock.runtime.plan.views import Buffer
from oarlock.runtime.schedule.arena import Shelf, lay_out
from oarlock.runtime.schedule.blocks import TAKE_OVER, InstructionStep
from oarlock.runtime.schedule.scheduler import Scheduler

REDUCTIONS = {reductions.REDUCERS[op]: op.name for op in (reductions.sum, reductions.max)}


def note(plan, text, views, overlays=()):
    plan.launch(note, (text,), views, [], 1, 0, overlays=overlays)


def names_in(fused):
    """The ops of a loop, and then its reductions. A loop without either is a fill or a copy."""
    ops = [step.kind.name for step in fused.steps if not isinstance(step.kind, str)]
    return [*ops, *(REDUCTIONS[reducer] for _, reducer, _ in fused.reductions)]


def note_product(plan, out, x, y):
    note(plan, "matmul", [x, y, out])


def note_product_and_loop(plan, out, x, y, fused):
    views = [view for view in fused.views if view.buffer is not out.buffer]
    note(plan, " ".join(["matmul", *names_in(fused)]), [x, y, *views])
    return True


class NotingBackend(Backend):
    kernels = {products.matmul: OpKernels(note_product, note_product_and_loop)}
    target = each_matrix = None

    def loop(self, plan, fused):
        views = [*fused.views, *(view for *_, view in fused.reductions)]
        note(plan, " ".join(names_in(fused)) or ("copy" if fused.loads else "fill"), views, fused.overlays())

    def copy(self, plan, target, source):
        note(plan, "copy", [source, target])


class Graph(Builder):
    """`g.tanh(x)` appends the op of that name."""

    def __getattr__(self, name):
        return lambda *inputs, **attrs: self.apply(REGISTRY[name], inputs, attrs)

    def total(self, x, axis):
        return self.sum(x, axes=(axis, axis + 1), keep=True)

    def columns(self, x, start, count, step=1):
        """8 x 8 zeros, with `x` in these columns."""
        return self.embed(x, shape=(8, 8), window=(Span(0, 8), Span(start, count, step)))


# A function's parameters are float32 tensors of these shapes, `i` holds integers, and `n` is a size.
SHAPES = {"x": (8, 8), "y": (8, 8), "row": (8,), "half": (8, 4), "large": (256, 256)}


def scheduled(function):
    """The block, and the layout of its buffers."""
    n = Value(SIZE)
    types = {name: TensorType(shape, float32) for name, shape in SHAPES.items()}
    types |= {"i": TensorType((8,), int64), "ragged": TensorType((Sym.of(n), 8), float32)}
    names = list(inspect.signature(function).parameters)[1:]
    values = [n if name == "n" else Value(types[name]) for name in names]
    graph = Graph(Region([n, *(value for value in values if value is not n)]))
    with graph.activated():
        results = function(graph, *[Sym.of(n) if value is n else value for value in values])
    graph.region.results = results if isinstance(results, list) else [results]
    verify(graph.region)
    scheduler = Scheduler(NotingBackend())
    block = scheduler.run(graph.region, [True] * len(graph.region.results))
    return block, lay_out(block, scheduler.boxed)


def launches(block):
    """What each launch does, in order, with a list for each region of a branch or a loop."""
    found = []
    for step in block.steps:
        if type(step) is Launch:
            found.append(step.options[0])
        elif type(step) is InstructionStep:
            found += map(launches, step.blocks)
    return found


def table(**rows):
    return pytest.mark.parametrize(("function", "expected"), rows.values(), ids=rows)


def transposed(g, x):
    return g.transpose(x, perm=(1, 0))


def softmax(g, x):
    weights = g.exp(g.subtract(x, g.max(x, axes=(1, 2), keep=True)))
    return g.divide(weights, g.total(weights, 1))


def unused_quotient(g, i):
    g.floor_divide(i, i)
    return g.add(i, i)


def centred(g, x):
    """The first value is needed by two loops."""
    doubled = g.add(x, x)
    return g.subtract(doubled, g.total(doubled, 1))


def long_chain(g, x):
    for _ in range(100):
        x = g.negative(x)
    return x


@table(
    chain=(lambda g, x, y: g.tanh(g.add(x, y)), ["add tanh"]),
    two_groups_merge=(lambda g, x, y: g.multiply(g.exp(x), g.tanh(y)), ["exp tanh multiply"]),
    two_results=(lambda g, x: [h := g.exp(x), g.tanh(h)], ["exp tanh"]),
    unrelated=(lambda g, x, y: [g.exp(x), g.tanh(y)], ["exp", "tanh"]),
    broadcast_operand=(lambda g, x, row: g.tanh(g.add(x, row)), ["add tanh"]),
    smaller_value_has_its_own_loop=(lambda g, x, row: g.add(x, g.exp(row)), ["exp", "add"]),
    number=(lambda g, x: g.add(x, g.full(shape=(8, 8), value=2.0, dtype=float32)), ["add"]),
    array=(lambda g, x: g.add(x, g.constant(value=np.ones(8, "float32"))), ["add"]),
    views_are_strides=(lambda g, x: g.exp(g.window(transposed(g, x), window=(Span(0, 8), 2))), ["exp"]),
    view_ends_a_group=(lambda g, x: g.tanh(g.reshape(g.exp(x), shape=(64,))), ["exp", "tanh"]),
    axis_of_one_does_not=(lambda g, x: g.tanh(g.reshape(g.exp(x), shape=(8, 1, 8))), ["exp tanh"]),
    result_has_its_own_memory=(lambda g, x: g.reshape(x, shape=(64,)), ["copy"]),
    reduction_joins=(lambda g, x: g.total(g.square(x), 1), ["square sum"]),
    reduction_ends_a_group=(softmax, ["max", "subtract exp sum", "divide"]),
    same_axes=(lambda g, x: [g.total(h := g.exp(x), 1), g.max(h, axes=(1, 2), keep=True)], ["exp sum max"]),
    other_axes=(lambda g, x: [g.total(h := g.exp(x), 1), g.total(h, 0)], ["exp sum", "sum"]),
    product_leads=(lambda g, x, y, row: g.relu(g.add(g.matmul(x, y), row)), ["matmul add relu"]),
    product_reads_memory=(lambda g, x, y: g.matmul(g.exp(x), y), ["exp", "matmul"]),
    one_product_to_a_group=(lambda g, x, y: g.add(g.matmul(x, y), g.matmul(y, x)), ["matmul", "matmul add"]),
    product_takes_no_reduction=(lambda g, x, y: g.total(g.matmul(x, y), 1), ["matmul", "sum"]),
    unused_fault_still_runs=(unused_quotient, ["floor_divide", "add"]),
    small_value_is_stored=(centred, ["add sum", "subtract"]),
    large_value_is_computed_again=(lambda g, large: centred(g, large), ["add sum", "add subtract"]),
    long_chain_is_cut=(long_chain, [" ".join(["negative"] * count) for count in (96, 4)]),
    open_size=(lambda g, ragged, row: g.tanh(g.add(ragged, row)), ["add tanh"]),
    branch=(
        lambda g, n, x: g.tanh(*g.branch(n > 2, lambda: [g.exp(g.square(x))], lambda: [g.negative(x)])),
        [["square exp"], ["negative"], "tanh"],
    ),
)
def test_fusion(function, expected):
    block, _ = scheduled(function)
    assert launches(block) == expected


def two_slices(first, second):
    """What the gradients of two slices add up to."""
    return lambda g, half: g.add_to_window(
        g.columns(g.exp(half), *first), g.tanh(half), window=(Span(0, 8), Span(*second))
    )


@table(
    computed_parts=(lambda g, x, y: g.concat(g.exp(x), g.tanh(y), axis=1), (["exp", "tanh"], 0)),
    given_part=(lambda g, x, y: g.concat(g.exp(x), y, axis=0), (["exp", "copy"], 0)),
    product=(lambda g, x, y: g.concat(g.matmul(x, y), y, axis=1), (["matmul", "copy"], 0)),
    part_that_is_read_too=(
        lambda g, x: g.concat(h := g.exp(x), g.matmul(h, x), axis=0),
        (["exp", "matmul"], 0),
    ),
    # The second part has `+ 0.0` for the zeros that it is added to.
    side_by_side=(two_slices((0, 4), (4, 4)), (["exp", "tanh add"], 0)),
    gaps_are_zeroed_first=(lambda g, half: g.columns(g.exp(half), 2, 4), (["fill", "exp"], 0)),
    # A loop stores only runs of neighbours, so these parts pass through the arena, one after the other.
    interleaved=(two_slices((0, 4, 2), (1, 4, 2)), (["exp", "tanh", "copy", "add"], 256)),
    overlapping=(two_slices((0, 4), (3, 4)), (["fill", "exp", "tanh", "copy", "add"], 384)),
    open_size=(lambda g, ragged: g.concat(g.exp(ragged), ragged, axis=1), (["exp", "copy", "copy"], 0)),
)
def test_in_place_concatenation(function, expected):
    """The launches, and the bytes of the arena. One 8 x 8 tensor has 256."""
    block, layout = scheduled(function)
    assert (launches(block), layout.size) == expected


def powers(count):
    def function(g, x):
        h = x
        for _ in range(count):
            h = g.matmul(h, x)
        return h

    return function


@table(
    operands_and_results_are_outside=(lambda g, x, y: g.tanh(g.add(x, y)), (0, 0)),
    one_temporary=(powers(2), (256, 0)),
    two_alternate=(powers(6), (512, 0)),
    three_alive_at_once=(lambda g, x, y: g.matmul(g.matmul(g.exp(x), g.exp(y)), x), (768, 0)),
    loop_overwrites_its_dead_operand=(lambda g, x: g.matmul(softmax(g, x), x), (256 + 2 * 64, 0)),
    open_size_is_on_the_heap=(lambda g, ragged, x: g.matmul(g.exp(ragged), x), (0, 1)),
    # The result of each side, and the branch's own.
    branch_results_are_on_the_heap=(
        lambda g, n, x: g.tanh(*g.branch(n > 2, lambda: [g.exp(x)], lambda: [g.negative(x)])),
        (0, 3),
    ),
)
def test_arena(function, expected):
    """The bytes of the arena, and the number of buffers on the heap."""
    _, layout = scheduled(function)
    assert (layout.size, len(layout.boxed)) == expected


def written_in_a_branch(is_read_later):
    def function(g, n, x, row):
        (old,) = g.branch(n > 2, lambda: [g.exp(x)], lambda: [g.negative(x)])
        (new,) = g.branch(n > 3, lambda: [g.update(old, row, window=(0, Span(0, 8)))], lambda: [old])
        return g.add(new, old if is_read_later else x)

    return function


@pytest.mark.parametrize("is_read_later", [False, True])
def test_a_write_in_a_branch_takes_over_a_box_that_nothing_reads_later(is_read_later):
    block, layout = scheduled(written_in_a_branch(is_read_later))
    cond = [step for step in block.steps if type(step) is InstructionStep][-1]
    (write,) = [step for step in cond.blocks[0].steps if type(step) is InstructionStep]
    assert write.node.op is TAKE_OVER
    assert (write.operands[0] in layout.deaths.get(write, ())) is not is_read_later


@pytest.mark.parametrize("seed", range(20))
def test_buffers_that_are_alive_together_never_meet(seed):
    rng, shelf = np.random.default_rng(seed), Shelf()
    alive, together = [], set()
    for _ in range(60):
        if alive and rng.random() < 0.45:
            shelf.free(alive.pop(rng.integers(len(alive))))
        else:
            alive.append(buffer := Buffer(int(rng.choice([0, 1, 17, 1000, 4096])), float32))
            shelf.place(buffer, buffer.size, None, ())
            together.update(itertools.combinations(alive, 2))
    for buffer in alive:
        shelf.free(buffer)
    offsets, size = shelf.arranged()
    ends = {buffer: offset + 4 * buffer.size for buffer, offset in offsets.items()}
    assert all(offset % 64 == 0 for offset in offsets.values()) and max(ends.values()) <= size
    assert all(ends[a] <= offsets[b] or ends[b] <= offsets[a] for a, b in together)
