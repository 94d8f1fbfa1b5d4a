"""The generated function that serves each later call: the guards, the graph, then the effects."""
