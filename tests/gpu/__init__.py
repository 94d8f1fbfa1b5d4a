"""A GPU for the tests: an emulation, a double of CuPy, or the real one. See docs/gpu.md."""
