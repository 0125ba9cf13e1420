"""`score --plot` for each task."""

import pytest


@pytest.mark.parametrize(
    ("training", "key", "title"),
    [
        ("pima_train.csv", "auc", "ROC: auc {:.3g}"),
        ("penguins.csv --kind rvm", "log_loss", "Calibration: log loss {:.3g}"),
        ("mcycle.csv", "r2", "r2 {:.4g} (baseline 0)"),
        ("sinc.csv --kind one-class", "outliers", "Decision values"),
    ],
)
def test_figure_shows_the_reported_score(svmcli, report, examples, tmp_path, training, key, title):
    (name, *options), model, figure = training.split(), tmp_path / "model.json", tmp_path / "score.svg"
    svmcli("fit", examples / name, *options, "-o", model)
    score = report("score", model, examples / name, "--plot", figure)[key]
    assert f"<!-- {title.format(score)} -->" in figure.read_text()


def test_rows_of_one_class_have_a_figure_without_curves(svmcli, examples, tmp_path):
    model, figure = tmp_path / "model.json", tmp_path / "score.svg"
    svmcli("fit", examples / "xor.csv", "-o", model)
    row = "".join((examples / "xor.csv").read_text().splitlines(keepends=True)[:2])
    svmcli("score", model, "-", "--plot", figure, stdin=row)
    assert "auc undefined" in figure.read_text()
