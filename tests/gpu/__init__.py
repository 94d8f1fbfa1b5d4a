"""The GPU back end: checked without a GPU, and on one where there is one. See docs/gpu.md."""
