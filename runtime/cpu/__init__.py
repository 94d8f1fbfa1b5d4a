"""The CPU back end: LLVM code generation and the worker pool."""
