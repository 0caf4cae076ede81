"""Exact, visible and fast arithmetic on mixed dense, row_sparse and csr arrays."""
