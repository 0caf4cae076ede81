"""Benchmarks of sparsedispatch beside SciPy, PyTorch, GraphBLAS and MKL. Run ``python -m benchmarks -h``."""
