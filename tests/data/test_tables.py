import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctjax.data import read_csv, tables, write_csv


def test_numbers_stay_numbers_and_formulas_become_text(tmp_path):
    values = [
        -0.1,
        np.float32(-2.5),
        np.int64(3),
        True,
        None,
        np.nan,
        "=1+1",
        " @SUM(A1)",
        "a;-2",
        "007",
        "B-30",
    ]
    write_csv(tmp_path / "t.csv", [{"k": k, "=value": value} for k, value in enumerate(values)])
    with (tmp_path / "t.csv").open(newline="") as file:
        cells = [row[1] for row in csv.reader(file)]
    assert cells == [
        "'=value",
        "-0.1",
        "-2.5",
        "3",
        "1",
        "",
        "",
        "'=1+1",
        "' @SUM(A1)",
        "a;'-2",
        "007",
        "B-30",
    ]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.text("=+-@'\";,\t\r\n aé", max_size=6).map(str.strip), min_size=1, max_size=4))
def test_any_text_comes_back(tmp_path_factory, texts):
    path, rows = tmp_path_factory.getbasetemp() / "t.csv", [{"k": "1", "text": text} for text in texts]
    write_csv(path, rows)
    assert read_csv(path) == rows


def test_rows_may_differ_in_their_keys(tmp_path):
    write_csv(tmp_path / "t.csv", [{"a": 1}, {"b": 2, "a": 3}], columns=["c"])
    assert (tmp_path / "t.csv").read_text().split() == ["c,a,b", ",1,", ",3,2"]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    class Unprintable:
        def __str__(self):
            raise KeyboardInterrupt

    write_csv(tmp_path / "t.csv", [{"a": 1, "b": 2}])
    with pytest.raises(KeyboardInterrupt):
        write_csv(tmp_path / "t.csv", [{"a": Unprintable()}])
    assert [read_csv(path) for path in tmp_path.iterdir()] == [[{"a": "1", "b": "2"}]]


def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 5)
    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="limit"):
        read_csv(tmp_path / "t.csv")
