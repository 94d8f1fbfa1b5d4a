"""The symbolic state of each tensor: its value in the graph, its views and its gradient."""
