"""Runs converted code on symbolic values, and turns what it does into a graph, guards and effects."""

from oarlock.runtime.roles import Role

__role__ = Role.CAPTURE
