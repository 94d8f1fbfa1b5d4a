"""Turns a graph into launches, for any device: fusion, in-place concatenation and the arena."""
