"""New rows are encoded in the same way as training rows."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from svmcli.data import batches as batches_module
from svmcli.errors import DataError
from svmcli.options import ReadOptions


@pytest.fixture
def schema(load_text):
    return load_text("size,site,w,y\n1.5,north,1,1\n2,007,2,0\n3,north,1,0\n", weight="w", na=("-9",)).schema


def concatenate_field(batches, name):
    return np.concatenate([getattr(batch, name) for batch in batches])


def test_batches_of_the_training_file_equal_the_training_matrix(
    load_text, read_batches, penguins, monkeypatch
):
    dataset = load_text(penguins, missing="drop")
    monkeypatch.setattr(batches_module, "MAX_BATCH_ROWS", 50)
    batches, _ = read_batches(penguins, dataset.schema, with_target=True)
    assert len(batches) == 7
    assert_array_equal(concatenate_field(batches, "x"), dataset.x)
    assert_array_equal(concatenate_field(batches, "row_numbers"), np.arange(1, 345))
    assert_array_equal(
        concatenate_field(batches, "row_numbers")[concatenate_field(batches, "is_usable")],
        dataset.row_numbers,
    )
    assert_array_equal(concatenate_field(batches, "y"), np.array(dataset.schema.classes)[dataset.y])


def test_columns_match_by_name(read_batches, schema):
    (batch,), warnings = read_batches("extra;SITE ;extra;Size\n?;007;;4,5\n", schema)
    assert (batch.x.tolist(), batch.y, warnings) == ([[4.5, 1, 0]], None, [])


@pytest.mark.parametrize("text", ["4,north\n", "4,north,1\n"])
def test_columns_match_by_position_without_a_header(read_batches, schema, text):
    assert read_batches(text, schema, ReadOptions(header=False))[0][0].x.tolist() == [[4, 0, 1]]


def test_unknown_extra_column_without_a_header_raises(load_text, read_batches):
    schema = load_text("id,u,y\n1,5,0\n2,7,1\n").schema
    with pytest.raises(DataError, match="2 columns and no header"):
        read_batches("1,5\n2,7\n", schema, ReadOptions(header=False))


def test_values_are_independent_of_the_batch_size(read_batches, schema, monkeypatch):
    text = "size,site\n0.1,007\n-9.0,007\n NA ,north\n0.1\xa0,7\n1e2,north\n"
    single_batch, _ = read_batches(text, schema, missing="mean")
    monkeypatch.setattr(batches_module, "MAX_BATCH_ROWS", 1)
    row_batches, _ = read_batches(text, schema, missing="mean")
    for batches in (single_batch, row_batches):
        assert_array_equal(
            concatenate_field(batches, "x"),
            [[0.1, 1, 0], [np.nan, 1, 0], [np.nan, 0, 1], [0.1, 1, 0], [100, 0, 1]],
        )


def test_unusable_rows_keep_their_index_and_are_reported(read_batches, schema):
    (batch,), warnings = read_batches("size,site\n,north\n2,nort\n,\n3,north\n,\n", schema, missing="drop")
    assert batch.is_usable.tolist() == [False, False, True]
    blank, missing, unseen = warnings
    assert "1 blank row" in blank and "'size'" in missing
    assert all(expected in unseen for expected in ("'site'", "'nort'", "line 3", "Did you mean 'north'"))


def test_single_column_file(load_text, read_batches):
    schema = load_text("u,y\n1,a\n2,b\n").schema
    assert read_batches('u\n1\n""\n3\n', schema, missing="drop")[0][0].is_usable.tolist() == [
        True,
        False,
        True,
    ]
    assert read_batches("u\n1,5\n2\n", schema, ReadOptions(decimal=","))[0][0].x.tolist() == [[1.5], [2]]


def test_kept_columns_have_the_original_text(read_batches, schema):
    (batch,), _ = read_batches("id,size,site\n007,1.50,north\nNA,,north\n", schema, keep=("ID", "size"))
    assert batch.kept_columns.to_dict("list") == {"id": ["007", "NA"], "size": ["1.50", ""]}
    assert_array_equal(batch.x, [[1.5, 0, 1], [np.nan, 0, 1]])


def test_targets_and_weights(read_batches, schema):
    (batch,), warnings = read_batches(
        "size,site,w,y\n1,007,3,1.0\n1,007,4,\n1,007,5,2\n", schema, with_target=True
    )
    assert (batch.y.tolist(), batch.weights.tolist()) == (["1", "2"], [3, 5])
    assert warnings == ["Left out 1 row with no target."]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("sizes,site\n1,north\n", {}, "no column 'size'.*Did you mean 'sizes'"),
        ("size,site\n1,north\n", {"with_target": True}, "no column 'y'"),
        ("size,site\n1,north\n", {"keep": ("id",)}, "no column 'id'.*keep requires"),
        ("size,site\n1,north\n9..8,north\n", {}, "line 3, column 'size'"),
        ("size,site\n1,north\n,north\n", {"missing": "error"}, "line 3, column 'size'"),
        ("size,site\n1,north\n1,west\n", {"missing": "error"}, "line 3, column 'site'.*'west'"),
    ],
)
def test_error_message(read_batches, schema, text, options, expected):
    with pytest.raises(DataError, match=expected):
        read_batches(text, schema, **options)
