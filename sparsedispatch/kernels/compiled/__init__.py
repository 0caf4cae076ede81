"""Numba kernels. Importing any module here loads the compiler, so callers use `tiers.compiled`.

A cached kernel is compiled again when its file changes, or any module that it imports by a relative name.
The cache misses for a closure over another kernel, so what a kernel calls is a `helper` or is `inline`.
"""
