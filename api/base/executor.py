"""The older path to the executor and its scopes."""

from oarlock.static import Executor, global_scope, scope_guard

__all__ = ["Executor", "global_scope", "scope_guard"]
