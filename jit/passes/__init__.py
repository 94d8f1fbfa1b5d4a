"""Exact rewrites of graphs: none of them changes a bit of any result."""
