"""Static programs."""
