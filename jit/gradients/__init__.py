"""Gradients of graphs, added up in the order in which the tape would add them."""
