"""The generated kernels. Each gives the bits of its namesake in `cpu.kernels`, apart from cuBLAS products."""
