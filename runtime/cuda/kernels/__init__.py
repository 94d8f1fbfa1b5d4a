"""The generated kernels. Each gives the bits of its namesake in `cpu.kernels`, where that has one."""
