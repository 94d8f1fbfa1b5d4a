"""Rewrites a function's syntax so that capture can follow it. The meaning lives in `jit.capture.python.runtime`."""
