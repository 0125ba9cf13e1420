"""Files without a header, and files whose columns are aligned with spaces."""

import pytest
from numpy.testing import assert_array_equal

from svmcli.errors import DataError
from svmcli.options import format_with_flags

BODY = "1.5,20,a\n2.5,31,b\n0.5,12,a\n3.5,25,b\n2.25,18,a\n"


@pytest.mark.parametrize(
    "text",
    [
        "2,14,b\n" + BODY,
        "?,14,b\n" + BODY,
        ",,b\n" + BODY,
        "1,2,a\n2,3,b\n3,4,b\n",
        "0,0,-1\n0,1,1\n1,0,1\n1,1,-1\n",
        "p,q,a\nr,q,b\np,s,a\n",
        "2024-01-05,3,a\n2024-01-06,4,b\n2024-01-09,2,a\n",
        "2,5;14;b\n" + BODY.replace(",", ";").replace(".", ","),
    ],
)
@pytest.mark.parametrize("title", ["", "Survey\n\n", "# Source: a survey\n"])
def test_headerless_file_keeps_its_first_row(load_text, text, title):
    actual, expected = load_text(title + text, na=("?",)), load_text(text, header=False, na=("?",))
    assert actual.input_row_count == text.count("\n")
    assert_array_equal(actual.x, expected.x)
    assert any("no header" in format_with_flags(warning) for warning in actual.warnings)


@pytest.mark.parametrize("names", ["2019,2020,y", "400,410,class", "1,2,label", "2024-01,2024-02,y"])
def test_first_row_that_could_be_names_is_ambiguous(load_text, names):
    with pytest.raises(DataError, match=r"header=False.*skip_rows=0"):
        load_text(f"{names}\n{BODY}")
    assert load_text(f"{names}\n{BODY}", skip_rows=0).schema.feature_names == tuple(names.split(",")[:2])


@pytest.mark.parametrize("names", ["u,2020,y", "May,June,y", "1st,2nd,a", "%,#,y"])
def test_name_above_numbers_is_a_header(load_text, names):
    assert load_text(f"{names}\n{BODY}").schema.feature_names == tuple(names.split(",")[:2])


@pytest.mark.parametrize(
    "text",
    [
        "a,1.5,20,first\n",  # The training file's columns.
        "1.5,20,first\n",  # Without the target.
        "a,1.5,20\n",  # Without the ignored column.
        "1.5,20\n",  # Only the features.
        "x3,x2\n20,1.5\n",
        "class,width,height,note\na,1.5,20,first\n",
        "width,height\n1.5,20\n",
    ],
)
def test_new_rows_for_a_headerless_model(load_text, read_batches, text):
    schema = load_text("a,1,3,p\nb,2,5,q\na,4,4,p\n", target="x1", ignore=("x4",)).schema
    (batch,), _ = read_batches(text, schema)
    assert batch.x.tolist() == [[1.5, 20]]


def test_columns_matched_by_position_keep_their_names(load_text, read_batches):
    (batch,), [warning] = read_batches(
        "u,v,y\n1,2,b\n", load_text(BODY).schema, keep=("v",), with_target=True
    )
    assert (batch.kept_columns.to_dict("list"), batch.y.tolist()) == ({"v": ["2"]}, ["b"])
    assert "by position" in warning


def test_headerless_rows_for_a_model_with_names(load_text, read_batches):
    schema = load_text("y,u,site\na,1,north\nb,2,south\n", target="y").schema
    (batch,), [warning] = read_batches("b,7,south\n", schema, with_target=True)
    assert (batch.x.tolist(), batch.y.tolist()) == ([[7, 0, 1]], ["b"])
    assert "by position" in warning


def test_numeric_names_of_the_model_are_a_header(load_text, read_batches):
    schema = load_text(f"400,410,y\n{BODY}", skip_rows=0).schema
    assert read_batches("410,400\n1,2\n", schema)[0][0].x.tolist() == [[2, 1]]


@pytest.mark.parametrize(
    "text",
    [
        '1.5   20\t"a  x"\n2.5   31\t"b"\n3   12\t"b"\n',
        'u   v\ty\n1.5   20\t"a  x"\n2.5   31\t"b"\n3   12\t"b"\n',
        '1.5\t\t20\t"a  x"\n2.5\t31\t"b"\n3\t12\t\t"b"\n',
        '# Two sizes\n  1.5 20 "a  x"\n  2.5 31 "b"  \n  3   12 "b"\n',
        'u v y\n1,5 20 "a  x"\n2,5 31 "b"\n3,0 12 "b"\n',
    ],
)
def test_mixed_white_space_separates_columns(load_text, text):
    dataset = load_text(text)
    assert dataset.x.tolist() == [[1.5, 20], [2.5, 31], [3, 12]]
    assert dataset.schema.classes == ("a  x", "b")


@pytest.mark.parametrize("cell", ["1 200", "+44 20 7946", "2024-01-05 10:30", "Route 66", "5 May 2024"])
def test_tab_separated_cell_may_hold_spaces(load_text, cell):
    dataset = load_text(f"{cell}\t1\ta\n{cell}\t5\tb\n{cell}\t2\ta\n", ignore=("x1",))
    assert dataset.x.tolist() == [[1], [5], [2]]


@pytest.mark.parametrize(
    "text",
    [
        '"u" "v" "y"\n"1" 1.5 20 "a, x"\n"2" 2.5 31 "b, x"\n"3" 3 12 "b, x"\n',
        "u\tv\ty\n1\t1.5\t20\ta\n2\t2.5\t31\tb\n3\t3\t12\tb\n",
        "u|v|y\n:--|---:|---\n1.5|20|a\n2.5|31|b\n3|12|b\n",
        "u,v,y\n----,----,----\n1.5,20,a\n2.5,31,b\n3,12,b\n\n(3 rows affected)\n",
        "u,v,y\n1.5,20,a\n# Second export\nu,v,y\n2.5,31,b\n3,12,b\n",
        "u,v,y\r\n1.5,20,a\r\n2.5,31,b\r\n3,12,b\r\n\x1a",
        "```csv\nu,v,y\n1.5,20,a\n2.5,31,b\n3,12,b\n```\n",
    ],
)
def test_row_names_and_decorations_are_not_data(load_text, text):
    dataset = load_text(text)
    assert (dataset.schema.feature_names, dataset.x.tolist()) == (("u", "v"), [[1.5, 20], [2.5, 31], [3, 12]])


@pytest.mark.parametrize("last_row", ["NA NA b", "red S b"])
def test_narrow_space_separated_table_without_numbers(load_text, last_row):
    dataset = load_text(f"color size y\nred S a\nblue L b\nblue S a\n{last_row}\n")
    assert (dataset.schema.feature_names, dataset.y.tolist()) == (("color", "size"), [0, 1, 0, 1])


@pytest.mark.parametrize("name", ["day", "order date"])
def test_only_feature_of_new_rows_may_contain_spaces(load_text, read_batches, name):
    schema = load_text(f"{name},y\n1970-01-05,a\n1970-01-09,b\n").schema
    (batch,), _ = read_batches(f"{name}\n" + "2 Jan 1970\n" * 9, schema)
    assert batch.x.tolist() == [[86400]] * 9


def test_headerless_features_are_in_the_order_of_the_model(load_text, read_batches):
    schema = load_text("u,v\n1,20\n2,50\n", "unsupervised", features=("v", "u")).schema
    assert read_batches("30,1.5\n", schema)[0][0].x.tolist() == [[30, 1.5]]
