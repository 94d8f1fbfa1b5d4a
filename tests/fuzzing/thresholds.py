"""Has small tensors, loops and models treated as large ones are. None of that may change a result."""

import contextlib
from unittest import mock

from oarlock.jit.capture.entry import packed_writes, updates
from oarlock.jit.capture.outside import guard_table, guards
from oarlock.jit.execution import size_versions, variant
from oarlock.jit.transforms import long_loops, partial_writes
from oarlock.jit.transforms.functional import batching, segments, vectorizing
from oarlock.runtime import memory
from oarlock.runtime.cpu import chains, row_tiling
from oarlock.runtime.cpu.kernels import contraction, convolution, loops, matmul, rows
from oarlock.runtime.plan import views
from oarlock.runtime.schedule import groups, scheduler, writing

_LOW = {
    groups: {"LARGE": 4, "_MOST_NODES": 7, "_MOST_LOADS": 4},
    views: {"_TYPICAL_SIZE": 2},
    writing: {"_LEAST_RUN": 2},
    row_tiling: {"_TILES_PER_THREAD": 2},
    chains: {
        "_LEAST_BYTES": 0,
        "_LEAST_LOCAL_BYTES": 0,
        "_MOST_WORK_PER_BYTE": 1000,
        "_TILE_BYTES": (32, 256),
        "_LEAST_TILE_BYTES": 0,
    },
    contraction: {
        "MOST_UNIT_ROWS": 16,
        "_LEAST_SUMS": 1,
        "_MOST_WARM_BYTES": 0,
        "_LEAST_MASKED": 2,
        "_LEAST_FOR_LAST_ROWS": 0,
    },
    convolution: {"_LEAST_READ_IN_PLACE": 0, "_CROWDING_PITCH": 8, "_LEAST_BY_MARGINS": 0},
    matmul: {"_LEAST_WIDENED_COLUMNS": 2, "_CROWDING_PITCH": 8, "_LEAST_CROWDED_DEPTH": 2},
    partial_writes: {"LEAST_ELEMENTS": 0},
    size_versions: {"SECONDS_A_NODE": 0},
    long_loops: {"BUDGET": 0, "SMALL_TURN": 0, "_FIRST_SEGMENT": 1},
    scheduler: {"_LEAST_TAKEN_OVER": 0},
    rows: {"_LEAST_LINES": 2},
    loops: {"_LEAST_SHORT_ROWS": 2},
    segments: {"_LARGE_BYTES": 0, "_LEAST_TURNS": 2},
    batching: {"_MOST_SMALL": 1},
    vectorizing: {"_MOST_UNGUARDED": 0},
    packed_writes: {"_FEWEST": 1},
    updates: {"_MOST_SPELLED_OUT": 0},
    variant: {"_MOST_SPELLED_OUT": 0},
    guard_table: {"_FEWEST_ROWS": 1},
    guards: {"_MOST_COMPARED_IN_PAIRS": 1},
    memory: {"POOLED_BYTES": 16},
}


@contextlib.contextmanager
def thresholds(are_low):
    with contextlib.ExitStack() as stack:
        for module, values in _LOW.items() if are_low else ():
            stack.enter_context(mock.patch.multiple(module, **values))
        yield
