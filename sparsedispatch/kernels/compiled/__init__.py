"""Numba kernels. Importing any module here loads the compiler, so callers import them inside functions.

Numba's disk cache goes stale when a callee in another file changes, and misses for a closure over another
compiled function. So a kernel's helpers use `inline`, and live in its own file.
"""
