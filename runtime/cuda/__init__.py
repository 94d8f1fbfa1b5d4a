"""NVIDIA GPUs: CUDA C from the ops' own formulas, compiled and launched through CuPy."""
