"""ARFF, .xlsx and Parquet files give the same data as the CSV file of their table."""

import gzip
import io
import re
import sys
import zipfile
from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet
from scipy import sparse

from svmcli.data import batches
from svmcli.errors import DataError
from svmcli.options import ReadOptions

ARFF_HEADER = "@relation r\n@attribute u numeric\n@attribute y {a, b}\n@data\n"


def dump_arff(typed_frame):
    lines = ["@relation table"]
    for name, cells in typed_frame.items():
        labels = "numeric" if cells.dtype.kind in "if" else "{" + ",".join(cells.dropna().unique()) + "}"
        lines.append(f"@attribute {name} {labels}")
    return "\n".join([*lines, "@data", typed_frame.to_csv(index=False, header=False, na_rep="?")]).encode()


def dump_workbook(**sheets):
    workbook, file = openpyxl.Workbook(), io.BytesIO()  # Its first sheet stays empty.
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(file)
    return file.getvalue()


def dump_xlsx(typed_frame):
    return dump_workbook(
        data=[list(typed_frame), *typed_frame.astype(object).where(typed_frame.notna(), None).values.tolist()]
    )


def replace_in_worksheets(content, pattern, replacement):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as original, zipfile.ZipFile(file, "w") as modified:
        for name in original.namelist():
            modified.writestr(name, re.sub(pattern, replacement, original.read(name)))
    return file.getvalue()


WRITERS = {
    "arff": dump_arff,
    "xlsx": dump_xlsx,
    "parquet": lambda typed_frame: typed_frame.to_parquet(row_group_size=9),
}


@pytest.fixture
def typed_frame(penguin_frame):
    return penguin_frame[::3].reset_index(drop=True)


def assert_same_data(actual, expected):
    assert actual.schema.features == expected.schema.features
    assert actual.schema.classes == expected.schema.classes
    assert_array_equal(actual.x, expected.x)
    assert_array_equal(actual.y, expected.y)


@pytest.mark.parametrize("name", WRITERS)
def test_same_data_as_csv(load_text, read_batches, typed_frame, name, monkeypatch):
    content, expected = WRITERS[name](typed_frame), load_text(typed_frame.to_csv(index=False))
    assert_same_data(load_text(content), expected)
    assert_same_data(load_text(gzip.compress(content)), expected)
    monkeypatch.setattr(batches, "MAX_BATCH_ROWS", 50)
    actual, _ = read_batches(content, expected.schema, with_target=True, keep=("year",))
    assert len(actual) == 3
    assert_array_equal(np.concatenate([batch.x for batch in actual]), expected.x)
    assert_array_equal(np.concatenate([batch.y for batch in actual]), typed_frame["species"])
    assert_array_equal(
        np.concatenate([batch.kept_columns["year"] for batch in actual]), typed_frame["year"].astype(str)
    )


@pytest.mark.parametrize("name", WRITERS)
def test_commands_read_standard_input(svmcli, typed_frame, tmp_path, name):
    content, model = WRITERS[name](typed_frame), tmp_path / "m.json"
    svmcli("fit", "-", "-o", model, stdin=content)
    expected = svmcli("predict", model, "-", "--decision", stdin=typed_frame.to_csv(index=False)).stdout
    assert svmcli("predict", model, "-", "--decision", stdin=content).stdout == expected


@pytest.mark.parametrize("name", WRITERS)
def test_corrupt_file_loads_or_raises_data_error(load_text, typed_frame, name):
    content, random = WRITERS[name](typed_frame[::8]), np.random.default_rng(0)
    with pytest.raises(DataError):
        load_text(content[:-9] if name != "arff" else content[:-3])
    for offset in random.integers(5, len(content), 25):
        try:
            dataset = load_text(content[:offset] + random.bytes(3) + content[offset + 3 :])
        except DataError as error:
            assert "data.csv" in str(error)
        else:
            assert len(dataset.y) > 10


@pytest.mark.parametrize(("name", "module"), [("xlsx", "openpyxl"), ("parquet", "pyarrow")])
def test_missing_extra_is_named(load_text, typed_frame, monkeypatch, name, module):
    content = WRITERS[name](typed_frame[:5])
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DataError, match=rf"{module}.*extra 'formats'.*\[formats\]"):
        load_text(content)


