"""Matrix products that give NumPy's values on every storage type.

`stored` multiplies what two matrices store, and `nonfinite` adds the nans of ``0 * inf`` and ``0 * nan``.
`matrices` joins the two, and `stacks` reduces other shapes to it.
"""
