"""Arrays as the chunks of ordinary ``dask.array`` arrays. Dask does all scheduling and transport."""

from ...errors import require

require("dask.array", "dask")

from .blocks import from_array, matmul  # noqa: E402
from .h5ad import read_h5ad  # noqa: E402
from .libsvm import read_libsvm  # noqa: E402
from .moments import var  # noqa: E402
from .workers import configure  # noqa: E402

__all__ = ["configure", "from_array", "matmul", "read_h5ad", "read_libsvm", "var"]
