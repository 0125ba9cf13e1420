"""Invalid or ambiguous input raises an error that names the file, the line, the column and a fix."""

import gzip
import re

import pytest

from svmcli.data import encoder, table
from svmcli.data.dataset import load_dataset
from svmcli.errors import DataError, LimitError, OptionError
from svmcli.options import ColumnOptions, ReadOptions, format_with_flags


def make_csv_with_cell(cell):
    return f"u,v,y\n1.5,4,a\n\n{cell},5,b\n3.5,6,a\n4.5,2,b\n"


def make_column_csv(*cells, name="u"):
    return f"{name},y\n" + "".join(f'"{cell}",{"ab"[row % 2]}\n' for row, cell in enumerate(cells))


def make_target_csv(cells):
    return "u,y\n" + "".join(f"{row % 7}.5,{cell}\n" for row, cell in enumerate(cells))


NUMBERS = "u,v,y\n1,10,5.5\n2,30,6\n4,20,7\n3,50,8\n5,40,9\n"
CASES = {
    "typo": (make_csv_with_cell("9..8"), {}, ["line 4", "'u'", "'9..8'", "--na"]),
    "spreadsheet error": (make_csv_with_cell("#DIV/0!"), {}, ["line 4", "'u'", "--na '#DIV/0!'"]),
    "inf": (make_csv_with_cell("inf"), {}, ["line 4", "'u'", "'inf'"]),
    "overflow": (make_csv_with_cell("1e999"), {}, ["line 4", "'1e999'"]),
    "word among numbers": (make_csv_with_cell("TRUE"), {}, ["line 4", "'TRUE'"]),
    "thousands points": ("u;y\n950;a\n1.200;b\n", {}, ["line 3", "'u'", "thousands", "--decimal"]),
    "open-ended count": (make_column_csv(0, 1, 2, "3+"), {}, ["line 5", "'3+'", "--categorical u"]),
    "local dates": (make_column_csv("01/02/2024", "03/02/2024"), {}, ["line 2", "'u'", "--date-format"]),
    "mixed units": (make_column_csv("12 kg", "14 kg", "9 lb"), {}, ["line 4", "'u'", "mixed units"]),
    "mixed multiples": (make_column_csv("$1.2M", "$3M", "$300K"), {}, ["line 4", "mixed units"]),
    "accounting dash": (make_column_csv("1,200", "(300)", "-"), {}, ["line 4", "zero", "--na -"]),
    "unknown zone": (make_column_csv("2024-08-18 19:25 Asia/Tokyo"), {}, ["line 2", "--date-format"]),
    "mixed currencies": (make_column_csv("$12", "$14", "€9"), {}, ["line 4", "'€9'", "'$'"]),
    "percentages and fractions": (make_column_csv("12%", "14%", "0.09"), {}, ["line 4", "'0.09'"]),
    "mistyped group": (make_column_csv("1,200", "3,400", "1,20", 1.5), {}, ["line 4", "'1,20'"]),
    "comma in a semicolon file": ("u;y\n950;a\n1,200;b\n", {}, ["line 3", "--thousands ,", "--decimal ,"]),
    "point in an amount": ("u;y\n950 €;a\n1.200 €;b\n", {}, ["line 3", "--thousands .", "--decimal ."]),
    "both date orders": (make_column_csv("18/08/2024", "19/08/2024", "08/20/2024"), {}, ["line 4"]),
    "contradicted date format": (
        make_column_csv("08/18/2024", "08/01/2024"),
        {"date_format": "%d/%m/%Y"},
        ["--date-format"],
    ),
    "logarithm of zero": (make_column_csv(1, 0, 2), {"log": ("u",)}, ["line 3", "'u'", "--log"]),
    "logarithm of text": (make_column_csv("p", "q"), {"log": ("u",)}, ["--log u", "text"]),
    "calendar of numbers": (make_column_csv(1, 2), {"calendar": ("u",)}, ["--calendar u", "number"]),
    "impossible date": (make_column_csv("2024-01-31", "2024-02-31"), {}, ["line 3", "'2024-02-31'"]),
    "short row": ("u,v,y\n1,2,a\n3,b\n4,5,b\n", {}, ["line 3", "2 cells", "3 columns", "'y'"]),
    "long row": ("u,v,y\n1,2,a\n3,4,5,b\n4,5,b\n", {}, ["line 3", "4 cells", "quotes"]),
    "every row long": ("u,y\n1,5,2,5\n3,5,4,5\n", {}, ["line 2", "4 cells", "--decimal"]),
    "line after a multiline cell": ('t,u,y\n"a\nb",1,a\nc,x!,b\nc,3,a\n', {}, ["line 4", "'u'"]),
    "line after skipped rows": ("x\nx\n" + make_csv_with_cell("9..8"), {"skip_rows": 2}, ["line 6"]),
    "open quote": ('t,y\np,a\n"q,b\nr,a\n', {}, ["line 3", "quote"]),
    "two stray quotes": ('t,y\n"p,a\nq,b\n"r,a\ns,b\n', {}, ["line 2", "quote"]),
    "labelled totals": (NUMBERS + "Total,150,35.5\n", {}, ["line 7", "'u'", "totals", "Delete"]),
    "unlabelled totals": (NUMBERS + "15,150,35.5\n", {}, ["line 7", "totals"]),
    "units row": (NUMBERS.replace("\n", "\nmm,kg,s\n", 1), {}, ["line 2", "units"]),
    "numeric names": ("2019,2020,y\n2.5,3,b\n3,3,a\n", {}, ["line 1", "--no-header", "--skip-rows 0"]),
    "mostly data": ("p,q,c\nr,q,b\np,s,a\n", {}, ["line 1", "--no-header"]),
    "empty file": ("", {}, ["empty"]),
    "blank file": ("\n \n,,\n", {}, ["empty"]),
    "header only": ("u,y\n", {}, ["no data rows"]),
    "one column": ("y\na\nb\n", {}, ["feature", "--sep"]),
    "duplicate name": ("u,u,y\n1,2,a\n3,4,b\n", {}, ["columns 1 and 2", "'u'", "Rename"]),
    "not UTF-8": ("u,y\n1,a\n2,é\n".encode("cp1252"), {}, ["line 3", "--encoding"]),
    "UTF-16": ("u,y\n1,a\n2,b\n".encode("utf-16-le"), {}, ["--encoding utf-16"]),
    "truncated gzip": (gzip.compress(NUMBERS.encode())[:-9], {}, ["gzip", "truncated"]),
    "one class": (make_target_csv("aaa"), {}, ["'y'", "one class", "'a'"]),
    "continuous classes": (NUMBERS, {"task": "classification"}, ["'y'", "continuous", "--kind svr"]),
    "many integer classes": (make_target_csv(range(50)), {"task": "classification"}, ["continuous"]),
    "labels to regress": (make_target_csv("aba"), {"task": "regression"}, ["line 2", "'y'", "--kind svc"]),
    "classes or counts": (make_target_csv([1, 2, 3] * 4), {}, ["'y'", "--kind svc", "--kind svr"]),
    "last column a year": (
        make_target_csv([2007, 2008, 2009] * 9),
        {"task": "regression"},
        ["'2007'", "--target"],
    ),
    "typo in the target": (
        make_target_csv([0, 1, 0, 1, "1..0"]),
        {"task": "classification"},
        ["line 6", "'y'"],
    ),
    "identifier as target": (make_target_csv(f"k{n}" for n in range(40)), {}, ["identifier", "--target"]),
    "categories in two cases": (
        make_column_csv("Aa", "aB", "Aa", "AA"),
        {},
        ["line 5", "'AA'", "'Aa'", "case"],
    ),
    "classes in two cases": (make_target_csv(["no", "yes", "yes", "Yes"]), {}, ["line 5", "'y'", "case"]),
    "misspelt column": ("mass,y\n1,a\n2,b\n", {"ignore": ("mas",)}, ["--ignore", "Did you mean 'mass'"]),
    "missing, strict": (make_csv_with_cell(""), {"missing": "error"}, ["line 4", "'u'", "--missing"]),
    "no target, strict": (make_target_csv(["a", "", "b"]), {"missing": "error"}, ["line 3", "'y'"]),
    "most rows incomplete": (
        make_column_csv(1, 2, "", "", ""),
        {"missing": "drop"},
        ["3 of 5", "'u'", "--missing mean"],
    ),
    "most targets missing": (make_target_csv(["a", "b", "", "", ""]), {}, ["3 of 5", "--target"]),
    "chosen column empty": (
        make_column_csv("", ""),
        {"features": ("u",), "missing": "mean"},
        ["'u'", "no values"],
    ),
    "only constants": (make_column_csv(1, 1), {}, ["constant", "--features"]),
    "negative weight": (make_csv_with_cell(-1), {"weight": "u"}, ["line 4", "'u'", "negative"]),
    "missing weight": (make_csv_with_cell(""), {"weight": "u"}, ["line 4", "'u'", "missing"]),
    "no weight at all": ("u,w,y\n1,0,a\n2,0,b\n", {"weight": "w"}, ["'w'", "zero"]),
}


