"""What capture reports to the user."""

from __future__ import annotations

import enum
import linecache

from oarlock.runtime.ir.graph import Location


class CallOut(enum.Enum):
    """Ordinary reasons for a statement to run in Python. They break a graph without a warning."""

    # A function under `not_to_static`, or a step of the library that only Python can do.
    MARKED = enum.auto()
    # Such as `x.numpy()[0]`.
    SIMPLE_READ = enum.auto()
    # An array or a NumPy scalar, which is a constant of a graph, has new values each time.
    CHANGING = enum.auto()
    # NumPy on a tensor's values, or C code with effects. `full_graph=True` refuses only these.
    OTHER = enum.auto()


class CaptureError(RuntimeError):
    """A function under `to_static(full_graph=True)` does something that a graph cannot do.

    Attributes:
        cause: What it does.
        location: Where: a record with `file`, `line` and `function`, or None.

    Example:
        >>> import oarlock as paddle
        >>> def peak(x):
        ...     return x / x.numpy().max()
        >>> try:
        ...     paddle.jit.to_static(peak, full_graph=True)(paddle.ones([3]))
        ... except paddle.jit.CaptureError as error:
        ...     print(error.location.function, "numpy()" in error.cause)
        peak True
    """

    call_out: CallOut | None = None
    break_line: int | None = None  # in the captured function itself, of the statement that led to `location`

    def __init__(self, cause: str, location: Location | None = None, way_out: str | None = None) -> None:
        super().__init__(cause, location)
        self.cause, self.location = cause, location
        self._way_out = way_out or "Write this step with tensor ops or move it out of the function"

    def describe(self) -> str:
        if self.location is None:
            return f"{self.cause}."
        text = linecache.getline(self.location.file, self.location.line).strip()
        return f"{self.cause}.\n  {self.location}:  {text}"

    def __str__(self) -> str:
        return (
            f"{self.describe()}\n{self._way_out}, "
            "or drop `full_graph=True` to let this statement run in Python."
        )


class ExportError(CaptureError):
    """The `CaptureError` of `jit.save` and `onnx.export`: a model does something that a file cannot hold.

    Example:
        >>> import oarlock as paddle
        >>> def noisy(x):
        ...     print(x)
        ...     return x + 1
        >>> paddle.jit.save(noisy, "noisy", [paddle.ones([2])])
        Traceback (most recent call last):
        oarlock.jit.errors.ExportError: The model cannot be exported: ...
    """

    def __str__(self) -> str:
        return f"The model cannot be exported: {self.describe()}"


class CaptureWarning(UserWarning):
    """A function under `to_static` runs partly or wholly in Python, or is being captured again and again.

    Example:
        >>> import warnings
        >>> import oarlock as paddle
        >>> warnings.simplefilter("error", paddle.jit.CaptureWarning)  # to fail on one, as in a test
        >>> paddle.jit.to_static(lambda x: eval("x + 1"))(paddle.ones([2]))
        Traceback (most recent call last):
        oarlock.jit.errors.CaptureWarning: ...
    """


def unbound_local(name: str) -> UnboundLocalError:
    """Python's own error, for a variable that converted code keeps in a cell."""
    return UnboundLocalError(f"cannot access local variable {name!r} where it is not associated with a value")


class Overtaken(Exception):
    """Internal. While a graph ran, other code changed the state that the call was about to update."""
