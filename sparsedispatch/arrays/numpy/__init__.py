"""NumPy's protocols. `functions`, `ufuncs` and `fallback` serve Array; the other modules build on it."""
