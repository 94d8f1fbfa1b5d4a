"""Runs converted code on symbolic values, and turns what it does into a graph, guards and effects."""
