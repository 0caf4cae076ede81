"""Operators."""

__all__: list[str] = []
