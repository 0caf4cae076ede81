"""Exact computations on storage, written once over the primitives of `backends`.

They know nothing of operators, and trust their input. An algorithm never writes to an operand unless its
name says so, and asks its `Guard` before any allocation that can outgrow its operands.
"""
