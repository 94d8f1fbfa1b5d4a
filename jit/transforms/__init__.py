"""Passes from graph to graph: analyses, exact rewrites and reverse-mode gradients."""