def test_arff_syntax(load_text):
    dataset = load_text(
        "% A comment, with commas\n\n@RELATION\t'my data'\n"
        "@ATTRIBUTE\t'owner\\'s share %'\tINTEGER % Not truncated.\n"
        "@attribute grade{1,2, 3}\n"
        "@attribute \"place name\" { 'a, b' , \"50% 'c'\", é }\n"
        "@attribute note string\n"
        '@attribute day date "dd/MM/yyyy HH:mm"\n'
        "@attribute class {1,2,3}\n@DATA\n"
        "1.5, 1, 'a, b', 'x y', '01/02/1970 00:00', 1 % A comment.\n\n% Another.\n"
        "?,3,\"50% 'c'\",z,?,2\n"
        "4\t2\té\tz\t'02/01/1970 00:01'\t3\n"
    )
    schema = dataset.schema
    assert schema.feature_names == ("owner's share %", "grade", "place name", "note", "day")
    assert [f.categories for f in schema.features[1:3]] == [("1", "2", "3"), ("50% 'c'", "a, b", "é")]
    assert schema.classes == ("1", "2", "3")
    assert_array_equal(dataset.x[:, [0, -1]], [[1.5, 31 * 86400], [np.nan, np.nan], [4, 86460]])


def test_sparse_arff_omits_zeros_and_first_labels(load_text):
    header = "@relation r\n@attribute u real\n@attribute v {q,p}\n@attribute y {b,a}\n@data\n"
    expected = load_text(header + "2,q,a\n0,q,b\n?,p,b\n3,p,a\n")
    assert_same_data(load_text(header + "{0 2, 2 a}\n{}\n{0 ?, 1 p}\n3,p,a\n"), expected)
    assert_same_data(load_text(header + "2,q,a\n{}\n{0 ?, 1 p}\n3,p,a\n"), expected)


def test_wide_sparse_arff_stays_sparse(load_text, read_batches):
    x = sparse.random_array((20, 300), density=0.02, rng=0).toarray()
    text = "@relation r\n@attribute y {a,b}\n" + "".join(f"@attribute w{c} numeric\n" for c in range(300))
    text += "@data\n" + "".join(
        "{" + ",".join(["0 b"] * (index % 2) + [f"{c + 1} {row[c]}" for c in np.flatnonzero(row)]) + "}\n"
        for index, row in enumerate(x)
    )
    dataset = load_text(text, target="y")
    (batch,), _ = read_batches(text, dataset.schema, with_target=True)
    assert_array_equal(dataset.x.toarray(), x)
    assert_array_equal(batch.x.toarray(), x)
    assert (dataset.y.tolist(), batch.y.tolist()) == ([0, 1] * 10, ["a", "b"] * 10)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ARFF_HEADER + "1,a\n\n2,c\n", "line 7.*'c'.*does not declare"),
        (ARFF_HEADER + "1,a\nx,b\n", "line 6, column 'u': 'x' is not a number"),
        (ARFF_HEADER + "1,a\n2\n", "line 6.*2 attributes"),
        (ARFF_HEADER + "{5 1}\n", "line 5.*2 attributes"),
        (ARFF_HEADER + "1,'a\n", "line 5.*malformed"),
        (ARFF_HEADER + "1,a,{2}\n", "line 5.*instance weight"),
        (ARFF_HEADER, "no data rows"),
        (ARFF_HEADER.replace("@data", ""), "no @data"),
        (ARFF_HEADER.replace("numeric", "relational"), "line 2.*relational"),
        (ARFF_HEADER.replace("numeric", "date dd.MM.yyyy") + "2024-01-01,a\n", "line 5.*dd.MM.yyyy"),
    ],
)
def test_arff_error_message(load_text, text, expected):
    with pytest.raises(DataError, match=expected):
        load_text(text)


def test_worksheet_with_title_margins_and_dates(load_text):
    rows = [
        [None, "Quarterly report"],
        [],
        [None, "day", "start", "net\nsize", "ok", "y"],
        [None, date(2024, 2, 1), time(9, 30), 1.234, True, 1],
        [],
        [None, datetime(2024, 2, 3, 12), time(17), 950, False, 2.0],
        [None, date(2024, 1, 2), time(8), "n/a", True, 1, " "],
    ]
    expected = load_text(
        'day,start,"net\nsize",ok,y\n2024-02-01,09:30:00,1.234,True,1\n'
        "2024-02-03 12:00,17:00:00,950,False,2\n"
        "2024-01-02,08:00:00,,True,1\n",
        decimal=".",
    )
    content = replace_in_worksheets(
        dump_workbook(data=rows), rb'<dimension ref="[^"]*"', b'<dimension ref="A1"'
    )
    assert_same_data(load_text(content), expected)


