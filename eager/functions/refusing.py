"""How library code that capture converts, as it does the user's, says that it cannot join a graph."""

from ..core.mode import state


def refuse_in_graph(why: str) -> None:
    """Does nothing in eager mode."""
    if state.tracer is not None:
        state.tracer.refuse(why)
