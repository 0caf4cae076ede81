"""Kernels that move stored values to other positions, and compute nothing."""