@pytest.mark.parametrize("case", CASES)
def test_error_message(load_text, case):
    text, options, expected = CASES[case]
    with pytest.raises(DataError) as error:
        load_text(text, **options)
    message = format_with_flags(error.value.message)
    assert [word for word in ["data.csv", *expected] if word not in message] == []


@pytest.mark.parametrize("last", ["9..8,a", "1,a,b", '"1,a', "\udce9,a"])
def test_line_number_in_a_later_block(load_text, small_blocks, last):
    text = "u,y\n" + '1.5,"a\n,b"\n\n2,b\n' * 50 + last + "\n"
    with pytest.raises(DataError, match="line 202"):
        load_text(text.encode(errors="surrogateescape"))


@pytest.mark.parametrize("closing_row", ["", '"8",9,b\n'])
def test_malformed_rows_are_reported_with_invalid_cells(load_text, closing_row):
    text = f'u,v,y\n1,2,a\n3,b\n4,5,b\n"6,7,a\n2,9..8,b\n5,1,a,b\n7,3,a\n{closing_row}'
    with pytest.raises(DataError, match="4 problems") as error:
        load_text(text)
    expected = ["line 3: the row has 2", "line 5: a quote", "line 6, column 'v'", "line 7: the row has 4"]
    assert [part for part in expected if part not in str(error.value)] == []


