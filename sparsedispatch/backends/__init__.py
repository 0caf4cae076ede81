"""Typed primitives, each with a NumPy form and a compiled one. `tiers.pick` chooses between them.

A primitive knows buffers and nothing of exactness, limits or operators, and trusts its input.
"""
