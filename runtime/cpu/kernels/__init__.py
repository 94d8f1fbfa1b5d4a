"""Kernel generators. Each serves eager mode with run-time sizes and graphs with fixed ones."""
