"""The closed function: a graph with its inputs, writes and aliases, which stands without its Python source."""
