"""`explain` and `profile`: what a captured function does, and where its time goes."""
