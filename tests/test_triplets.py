"""Matrices from the columns of tables."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsedispatch as sd

from .support.checks import assert_equals

COLUMNS = {
    "list": list,
    "tuple": tuple,
    "numpy": np.array,
    "objects": lambda items: np.array(items, object),
    "pandas": pd.Series,
    "pandas index": pd.Index,
    "pandas nullable": pd.array,
    "pandas categories": lambda items: pd.Series(items, dtype="category"),
    "polars": pl.Series,
    "polars categories": lambda items: pl.Series(
        items, dtype=pl.Categorical if str in map(type, items) else None
    ),
    "arrow": pa.array,
    "arrow chunks": lambda items: pa.chunked_array([pa.array(items)[:1], pa.array(items)[1:]]),
    "arrow dictionary": lambda items: pa.array(items).dictionary_encode(),
}
KINDS = [st.text("abZé", max_size=2), st.integers(-3, 3), st.integers(-(2**63), 2**63 - 1), st.floats(-1, 1)]


@pytest.mark.parametrize("column", COLUMNS)
@settings(max_examples=15)
@given(st.data())
def test_entries_add_up_at_their_sorted_labels(column, data):
    kinds = [data.draw(st.sampled_from(KINDS)) for _ in range(2)]
    entries = data.draw(st.lists(st.tuples(*kinds, st.integers(-9, 9)), min_size=1, max_size=12))
    rows, columns, values = map(list, zip(*entries, strict=True))
    x, row_labels, column_labels = sd.from_triplets(*map(COLUMNS[column], (rows, columns)), values)
    assert (row_labels.tolist(), column_labels.tolist()) == (sorted(set(rows)), sorted(set(columns)))
    expected = np.zeros(x.shape, int)
    for row, place, value in entries:
        expected[sorted(set(rows)).index(row), sorted(set(columns)).index(place)] += value
    assert x.stype == "csr"
    assert_equals(x, expected)


@pytest.mark.parametrize("column", [pd.Series, pd.array, pl.Series, pa.array, np.array])
def test_values_from_any_column_are_copied(column):
    values = column([1.5, 2.5])
    x = sd.from_triplets([0, 1], [0, 0], values)[0]
    x *= 2
    assert (x.tolist(), np.asarray(values).tolist()) == ([[3], [5]], [1.5, 2.5])


def test_polars_labels_that_share_a_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(pl.Series, "hash", lambda column: pl.Series([7] * len(column)))
    x, rows, _ = sd.from_triplets(pl.Series(["b", "a", "b"]), [0, 0, 0])
    assert (x.tolist(), rows.tolist()) == ([[1], [2]], ["a", "b"])


def test_values_may_be_numbers_held_as_objects():
    x = sd.from_triplets([0, 0], [0, 1], pd.Series([1, 2.5], dtype=object))[0]
    assert (x.tolist(), x.dtype) == ([[1, 2.5]], np.float64)


def test_values_default_to_one_and_unused_categories_are_dropped():
    rows = pd.Categorical(["b", "a", "b"], ["z", "b", "a"])
    x, row_labels, column_labels = sd.from_triplets(rows, pl.Series(["u"] * 3, dtype=pl.Enum(["v", "u"])))
    assert_equals(x, [[1.0], [2]])
    assert (row_labels.tolist(), column_labels.tolist()) == (["a", "b"], ["u"])


@pytest.mark.parametrize(
    "labels",
    [
        [datetime.date(2020, 1, 2), datetime.date(1999, 5, 5)],
        np.array(["2020-01-02", "1999-05-05"], "M8[D]"),
        np.array([2**64 - 1, 2**64 - 2], "uint64"),
        np.array([3, -4], "int8"),
        np.array([b"b", b"a"]),
        np.array(["b", "a"], "T"),
        [(1, "b"), (1, "a")],
        [2**70, 0.5],
        [True, False],
    ],
    ids=str,
)
def test_labels_of_any_sortable_kind(labels):
    x, found, _ = sd.from_triplets(labels, [0, 0], [1, 2])
    assert (x.tolist(), list(found)) == ([[2], [1]], [labels[1], labels[0]])


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (pa.DictionaryArray.from_arrays([0, 1], [2**62 + 1, 2**62, None]), [2**62, 2**62 + 1]),
        (pa.array([bytes([k] * 16) for k in (1, 0)], pa.uuid()), [uuid.UUID(int=0), uuid.UUID("01" * 16)]),
        (pl.Series([2**100 + 1, 2**100], dtype=pl.Int128), [2**100, 2**100 + 1]),
        (np.array([(1, 3), (1, 2)], "i,i"), [(1, 2), (1, 3)]),
        ([2**63, -1], [-1, 2**63]),
    ],
)
def test_labels_that_no_plain_dtype_holds(column, labels):
    x, found, _ = sd.from_triplets(column, [0, 0], [1, 2])
    assert (x.tolist(), repr(found.tolist())) == ([[2], [1]], repr(labels))


@pytest.mark.parametrize("column", [list, pd.Series, pl.Series, pa.array])
def test_decimal_values_become_floats(column):
    x = sd.from_triplets([0, 0], [0, 1], column([Decimal("1.25"), Decimal("2.00")]))[0]
    assert_equals(x, [[1.25, 2]])


def test_labels_that_share_a_hash_stay_apart():
    assert hash(-1) == hash(-2)
    x, found, _ = sd.from_triplets([-1, -2, -1], [0, 0, 0])
    assert (x.tolist(), found.tolist()) == ([[1], [2]], [-2, -1])


def test_many_labels_outgrow_the_first_hash_table(path, rng):
    rows = rng.integers(-5000, 5000, 30_000) << 40
    x, found, _ = sd.from_triplets(rows, [str(k % 2) for k in range(len(rows))])
    assert [found.tolist(), x.sum(axis=1).tolist()] == [
        part.tolist() for part in np.unique(rows, return_counts=True)
    ]


def test_no_entries():
    x, row_labels, column_labels = sd.from_triplets([], np.array([], int))
    assert (x.shape, len(row_labels), len(column_labels)) == ((0, 0), 0, 0)


@pytest.mark.parametrize(
    "labels",
    [
        *(make([first, None]) for make in COLUMNS.values() for first in ("a", 1)),
        ["a", float("nan")],
        ["a", pd.NA],
        np.array([1, np.nan]),
        pa.array([1, np.nan]),
        np.array(["2020", "NaT"], "M8[Y]"),
        np.ma.array([1, 2], mask=[False, True]),
    ],
    ids=lambda labels: type(labels).__name__,
)
def test_a_missing_label_is_an_error(labels):
    with pytest.raises(ValueError, match="from_triplets: columns: the label at position 1 is missing"):
        sd.from_triplets([0, 1], labels)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        (([1, 2], [1]), ValueError, "2 rows, 1 columns"),
        (([1], [1], [1, 2]), ValueError, r"values of shape \(2,\)"),
        (([1], [1], ["1"]), TypeError, "values: dtype"),
        (([1, 2], [1, 2], ["1", "#N/A"]), TypeError, "values: '#N/A' at position 1 is not a number"),
        (([1, 2], [1, 2], [1, None]), TypeError, "values: None at position 1 is not a number"),
        (([1, "a"], [1, 2]), TypeError, "rows: .*not supported between"),
        (("ab", [1, 2]), TypeError, "rows: .*not str"),
        ((np.eye(2), [1, 2]), ValueError, "1-D"),
    ],
)
def test_bad_arguments(arguments, error, cause):
    with pytest.raises(error, match=cause):
        sd.from_triplets(*arguments)


TABLES = {
    "header": b"user,item,rating\n1,7,2.5\n2,8,4\n",
    "semicolons": b'"user";"item";"rating"\r\n1;7;2.5\r\n2;8;4\r\n',
    "pandas' index": b",user,item,rating\n0,1,7,2.5\n1,2,8,4\n",
    "pandas' index and tabs": b"\tuser\titem\trating\n0\t1\t7\t2.5\n1\t2\t8\t4\n",
    "R's row names": b'"","user","item","rating"\n"1",1,7,2.5\n"2",2,8,4\n',
    "times": b"1,7,2.5,2020-01-01 12:30:00\n2,8,4,2020-01-01 12:31:00\n",
    "edge list": b"# FromNodeId\tToNodeId\n1\t7\n2\t8\n",
    "spaces": b"% weighted\n1 7 2.5\n2  8 4\n",
    "parquet": pd.DataFrame({"user": [1, 2], "item": [7, 8], "rating": [2.5, 4]}).to_parquet(),
}


@pytest.mark.parametrize("read", [sd.load, sd.read_libsvm])
@pytest.mark.parametrize("name", TABLES)
def test_the_error_for_a_table_gives_the_lines_that_read_it(tmp_path, read, name):
    (tmp_path / "table").write_bytes(TABLES[name])
    with pytest.raises(ValueError, match="run: ") as refusal:
        read(tmp_path / "table")
    exec(str(refusal.value).partition("run: ")[2], scope := {"pandas": pd, "sd": sd})
    assert (scope["rows"].tolist(), scope["columns"].tolist()) == ([1, 2], [7, 8])
    assert scope["x"].tolist() == ([[1, 0], [0, 1]] if name == "edge list" else [[2.5, 0], [0, 4]])


def test_a_csv_whose_first_rows_differ_in_width_gets_those_lines_too(tmp_path):
    (tmp_path / "a.csv").write_text('user,item,rating\n"two\nlines",7,2.5\n')
    with pytest.raises(ValueError, match=r"pandas\.read_csv.*sd\.from_triplets"):
        sd.load(tmp_path / "a.csv")


def test_a_first_line_of_names_may_be_an_entry(tmp_path):
    (tmp_path / "edges").write_text("ant bee\nbee cat\n")
    with pytest.raises(ValueError, match="add header=None if its first line is an entry"):
        sd.load(tmp_path / "edges")
