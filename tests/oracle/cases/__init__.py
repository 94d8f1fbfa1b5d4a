"""One module for each area. Each has `cases = Cases()`."""
