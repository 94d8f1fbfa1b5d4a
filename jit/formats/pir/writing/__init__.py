"""Writes a closed function as a program of Paddle's. `model.pair_bytes` is the way in."""
