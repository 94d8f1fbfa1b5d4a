"""Tensor functions with Paddle's signatures, written over ops so that they capture and differentiate."""
