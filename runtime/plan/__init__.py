"""What an op's native work is made of, on any device: strided views, fused loops, element formulas and launches."""
