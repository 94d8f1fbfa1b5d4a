"""What every device shares: strided views, fused loops, the schedule of a graph and the layout of its memory."""
