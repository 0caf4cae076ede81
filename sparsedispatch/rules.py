"""Storage-type inference rules, for the ``storage`` argument of ``register``."""

from .core.rules import allow_dense_input, dense_result, same_storage

__all__ = ["allow_dense_input", "dense_result", "same_storage"]
