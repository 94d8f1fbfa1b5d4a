"""Op declarations, a module for each family."""
