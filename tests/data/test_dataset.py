from copy import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from svmcli.data.batches import build_batch
from svmcli.data.dataset import build_dataset
from svmcli.errors import DataError
from svmcli.options import format_with_flags


def build_unsupervised(x, weights=None, missing="drop"):
    return build_dataset(x, None, weights, "unsupervised", missing)


def test_data_frame_matches_its_csv_file(load_text, penguins, penguin_frame):
    codes, classes = pd.factorize(penguin_frame.pop("species"), sort=True)
    dataset = build_dataset(
        penguin_frame, codes, None, "classification", classes=tuple(classes), target="species"
    )
    expected = load_text(penguins)
    assert replace(dataset.schema, file_format=expected.schema.file_format) == expected.schema
    assert_array_equal(dataset.x, expected.x)
    assert_array_equal(dataset.y, expected.y)
    assert_array_equal(build_batch(penguin_frame.iloc[:, ::-1], dataset.schema)[0].x, expected.x)


def test_class_of_weight_zero_is_dropped():
    dataset = build_dataset([[1], [2], [3]], [2, 1, 0], [1, 0, 2], "classification", classes=tuple("abc"))
    assert (dataset.schema.classes, dataset.y.tolist(), dataset.row_numbers.tolist()) == (
        ("a", "c"),
        [1, 0],
        [1, 3],
    )


@pytest.mark.parametrize(
    ("x", "y", "weights", "expected"),
    [
        ([1, 2], [1, 2], None, "shape"),
        ([[1], [np.inf]], [1, 2], None, "row 2.*inf"),
        ([[1], [2]], [1], None, "one value for each"),
        ([[1], [2]], [1, np.nan], None, "NaN"),
        ([[1], [2]], [1, 2], [1, -1], "non-negative"),
        (sparse.csr_array([[1], [np.nan]]), [1, 2], None, "NaN"),
    ],
)
def test_invalid_arrays_raise(x, y, weights, expected):
    with pytest.raises(DataError, match=expected):
        build_dataset(x, y, weights, "regression")


def test_wrong_column_count_in_prediction_raises():
    with pytest.raises(DataError, match="3 features.*expecting 2"):
        build_batch(np.eye(3), build_unsupervised(np.eye(2)).schema)


def test_unsupervised_uses_every_column_but_a_named_target(load_column):
    assert load_column("k", [1, 5], "unsupervised").schema.feature_names == ("k", "u", "y")
    dataset = load_column("k", [1, 5], "unsupervised", target="y")
    assert (dataset.schema.feature_names, dataset.schema.target, dataset.y.tolist()) == (
        ("k", "u"),
        None,
        [0, 0],
    )


def test_row_of_weight_zero_is_ignored(load_text):
    dataset = load_text("u,k,c,y,w\n1,p,5,a,2\n,rare,6,odd,0\n3,q,5,b,0.5\n", weight="w", missing="error")
    assert dataset.schema.encoded_names == ("u", "k=p", "k=q") and dataset.schema.classes == ("a", "b")
    assert (dataset.row_numbers.tolist(), dataset.weights.tolist(), dataset.input_row_count) == (
        [1, 3],
        [2, 0.5],
        3,
    )


def test_take_selects_groups_with_rows(load_column):
    dataset = load_column("site", "qpqr", group="site")
    assert dataset.schema.feature_names == ("u",)
    subset = dataset.take(np.array([3, 0]))
    assert (subset.groups.tolist(), subset.row_numbers.tolist(), subset.y.tolist()) == (
        [2, 1],
        [4, 1],
        [1, 0],
    )


@pytest.mark.parametrize(
    ("cells", "labels", "missing"),
    [
        (["1.5", "x", "2", "3"], [0, 1, 0, 1], "mean"),
        (["mm", "1", "2", "3"], [0, 1, 0, 1], "mean"),
        (["9 kg", "1 lb", "2 kg", "3 kg"], [0, 1, 0, 1], "mean"),
        (["Aa", "AA", "Aa", "b"], [0, 1, 0, 1], "mean"),
        ([1, np.nan, np.nan, np.nan], [0, 1, 0, 1], "drop"),
        ([1, 2, 3, 4], [0, 0, 0, 0], "mean"),
    ],
)
def test_array_errors_advise_no_file_option(cells, labels, missing):
    with pytest.raises(DataError) as error:
        build_dataset(pd.DataFrame({"u": cells}), labels, None, "classification", missing, classes=("a", "b"))
    assert "--" not in format_with_flags(error.value.message).replace("--missing", "")
