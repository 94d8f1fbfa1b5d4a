"""Python that runs when the graph does, on objects that are rebuilt from the graph's values."""
