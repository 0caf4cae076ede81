"""Count the calls of MXNet's dispatch table that run without a fallback, there and here.

Usage: python -m scripts.mxnet_coverage TABLE

The table has a row for each operator, set of attributes and combination of storage types, as recorded from
MXNet 1.9.1. Each row with a sparse input and an operator of ours is run on finite values, under a trace.
It is a CSV file with these columns, and is not part of this repository:

    op,attrs,inputs,shapes,dispatch
    elemwise_add,{},csr|dense,5x4|5x4,fcompute_ex
"""

import argparse
import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import sparsedispatch as sd

from .mxnet_calls import INDICES, translate


class Coverage(NamedTuple):
    rows: int  # with a sparse input and an operator of ours
    ours: int  # of those, the rows that ran without a fallback
    theirs: int  # of those, the rows for which MXNet has a sparse kernel
    theirs_in_all: int  # the same among all rows with a sparse input
    failures: list[str]


def _inputs(row: dict[str, str]) -> Iterator[sd.Array]:
    """Yield values in which the second row is absent. Dense ones have no zeros, and so can divide."""
    rng = np.random.default_rng(0)
    for position, (stype, axes) in enumerate(
        zip(row["inputs"].split("|"), row["shapes"].split("|"), strict=True)
    ):
        shape = tuple(map(int, axes.split("x")))
        is_index = position == INDICES.get(row["op"])
        values = rng.integers(0, 4, shape).astype(float) if is_index else rng.uniform(0.1, 0.9, shape)
        if stype != "dense":
            values[1:2] = 0
        yield sd.array(values, stype=stype)


def measure(table: Path) -> Coverage:
    with table.open(newline="") as file:
        sparse = [
            row for row in csv.DictReader(file) if {"csr", "row_sparse"} & set(row["inputs"].split("|"))
        ]
    rows = [(row, call) for row in sparse if (call := translate(row["op"]))]
    ours, failures = 0, []
    for row, call in rows:
        try:
            with sd.config(fallback="ignore"), np.errstate(all="ignore"), sd.trace() as calls:
                call(*_inputs(row), **json.loads(row["attrs"]))
        except Exception as error:
            failures.append(f"{row['op']} {row['attrs']} on {row['inputs']}: {error!r}")
        else:
            ours += not calls.fallbacks
    theirs = sum(row["dispatch"] == "fcompute_ex" for row, _ in rows)
    return Coverage(
        len(rows), ours, theirs, sum(row["dispatch"] == "fcompute_ex" for row in sparse), failures
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path)
    found = measure(parser.parse_args().table)
    for failure in found.failures:
        print(failure)
    print(f"{found.rows} rows have a sparse input and an operator of ours; {len(found.failures)} fail here.")
    print(
        f"Without a fallback: {found.ours} here, {found.theirs} in MXNet ({found.ours / found.theirs:.2f}x)."
    )
    print(
        f"Over all its operators, MXNet has {found.theirs_in_all} ({found.ours / found.theirs_in_all:.2f}x)."
    )
    return int(bool(found.failures))


if __name__ == "__main__":
    raise SystemExit(main())
