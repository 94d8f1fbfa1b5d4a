"""Internal: dtypes, op declarations, the graph IR, and the code generator that both modes share."""
