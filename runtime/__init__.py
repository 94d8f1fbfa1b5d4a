"""Internal: dtypes, op declarations, the graph IR, and the code generator that both modes share."""

from .roles import Role

__role__ = Role.RUNTIME
