"""Optional extras: ``interop.dask`` and ``interop.torch``. Nothing else in the package imports them."""
