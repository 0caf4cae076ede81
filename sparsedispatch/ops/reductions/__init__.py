"""Reductions over any axes, and the operators that rescale by one."""
