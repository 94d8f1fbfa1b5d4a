"""`jit.explain`."""

from __future__ import annotations

from collections.abc import Callable

from oarlock.eager.core.mode import state
from oarlock.eager.serialization.files import PathLike, file_name, replacing

from .findings import Findings, find
from .page import as_frame, as_page
from .text import as_text


class Explanation:
    """What a call would do. `str()` gives it as text, and a notebook shows its page."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    def __repr__(self) -> str:
        return as_text(self._findings)

    def html(self) -> str:
        """One page, with a drawing of the graph, that needs no script and no other file."""
        return as_page(self._findings)

    def save(self, path: PathLike) -> None:
        """Writes the page."""
        with replacing(file_name(path, "Explanation.save")) as (stream,):
            stream.write(self.html().encode())

    def _repr_html_(self) -> str:
        return as_frame(self._findings)


def explain(function: Callable[..., object], /, *args: object, **kwargs: object) -> Explanation:
    """Says what a call would do under `to_static`, and why the function's past captures happened.

    The call is captured and compiled but not made, so it has no side effects, and leaves the function's `stats` and
    captures as they are.

    Args:
        function: A function, a method, a Layer or a loaded model, with or without `to_static`.
        *args: The arguments of the call.
        **kwargs: Its keyword arguments.

    Returns:
        A report of the graph breaks, kernels, guards and graph. `str()` gives it as text, `.html()` as a web page, and
        `.save(path)` writes that page. A notebook displays it.

    Example:
        >>> import oarlock as paddle
        >>> @paddle.jit.to_static
        ... def pool(x, mode):
        ...     return x.sum() if mode == "sum" else x.mean()
        >>> _ = pool(paddle.ones([4]), "sum")
        >>> report = paddle.jit.explain(pool, paddle.ones([4]), "mean")
        >>> "`mode` was 'sum', and is now 'mean'" in str(report)
        True
    """
    if state.tracer is not None:
        raise RuntimeError("explain cannot be called inside a captured function or a static program")
    return Explanation(find(function, args, kwargs))