def test_worksheet_error_names_the_row(load_text):
    rows = [["u", "long\nname"], [1, "a\nb"], [], [2, "c"], ["#DIV/0!", "c"], [4, "c"]]
    with pytest.raises(DataError, match="line 5, column 'u'"):
        load_text(dump_workbook(data=rows))


def test_formula_gives_its_saved_result(load_text):
    content = dump_workbook(data=[["u", "y"], [1, "a"], ["=A2+6", "b"]])
    with pytest.raises(DataError, match="cell A3.*no saved result"):
        load_text(content)
    assert load_text(replace_in_worksheets(content, rb"<v ?/>|<v></v>", b"<v>7</v>")).x.tolist() == [[1], [7]]


def test_sheet_selection(load_text, read_batches):
    train, test = [["u", "y"], [1, "a"], [2, "b"]], [["u"], [5]]
    content = dump_workbook(test=test, train=train)
    with pytest.raises(DataError, match="2 sheets with data: 'test', 'train'.*sheet='train'"):
        load_text(content)
    with pytest.raises(DataError, match="no sheet 'trian'. Did you mean 'train'"):
        load_text(content, sheet="trian")
    schema = load_text(content, sheet="Train").schema
    assert read_batches(content, schema)[0][0].x.tolist() == [[1], [2]]
    assert read_batches(content, schema, ReadOptions(sheet="test"))[0][0].x.tolist() == [[5]]
    assert read_batches(dump_workbook(other=test), schema)[0][0].x.tolist() == [[5]]


def test_parquet_types(load_text, read_batches):
    columns = {
        "key": pa.array([2**62 + 1, None, 7]),
        "price": pa.array([Decimal("0.10"), Decimal("2.35"), None]),
        "ratio": pa.array([0.5, None, 0.25], pa.float32()),
        "day": pa.array([date(1970, 1, 2), None, date(1970, 1, 3)]),
        "instant": pa.array([0, 3600 * 10**9, None], pa.timestamp("ns", "+02:00")),
        "tags": pa.array([[1], [], None]),
        "y": pa.array([True, False, True]),
    }
    file = io.BytesIO()
    parquet.write_table(pa.table(columns), file)
    dataset = load_text(file.getvalue(), ignore=("key", "tags"))
    nan = np.nan
    assert_array_equal(dataset.x, [[0.1, 0.5, 86400, 0], [2.35, nan, nan, 3600], [nan, 0.25, 172800, nan]])
    assert dataset.schema.classes == ("False", "True")
    (batch,), _ = read_batches(file.getvalue(), dataset.schema, keep=("key", "price"))
    assert batch.kept_columns.to_dict("list") == {
        "key": [str(2**62 + 1), "", "7"],
        "price": ["0.10", "2.35", ""],
    }


def test_parquet_from_pandas_keeps_categories_and_has_no_index_target(load_text):
    typed_frame = pd.DataFrame(
        {"u": [1.5, 2, 4], "grade": pd.Categorical([3, 1, 3]), "y": list("aba")}, [9, 4, 5]
    )
    schema = load_text(typed_frame.to_parquet()).schema
    assert (schema.encoded_names, schema.target) == (("u", "grade=1", "grade=3"), "y")
    assert load_text(typed_frame.rename_axis("id").to_parquet()).schema.target == "y"


@pytest.mark.parametrize("name", ["xlsx", "parquet"])
def test_numbers_stored_as_text_may_be_ambiguous(load_text, name):
    content = WRITERS[name](pd.DataFrame({"u": ["1.200", "950"], "v": [1.234, 500], "y": ["a", "b"]}))
    with pytest.raises(DataError, match="'1.200' is ambiguous"):
        load_text(content)
    assert load_text(content, thousands=".").x.tolist() == [[1200, 1.234], [950, 500]]


def test_worksheet_text_determines_the_decimal_mark(load_text):
    content = dump_workbook(data=[["u", "v", "w", "y"], ["1.200,5", "0,5", 1.234, "a"], ["9", "2", 7, "b"]])
    assert load_text(content).x.tolist() == [[1200.5, 0.5, 1.234], [9, 2, 7]]
