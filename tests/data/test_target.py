import pytest


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["None", "null", "TRUE"], ("None", "TRUE", "null")),
        (["007", "07", "7"], ("007", "07", "7")),
        (["10", "9", "-1"], ("-1", "9", "10")),
        (["+1", "-1"], ("-1", "+1")),
        (["1.0", "0", "1"], ("0", "1")),
        (["0.50", "1.50"], ("0.50", "1.50")),
        (["1", "2", "3+"], ("1", "2", "3+")),
        (["TRUE", "FALSE", "True"], ("FALSE", "TRUE")),
        (["9007199254740992", "9007199254740993"], ("9007199254740992", "9007199254740993")),
    ],
)
def test_classes_keep_their_spelling(load_column, labels, classes):
    assert load_column("k", labels * 2, "classification", target="k").schema.classes == classes


@pytest.mark.parametrize(
    ("cells", "task"),
    [
        ("abcabc", "classification"),
        ([2.5, 7, 7, 2.5], "classification"),
        (["001", "002", "003"] * 2, "classification"),
        ([0.1, 0.2, 0.4], "regression"),
        (list(range(30)) * 3, "regression"),
    ],
)
def test_task_is_inferred_with_a_warning(load_column, cells, task):
    dataset = load_column("k", cells, target="k")
    assert dataset.schema.task == task and task in dataset.warnings[0]


def test_regression_accepts_few_distinct_integers(load_column, load_text):
    assert load_text("x,y\n0,0\n1,1\n2,2\n", "regression").y.tolist() == [0, 1, 2]
    assert load_column("k", [1, 2, 3] * 9, "regression", target="k").y.tolist() == [1, 2, 3] * 9
