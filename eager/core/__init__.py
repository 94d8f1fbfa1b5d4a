"""What a tensor is, and the one path by which an op runs."""
