"""Exceptions and context managers."""

import contextlib

import pytest
from language import matches_eager
from trial import table

import oarlock as paddle

PROGRAMS, program = table()


class Diverged(ArithmeticError):
    def __init__(self, value):
        super().__init__("diverged")
        self.value = value


@program
def handlers(x):
    log = []
    try:
        try:
            if x.sum() > 5:
                raise Diverged(x * 2)
            if x.sum() < -1:
                raise KeyError("low")
        except (KeyError, IndexError) as error:
            raise ValueError("wrapped") from error
        else:
            log.append(1)
        finally:
            log.append(2)
    except Diverged as error:
        return error.value, log, str(error)
    except ValueError as error:
        return x, log, repr(error.__cause__)
    return -x, log, ""


@program
def errors_from_python_itself(x):
    out = []
    for attempt in (lambda: {}["k"], lambda: [][0], lambda: None.v, lambda: int("x"), lambda: x.reshape([2])):
        try:
            attempt()
        except Exception as error:
            out.append((type(error), str(error)))
    return out


@program
def division_by_a_zero_from_a_tensor(x):
    try:
        return x * (1 / int(x[0]))
    except ZeroDivisionError:
        return x


@program
def index_from_a_tensor_out_of_range(x):
    try:
        return [x, -x][int(x[0])]
    except IndexError:
        return x * 0


@program
def finally_and_jumps(x):
    for v in x:
        try:
            if v < 0:
                continue
            if v > 2:
                break
            x = x + v
        finally:
            x = x * 2
    return x


@program
def name_of_an_error_is_deleted(x):
    error = None
    try:
        raise ValueError
    except ValueError as error:  # noqa: F841
        pass
    try:
        return error
    except NameError:
        return x


@contextlib.contextmanager
def logged(log, name):
    log.append(name)
    try:
        yield len(log)
    finally:
        log.append(f"/{name}")


@program
def generator_context_managers(x):
    log = []
    with logged(log, "a") as depth, logged(log, "b"), contextlib.nullcontext(3) as k:
        if x.sum() > 0:
            return x * depth * k, log
    return x, log


@program
def error_through_a_generator_context_manager(x):
    log = []
    try:
        with logged(log, "a"):
            if x.sum() > 0:
                raise ValueError
    except ValueError:
        x = -x
    return x, log


@program
def suppress_and_exit_stack(x):
    log = []
    with contextlib.suppress(KeyError):
        if x.sum() > 0:
            raise KeyError
        x = x * 2
    with contextlib.ExitStack() as stack:
        stack.enter_context(logged(log, "a"))
        stack.callback(log.append, "done")
    return x, log


@program
def gradient_modes(x):
    with paddle.no_grad():
        y = x * 2 if x.sum() > 0 else x * 3
        with paddle.enable_grad():
            z = x * y
    return y, z, paddle.is_grad_enabled()


@contextlib.contextmanager
def forgiving(log):
    try:
        yield
    except KeyError:
        log.append(1)
    else:
        log.append(2)


@program
def generator_context_manager_that_handles(x):
    log = []
    for k in range(3):
        with forgiving(log):
            if x[k] < 0:
                raise KeyError
            if x[k] > 4:
                break
            x = x + 1
    return x, log


@program
def generator_context_manager_in_a_tensor_loop(x):
    log = []
    while x.abs().sum() > 1:
        with forgiving(log), paddle.amp.auto_cast(enable=False):
            assert x.sum() < 100
            x = x / 2
    return x, log


@program
def message_with_a_number(x):
    try:
        raise ValueError("bad", float(x[0]))
    except ValueError as error:
        return str(error), error.args[1], f"{error!r}"


@program
def notes_and_bare_raise(x):
    try:
        try:
            if x.sum() > 0:
                raise KeyError("k")
        except KeyError as error:
            error.add_note("n")
            raise
    except LookupError as error:
        return -x, error.__notes__
    return x, []


def positive(value):
    if value < 0:
        raise ValueError("negative")
    return value


@program
def generators_handle_errors_that_depend_on_a_tensor(x):
    def handled():
        for value in x:
            try:
                yield positive(value)
            except ValueError:
                yield value * 0

    def suppressed():
        with contextlib.suppress(ValueError):
            yield positive(x[1])

    return list(handled()), next(handled()), list(suppressed())


test_program_matches_eager = matches_eager(PROGRAMS)


def test_an_exception_leaves_with_its_fields():
    def function(x):
        error = OSError(2, "absent", "a") if x.sum() > 0 else OSError(13, "denied", "b")
        return error, StopIteration(3), ImportError("no", name="c")

    error, stop, missing = paddle.jit.to_static(function, full_graph=True)(paddle.ones([2]))
    assert (error.errno, error.filename, stop.value, missing.name) == (2, "a", 3, "c")


def test_an_outside_exception_is_not_given_a_cause_during_capture():
    def function(x):
        if x.sum() > 0:
            raise error from ValueError()

    error = KeyError(1)
    with pytest.raises(paddle.jit.CaptureError, match="is given a cause"):
        paddle.jit.to_static(function, full_graph=True)(-paddle.ones([2]))
    assert error.__cause__ is None


def checked_square(x):
    with paddle.no_grad():
        if x.sum() > 1e6:
            raise ValueError("too large")
    return x * x, x


def test_a_list_made_after_a_possible_raise_belongs_to_its_path():
    """The exception's traceback reaches that list, which must not make it count as older than the branch."""

    def function(x):
        x.stop_gradient = False
        a, b = checked_square(x)
        return a, b, [a * 2]

    captured = paddle.jit.to_static(function, backend="reference", full_graph=True)
    assert captured(paddle.full([1], 3.0))[2][0].item() == 18


def test_a_message_with_values_in_it_leaves_the_other_path_in_machine_code():
    def function(x):
        if x.sum() > 10:
            raise ValueError(f"{x.shape[0]} rows, from {x[0, 0].item():.1f}")
        return x * 2

    captured = paddle.jit.to_static(
        function, input_spec=[paddle.static.InputSpec([None, 3])], full_graph=True
    )
    captured(paddle.ones([2, 3]))
    assert (captured.stats.native_calls, captured.stats.eager_calls) == (1, 0)
    with pytest.raises(ValueError, match=r"5 rows, from 2\.0"):
        captured(paddle.full([5, 3], 2.0))
