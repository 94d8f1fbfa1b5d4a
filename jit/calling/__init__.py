"""Round a call of a captured function: its cache, its turn among threads, and the ways back to eager mode."""
