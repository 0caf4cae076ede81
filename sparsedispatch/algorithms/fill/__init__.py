"""Algorithms for csr_fill. Each treats the stored entries with those for csr, and the fill with NumPy."""
