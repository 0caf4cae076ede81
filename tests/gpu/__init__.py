"""Checks of the Triton back end: on CUDA tensors, or on CPU tensors under ``TRITON_INTERPRET=1``.

``make gpu`` runs them where there is a GPU, and ``tests/test_gpu.py`` in the interpreter. They use only
``unittest``, so that a machine needs nothing more than the package does.
"""
