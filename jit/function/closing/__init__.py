"""Turns a finished capture into a closed function. `closer.py` has the order of the steps."""
