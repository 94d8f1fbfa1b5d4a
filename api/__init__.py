"""oarlock."""
