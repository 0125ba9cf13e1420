"""`fit --cv` against scikit-learn on the same folds, and against `tune`."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from svmcli.data.dataset import load_dataset
from svmcli.options import ColumnOptions, FitOptions, ReadOptions
from svmcli.training.calibration import compute_out_of_fold_decisions
from svmcli.training.context import build_training_context
from svmcli.training.folds import make_folds
from svmcli.training.pipeline import make_trainer
from svmcli.utils.runtime import Runtime

PARAMETERS = ("-C", 2, "--gamma", 0.4)


@pytest.fixture
def training_frame():
    rng = np.random.default_rng(0)
    training_frame = pd.DataFrame(rng.normal(9, 5, (75, 2)), columns=["a", "b"])
    training_frame["y"] = np.exp((training_frame.a + rng.normal(0, 3, 75)) / 9)
    training_frame.loc[::7, "b"] = np.nan
    return training_frame


def write_csv(training_frame, tmp_path, is_classification=False):
    training_frame = (
        training_frame.assign(y=np.where(training_frame.y > 4, "high", "low"))
        if is_classification
        else training_frame
    )
    training_frame.to_csv(path := tmp_path / "data.csv", index=False)
    return path


def predict_out_of_fold(path, estimator, method="predict", transform=np.asarray):
    dataset = load_dataset(str(path), ReadOptions(), ColumnOptions(), None)
    splits = [(fold.train_indices, fold.test_indices) for fold in make_folds(dataset, 3, False, 0)]
    pipeline = make_pipeline(SimpleImputer(), StandardScaler(), estimator)
    return (
        dataset.y,
        splits,
        cross_val_predict(pipeline, dataset.x, transform(dataset.y), cv=splits, method=method),
    )


def test_classification_scores_apply_the_threshold_and_have_the_fields_of_score(
    report, training_frame, tmp_path
):
    path, model = write_csv(training_frame, tmp_path, True), tmp_path / "model.json"
    actual = report("fit", path, *PARAMETERS, "--cv", 3, "--threshold", 0.4, "-o", model)["cross_validation"]
    y, splits, f = predict_out_of_fold(path, SVC(C=2, gamma=0.4, tol=1e-9), "decision_function")
    assert (
        actual["positive"] == "high" and actual["confusion"] == metrics.confusion_matrix(y, f > 0.4).tolist()
    )
    assert actual["f1"] == pytest.approx(metrics.f1_score(y, f > 0.4, pos_label=0))
    precisions = [metrics.average_precision_score(y[test] == 0, -f[test]) for _, test in splits]
    positive_counts = [(y[test] == 0).sum() for _, test in splits]
    assert actual["average_precision"] == pytest.approx(np.average(precisions, weights=positive_counts))
    assert report("score", model, path).keys() - actual.keys() == {"notes"}


def test_scores_of_a_logarithmic_target_are_in_the_units_of_the_file(report, training_frame, tmp_path):
    path, options = write_csv(training_frame, tmp_path), (*PARAMETERS, "--epsilon", 0.1, "--log", "y")
    y, _, f = predict_out_of_fold(path, SVR(C=2, gamma=0.4, epsilon=0.1, tol=1e-9), transform=np.log)
    actual = report("fit", path, *options, "--cv", 3)["cross_validation"]
    assert actual["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, np.exp(f)), abs=1e-5)
    assert actual["baseline"]["rmse"] == pytest.approx(y.std())
    assert report("tune", path, *options, "--folds", 3)["score"] == pytest.approx(actual["r2"], abs=1e-5)


@pytest.mark.parametrize(
    ("metric", "options"),
    [("auc", []), ("log-loss", ["--probability", "--time-ordered"]), ("f1", ["--positive", "low"])],
)
def test_score_equals_that_of_tune(report, training_frame, tmp_path, metric, options):
    path = write_csv(pd.concat([training_frame, training_frame[:20]]), tmp_path, True)
    expected = report("tune", path, *PARAMETERS, *options, "--folds", 2, "--metric", metric)["score"]
    actual = report("fit", path, *PARAMETERS, *options, "--cv", 2)["cross_validation"]
    assert actual[metric.replace("-", "_")] == pytest.approx(expected, abs=1e-5)


def test_duplicate_rows_do_not_leak(report, tmp_path):
    rng = np.random.default_rng(0)
    training_frame = (
        pd.DataFrame(rng.normal(size=(40, 4))).add_prefix("x").assign(y=rng.choice(["a", "b"], 40))
    )
    result = report(
        "fit", write_csv(pd.concat([training_frame] * 3), tmp_path), "-C", 100, "--gamma", 3, "--cv", 4
    )
    assert result["training"]["accuracy"] == 1 and result["cross_validation"]["accuracy"] < 0.7
    assert "Duplicate rows share a fold." in result["notes"]


def test_time_ordered_calibration_never_trains_on_later_rows(training_frame, tmp_path):
    dataset = load_dataset(
        str(write_csv(training_frame, tmp_path, True)), ReadOptions(), ColumnOptions(), None
    )

    def compute_decisions():
        context = build_training_context(dataset, FitOptions(probability=True, time_ordered=True), Runtime())
        return compute_out_of_fold_decisions(make_trainer(context), context.subproblems[0])

    expected = compute_decisions()
    dataset.y[-10:] = 1 - dataset.y[-10:]
    assert np.isfinite(expected).sum() >= 48
    np.testing.assert_array_equal(compute_decisions(), expected)


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--cv 1", 2, "--cv"),
        ("--cv 76", 1, "smaller --cv"),
        ("--cv 40", 1, "too few for 40 folds. Give --cv"),
        ("--time-ordered", 2, "--cv or --probability"),
    ],
)
def test_invalid_options_give_a_clear_error(svmcli, training_frame, tmp_path, options, code, message):
    assert (
        message
        in svmcli("fit", write_csv(training_frame, tmp_path, True), *options.split(), code=code).stderr
    )
