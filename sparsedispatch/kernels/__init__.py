"""Computations on storage. They know nothing of operators, and trust their input.

Each module holds a NumPy or SciPy path, and imports its Numba twin from `compiled` only when
`tiers.use_compiled` says so. Both give the same pattern. A kernel never writes to an operand unless its
name says so, and asks its `Guard` before any allocation that can outgrow its operands.
"""
