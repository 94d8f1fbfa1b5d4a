"""Checks ranges of seeds in child processes, so that a crash or a hang is a finding like any other."""

import gc
import multiprocessing
import signal
import time
from collections import Counter

from oarlock.runtime.cpu import thread_tuning

from .generating import generate
from .guards import Guards
from .modes import Difference, check
from .shrinking import shrink

_CHUNK = 200  # programs for one process
_MOST_SECONDS = 60  # of processor time, for one program


def side_of(seed):
    return ("after", "before")[seed % 2]


def _serve(connection, guarded):
    if guarded:  # no kernel has run yet, so this also has the threads share the smallest ones
        thread_tuning.GRAIN, thread_tuning.FINE_GRAIN = 16, 1
    guards = Guards() if guarded else None
    while True:
        task, side = connection.recv()
        signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS)
        started = time.process_time()
        if guards:
            guards.begin(side)
            gc.freeze()
        try:
            answer = generate(task) if isinstance(task, int) else check(task)
        except Difference as difference:
            answer = difference.kind, str(difference)
        except Exception as error:
            answer = f"the harness raises {type(error).__name__}", repr(error)
        connection.send((answer, time.process_time() - started))


class Worker:
    """A child that generates and checks programs. Another takes its place when it dies."""

    def __init__(self, guarded):
        self.guarded, self.seconds, self._process = guarded, 0.0, None

    def ask(self, task, side):
        """A seed's program, or a program's counts; or else `(kind, message)`."""
        if self._process is None:
            context = multiprocessing.get_context("fork")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, self.guarded), daemon=True)
            self._process.start()
            theirs.close()
        self._connection.send((task, side))
        try:
            answer, seconds = self._connection.recv()
        except EOFError:
            code = self.stop()
            return ("the process dies", f"the process dies with status {code}")
        self.seconds += seconds
        return answer

    def stop(self):
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.join()
            return process.exitcode


def _is_failure(answer):
    return type(answer) is tuple


def _reproducer(worker, program, side, kind):
    def still_fails(candidate):
        answer = worker.ask(candidate, side)
        return _is_failure(answer) and answer[0] == kind

    program = shrink(program, still_fails)
    answer = worker.ask(program, side)
    return f"{answer[1] if _is_failure(answer) else 'It does not fail every time.'}\ncheck({program!r})"


def run(seeds, guarded=False, shrinks=True):
    """Prints each failure, and gives the counts. The caller must not have run a kernel if it is `guarded`."""
    worker, counts = Worker(guarded), Counter()
    for seed in seeds:
        side = side_of(seed)
        answer = program = worker.ask(seed, side)
        if not _is_failure(program):
            answer = worker.ask(program, side)
        counts["programs"] += 1
        if _is_failure(answer):
            counts["failures"] += 1
            print(
                f"seed {seed}{f', with guard pages {side}' * guarded}: {answer[1].splitlines()[0]}",
                flush=True,
            )
            if shrinks and answer is not program:
                print(f"{_reproducer(worker, program, side, answer[0])}\n", flush=True)
        else:
            counts += answer
        if counts["programs"] % _CHUNK == 0:
            worker.stop()
    worker.stop()
    counts["processor seconds"] = round(worker.seconds)
    return counts
