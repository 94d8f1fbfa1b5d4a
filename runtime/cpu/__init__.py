"""The CPU back end: LLVM code generation, the worker pool and the cache of compiled code."""
