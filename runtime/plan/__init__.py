"""What an op's native work is made of, on any device: strided views, fused loops and kernel launches."""
