"""The routes of each family of operators through csr_fill storage. `core.fills` says what a route is."""
