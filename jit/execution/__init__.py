"""Runs graphs: native stretches where it can, and the host level around them."""
