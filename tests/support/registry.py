"""The operators that come with the package, under their own names, before any test registers more."""

import sparsedispatch as sd

BUILT_IN = {op.name: op for op in sd.operators().values()}
