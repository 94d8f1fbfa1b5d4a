"""The steps that `oarlock.func` is made of: their definitions in Python, and the passes that a capture runs instead."""

from . import handlers as _handlers  # noqa: F401  # which gives capture the passes
