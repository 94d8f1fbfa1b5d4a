"""Streams, logs, copies and generators that outlive a loop."""

import collections
import contextlib
import copy
import gc
import io
import logging
import sys
import types

import numpy as np
import pytest
from trial import table

import oarlock as paddle
from wrappers import assert_same_as_eager

CASES, case = table()


class Tee:
    def __init__(self, *files):
        self.files = files

    def write(self, text):
        for file in self.files:
            file.write(text)

    def flush(self):
        pass


def metadata_of_copy(wrap, copier):
    ordered = collections.OrderedDict(a=1)
    ordered._metadata = {"version": 1}
    return wrap(lambda x: (x + 1, getattr(copier(ordered), "_metadata", None)))(paddle.ones([]))[1]


@case
def copies(wrap):
    return metadata_of_copy(wrap, copy.copy)


@case
def deep_copies(wrap):
    return metadata_of_copy(wrap, copy.deepcopy)


@case
def pushed_generator_kept(wrap):
    events = []

    def steps(x):
        try:
            for i in range(3):
                if x > i:
                    yield i
        finally:
            events.append("closed")

    @wrap
    def f(x):
        stream = steps(x)
        for _ in stream:
            break
        events.append("after")
        return x + 1

    f(paddle.to_tensor(2.0))
    gc.collect()  # what is left of a capture holds the generator until then
    return events


def is_result_off_the_tape(function):
    result = function(paddle.to_tensor(2.0, stop_gradient=False))
    gc.collect()  # ends the generator's `no_grad`
    return result.stop_gradient


@case
def pushed_generator_kept_no_grad(wrap):
    def steps(x):
        with paddle.no_grad():
            for i in range(3):
                if x > i:
                    yield i

    @wrap
    def f(x):
        stream = steps(x)
        for _ in stream:
            break
        return x + 1

    return is_result_off_the_tape(f)


@case
def print_to_python_stderr(wrap):
    @wrap
    def f(x):
        print("loss", x.item(), file=sys.stderr)
        return x + 1

    with contextlib.redirect_stderr(Tee(out := io.StringIO())):
        f(paddle.to_tensor(1.0)), f(paddle.to_tensor(2.0))
    return out.getvalue()


def formatted_log(name, form):
    logger, out = logging.getLogger(name), io.StringIO()
    handler = logging.StreamHandler(out)
    handler.setFormatter(logging.Formatter(form))
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(10)
    return logger, out


@case
def log_extra_written(wrap):
    logger, out = formatted_log("d", "%(step)s %(message)s")
    context = {"step": 0}

    @wrap
    def f(x):
        context["step"] += 1
        logger.info("hi", extra=context)
        return x + 1

    f(paddle.to_tensor(1.0)), f(paddle.to_tensor(1.0)), f(paddle.to_tensor(1.0))
    return out.getvalue()


@case
def log_extra_nested(wrap):
    logger, out = formatted_log("f", "%(seen)s %(message)s")
    seen = []

    @wrap
    def f(x):
        seen.append(1)
        logger.info("hi", extra={"seen": seen})
        return x + 1

    f(paddle.to_tensor(1.0)), f(paddle.to_tensor(1.0))
    return out.getvalue()


@case
def asarray_is_itself(wrap):
    @wrap
    def f(x):
        a = x.numpy()
        return np.asarray(a) is a

    return f(paddle.to_tensor([1.0]))


REFUSED = [pushed_generator_kept, pushed_generator_kept_no_grad, copies, deep_copies]


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
@pytest.mark.parametrize("run", CASES, ids=lambda run: run.__name__)
def test_it_does_what_it_does_eagerly(run):
    assert_same_as_eager(run, run in REFUSED)


HOLDERS = {
    "list": (lambda stream: [stream], lambda held: held[0]),
    "tuple": (lambda stream: (stream,), lambda held: held[0]),
    "attribute": (lambda stream: types.SimpleNamespace(stream=stream), lambda held: held.stream),
    "nothing": (lambda stream: None, None),
}


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
@pytest.mark.parametrize("holder", HOLDERS)
def test_leaving_a_loop_closes_a_generator_only_if_nothing_holds_it(holder):
    hold, take = HOLDERS[holder]

    def run(wrap):
        def steps(x):
            with paddle.no_grad():
                for i in range(3):
                    if x > i:
                        yield i

        @wrap
        def f(x):
            held = hold(steps(x))
            for _ in take(held) if take else steps(x):
                break
            return x + 1

        return is_result_off_the_tape(f)

    assert_same_as_eager(run, is_refused=take is not None, match="kept elsewhere")


def test_print_calls_str_once():
    def run(wrap):
        class Counted:
            calls = 0

            def __str__(self):
                self.calls += 1
                return "counted"

        class Lines(list):
            def write(self, text):
                self.append(text)

        item, out = Counted(), Lines()
        wrap(lambda x: print(item, file=out) or x + 1)(paddle.ones([]))
        return item.calls, out

    assert_same_as_eager(run)
