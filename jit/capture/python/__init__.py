"""Python's own operations on symbolic values. Converted code calls `runtime`, which leads to the rest."""