@pytest.mark.parametrize(
    "text",
    [
        "@relation r\n@attribute u real\n@attribute y {a,b}\n@data\n1,a\nx,b\n2,b\n3,c\n4\n5,a\n",
        "1 1:2\n" * 5 + "-1 1:x\n-1 1:3\n1 1\n1 2:3:4\n",
    ],
    ids=["arff", "libsvm"],
)
def test_all_malformed_rows_of_other_formats_are_reported(load_text, text):
    with pytest.raises(DataError, match="3 problems") as error:
        load_text(text)
    assert sorted(re.findall(r"line (\d+)", str(error.value))) == ["6", "8", "9"]


def test_many_malformed_rows_are_one_error(load_text):
    with pytest.raises(DataError, match=r"^\S+, line 3: .* At least 10 more rows are malformed\.$"):
        load_text("u,v,y\n" + "1,2,a\n3,b\n4,5,b\n" * 50)


def test_all_absent_columns_are_named(load_text, read_batches):
    with pytest.raises(DataError, match=r"no column 'p'.* no column 'q', 'r'"):
        load_text(NUMBERS, target="p", ignore=("q", "r"))
    with pytest.raises(DataError, match="no column 'u', 'v'"):
        read_batches("p,q,u2\n1,2,3\n", load_text(NUMBERS).schema)


def test_file_that_cannot_be_opened(tmp_path):
    for path in (tmp_path, tmp_path / "absent.csv"):
        with pytest.raises(DataError, match="Cannot read"):
            load_dataset(str(path), ReadOptions(), ColumnOptions(), None)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"sep": ";;"}, "--sep"),
        ({"decimal": "x"}, "--decimal"),
        ({"thousands": "x"}, "--thousands"),
        ({"thousands": ",", "decimal": ","}, "--thousands and --decimal are both"),
        ({"index_base": 2}, "--index-base"),
        ({"skip_rows": -1}, "--skip-rows"),
        ({"encoding": "klingon"}, "--encoding"),
        ({"input_format": "json"}, "--input-format"),
        ({"date_format": "dd/mm/yyyy"}, "--date-format"),
        ({"date_format": "%d/%Q"}, "--date-format"),
        ({"log": ("u",), "ignore": ("u",)}, "--log"),
        ({"missing": "median"}, "--missing"),
        ({"target": "y", "features": ("u", "y")}, "--target and --features"),
        ({"features": ("u",), "ignore": ("u",)}, "--features and --ignore"),
        ({"features": ("y",)}, "--target"),
    ],
)
def test_invalid_option_raises(load_text, options, expected):
    with pytest.raises(OptionError) as error:
        load_text(NUMBERS, **options)
    assert expected in format_with_flags(error.value.message)


def test_too_many_classes(load_text):
    with pytest.raises(LimitError, match="201 classes.*200"):
        load_text(make_target_csv([f"k{n}" for n in range(201)] * 3))


def test_too_many_categories(load_text):
    with pytest.raises(LimitError, match="5,001 categories.*ignore='u'"):
        load_text(make_column_csv(*range(5001)), categorical=("u",))


@pytest.mark.parametrize(
    ("module", "limit"),
    [(encoder, "MAX_DENSE_COLUMNS"), (encoder, "MAX_DENSE_CELLS"), (table, "MAX_DENSE_CELLS")],
)
def test_table_too_large(load_text, penguins, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 10)
    with pytest.raises(LimitError, match="limit.* 10 "):
        load_text(penguins, missing="drop")
