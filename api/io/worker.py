"""What runs inside a worker process. It answers each request with exactly one reply, in order.

Requests are taken and replies sent on threads of their own, so the worker reads ahead while the loader is
busy, and notices that the loader has gone even when the dataset is stuck.
"""

from __future__ import annotations

import contextlib
import dataclasses
import multiprocessing
import os
import pickle
import random
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import numpy as np

import oarlock
from oarlock.eager.core import fusing

from . import channel
from .dataloader.collate import arrays_in, as_arrays
from .reader import Reader

GRACE_SECONDS = 0.5  # how long a dismissed worker may take to end by itself
_SECONDS_OP_BY_OP = 2.0  # a worker's graphs go with it, as a rule after one pass, so a brief one makes none


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    """A worker's place among the others. `dataset` is its own copy, and `seed` is shared by all of them."""

    id: int
    num_workers: int
    dataset: Any
    seed: int


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Describes the loader's worker that this code runs in; None in any other process."""
    return _info


def serve(
    connection: socket.socket,
    reader: Reader,
    info: WorkerInfo,
    initialise: Callable[[int], Any] | None,
    default_dtype: str,
) -> None:
    """A request is `(epoch, indices)`; its reply is `(batch, None)` or `(None, exception)`."""
    global _info
    _info = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the main process's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    fusing.compiler.not_before = time.monotonic() + _SECONDS_OP_BY_OP
    oarlock.set_default_dtype(default_dtype)
    oarlock.seed(info.seed + info.id)
    random.seed(info.seed + info.id)
    np.random.seed(np.random.SeedSequence([info.id, info.seed]).generate_state(4))

    requests: SimpleQueue[channel.Message | None] = SimpleQueue()
    replies: SimpleQueue[channel.Message] = SimpleQueue()
    dismissed = threading.Event()
    threading.Thread(target=_take_requests, args=(connection, requests, dismissed), daemon=True).start()
    threading.Thread(target=_send_replies, args=(connection, replies), daemon=True).start()

    current = None
    while (request := requests.get()) is not None and not dismissed.is_set():
        try:
            if initialise is not None:  # until it succeeds, its error is the reply
                initialise(info.id)
                initialise = None
            epoch, indices = channel.unpacked(request)
            if epoch != current:
                current, reader.stream = epoch, None
            batch = as_arrays(reader.read(indices), reader.gives_fresh_batches)
            replies.put(channel.packed((batch, None), arrays_in(batch)))
        except Exception as error:
            replies.put(_error_reply(error, info.id))


def _take_requests(
    connection: socket.socket, requests: SimpleQueue[channel.Message | None], dismissed: threading.Event
) -> None:
    parent, parent_id = multiprocessing.parent_process(), os.getppid()

    def check_parent() -> None:
        if os.getppid() != parent_id or not (parent and parent.is_alive()):
            raise EOFError

    with contextlib.suppress(EOFError):
        while True:
            requests.put(channel.receive(connection, check_parent))
    dismissed.set()
    requests.put(None)
    time.sleep(GRACE_SECONDS)
    os._exit(0)


def _send_replies(connection: socket.socket, replies: SimpleQueue[channel.Message]) -> None:
    while True:
        channel.send(connection, replies.get())


def _error_reply(error: Exception, worker: int) -> channel.Message:
    trace = "".join(traceback.format_exception(error)).rstrip()
    try:
        portable = pickle.loads(pickle.dumps(error))
    except Exception:
        portable = RuntimeError(f"{type(error).__name__}: {error}")
    if isinstance(portable, StopIteration):
        portable = RuntimeError("worker_init_fn raised StopIteration")
    portable.add_note(f"\nRaised in DataLoader worker {worker}:\n{trace}")
    return [pickle.dumps((None, portable))]
