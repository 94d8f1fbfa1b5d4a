"""A signal handler runs between any two steps of Python. What it raises is for the caller of oarlock, so no
`except` clause on the way may take it for a failure of the work that was interrupted."""

from __future__ import annotations

import contextlib
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

Setting = Callable[[], contextlib.AbstractContextManager[object]]
Handler = Callable[[int, FrameType | None], object]
_SIGNALS = tuple(signal.valid_signals())


class Interruption(BaseException):
    """Carries a handler's exception to the end of a `passing_through` block."""


def _python_handlers() -> dict[int, Handler]:
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    return {n: h for n, h in handlers.items() if callable(h) and h is not signal.default_int_handler}


class _Relay:
    """Takes the place of a handler."""

    def __init__(self, handler: Handler, setting: Setting) -> None:
        self.handler, self.setting, self.is_active = handler, setting, True

    def __call__(self, number: int, frame: FrameType | None) -> object:
        if not self.is_active:  # a handler has kept this one, and put it back later
            return self.handler(number, frame)
        try:
            with self.setting():
                return self.handler(number, frame)
        except BaseException as error:
            raise Interruption(error) from None


@contextlib.contextmanager
def passing_through(setting: Setting = contextlib.nullcontext) -> Iterator[None]:
    """Inside this block, handlers run under `setting()`, and `except Exception` does not see what they raise."""
    handlers = _python_handlers() if threading.current_thread() is threading.main_thread() else {}
    if any(type(handler) is _Relay and handler.is_active for handler in handlers.values()):
        yield  # a block further out does it
        return
    relays = {number: _Relay(handler, setting) for number, handler in handlers.items()}
    try:
        try:
            for number, relay in relays.items():
                signal.signal(number, relay)
            yield
            return
        finally:
            for relay in relays.values():
                relay.is_active = False
            for number, handler in handlers.items():
                if signal.getsignal(number) is relays[number]:
                    signal.signal(number, handler)
    except Interruption as interruption:
        error = interruption.args[0]
    raise error


def is_from_handler(error: BaseException) -> bool:
    """Tells afterwards, for code that is too quick to set up `passing_through`.

    A handler's frame is known by its code, or by its argument, which is the frame that it interrupted.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if len(frames) < 2:
        return False
    codes = [getattr(handler, "__code__", None) for handler in _python_handlers().values()]
    for interrupted, frame in zip(frames, frames[1:]):
        values = list(frame.f_locals.values())
        values += [item for value in values if type(value) is tuple for item in value]  # as in `*args`
        if frame.f_code in codes or any(value is interrupted for value in values):
            return True
    return False
