"""Linear algebra on small matrices, as straight-line code on an entry in each register. Every device runs this code."""

MOST_ROWS = 8  # and columns
