"""What surrounds a call of a captured function: its cache, its history, and the ways back to eager mode."""
