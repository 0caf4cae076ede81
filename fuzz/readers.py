"""Fuzz every file reader, guided by coverage. It needs ``pip install atheris``, and is not part of CI.

    python -m fuzz.readers CORPUS_FOLDER [-max_total_time=600] [other libFuzzer flags]

Any input must give valid arrays or a one-line ValueError with a place, and each scanner's forms must agree.
"""

import os
import sys
import tempfile
from pathlib import Path

import atheris


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as cache:
        # A stray read or write in the scanner then raises. Numba's cache does not tell the two builds apart.
        os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=cache)
        with atheris.instrument_imports(include=["sparsedispatch.io", "sparsedispatch.storage.checks"]):
            from tests.support import files

            samples = files.samples()
            for data in samples.values():  # The readers are imported at their first use.
                files.read_or_refuse(data)
        files.check_libsvm_parsers_agree(files.LIBSVM, "float64")
        files.check_matrix_market_parsers_agree(files.COORDINATE)

    def check(data: bytes) -> None:
        files.read_or_refuse(data)
        dtype = ("float64", "float32", "float16", "int16", "uint64")[len(data) % 5]
        files.check_libsvm_parsers_agree(data, dtype)
        files.check_matrix_market_parsers_agree(data)

    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    for name, data in samples.items():
        (corpus / name.replace(" ", "_")).write_bytes(data)
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
