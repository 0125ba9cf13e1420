"""Defaults, labels and recorded options on edge-case inputs."""

import io
import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from svmcli.estimators import BPM, RN, RVC, RVR, SVC, SVR, NuSVC, NuSVR, OneClassSVM, load
from svmcli.model.serialization import compute_checksum
from svmcli.training.target_scale import find_extreme_outliers

DATA_DIRECTORY = Path(__file__).parent / "data"


def read_xy(name):
    table = pd.read_csv(DATA_DIRECTORY / name)
    return table.drop(columns="y"), table.y


def predict_table(svmcli, *arguments):
    return pd.read_csv(io.StringIO(svmcli("predict", *arguments).stdout))


def make_imbalanced_classes():
    y = np.repeat([0, 1, 2], [70, 20, 10])
    return np.random.default_rng(0).normal(size=(100, 2)) + np.c_[y, y == 1], y


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.json"


class TestClassWeightsWithProbabilities:
    path = DATA_DIRECTORY / "weights_probability.csv"

    @pytest.mark.parametrize(
        "command, true_positive_count",
        [
            ("fit", 13),
            ("fit --probability", 13),
            ("tune --probability -C 1 --gamma 0.5", 13),
            ("fit --probability --kind nu-svc", 17),
            ("fit --kind rvm", 16),
        ],
    )
    def test_the_minority_class_is_predicted(self, svmcli, report, model_path, command, true_positive_count):
        svmcli(*command.split(), self.path, "--class-weight", "balanced", "-o", model_path)
        y = pd.read_csv(self.path).y
        assert predict_table(svmcli, model_path, self.path).prediction[y == 1].sum() == true_positive_count
        assert report("score", model_path, self.path)["recall"]["1"] == true_positive_count / 17

    def test_cross_validation_uses_the_weighted_labels(self, report):
        options = "--probability --class-weight balanced --metric balanced-accuracy -C 1 --gamma 0.5"
        # The most probable class is always 0, which would score 0.5.
        assert report("tune", self.path, *options.split())["score"] > 0.55

    @pytest.mark.parametrize(
        "estimator, class_count",
        [
            *itertools.product([SVC(probability=True), NuSVC(probability=True), RVC()], [2, 3]),
            (BPM(probability=True), 2),
        ],
        ids=repr,
    )
    def test_the_label_maximises_probability_times_weight(self, estimator, class_count):
        x, y = make_imbalanced_classes()
        y = np.minimum(y, class_count - 1)
        fitted = clone(estimator).set_params(class_weight="balanced").fit(x, y)
        probabilities, frequencies = fitted.predict_proba(x), np.bincount(y) / len(y)
        assert_allclose(probabilities.mean(axis=0), frequencies, atol=0.04)
        assert_array_equal(fitted.predict(x), (probabilities / frequencies).argmax(axis=1))
        assert (fitted.predict(x) != probabilities.argmax(axis=1)).any()
        if class_count == 2:
            threshold = fitted.model_.get_decision_threshold(fitted.model_.machines[0])
            assert_array_equal(fitted.predict(x), fitted.decision_function(x) > threshold)

    def test_a_version_1_file_keeps_the_most_probable_label(self, svmcli, model_path):
        svmcli("fit", self.path, "--class-weight", "balanced", "--probability", "-o", model_path)
        document = json.loads(model_path.read_text())
        del document["model"]["options"], document["model"]["class_weights"]
        model_path.write_text(
            json.dumps(document | {"version": 1, "sha256": compute_checksum(document["model"])})
        )
        assert not predict_table(svmcli, model_path, self.path).prediction.any()
        assert load(model_path).get_params()["C"] == 1


class TestRecordedOptions:
    @pytest.mark.parametrize(
        "estimator",
        [
            SVC(class_weight="balanced"),
            SVC(C=np.float64(3), class_weight={1: 2.0}, probability=True, seed=np.int64(4), missing="drop"),
            SVC(C=np.inf, gamma=20, route="working-set", tol=1e-5),
            SVC(lam=0.01, loss="squared-hinge", kernel="poly", degree=2, coef0=0.5, form="primal"),
            NuSVC(nu=0.4, class_weight="balanced", bias=False, scale=False, missing="error"),
            BPM(C=2, seed=7, class_weight={2: 3}),
            RVC(class_weight="balanced", kernel="laplacian", bias=False),
            SVR(epsilon=0, lam=0.1, keep_sentinels=True),
            SVR(loss="huber", delta=0.3),
            SVR(loss="quantile", quantile=0.8, kernel="linear"),
            NuSVR(nu=0.2, C=4),
            RN(operator="thin-plate", loss="epsilon", epsilon=0.2),
            RN(operator="ridge", kernel="sigmoid", coef0=0),
            RVR(gamma=0.2, scale=False),
            OneClassSVM(nu=0.1, form="primal"),
        ],
        ids=lambda estimator: type(estimator).__name__,
    )
    def test_a_loaded_estimator_has_the_same_parameters_and_refits(self, model_path, estimator):
        x, y = make_imbalanced_classes()
        x, y = x[::3], y[::3]
        estimator.fit(x, y).save(model_path)
        expected, loaded = model_path.read_bytes(), load(model_path)
        assert loaded.get_params() == estimator.get_params()
        loaded.fit(x, y).save(model_path)
        assert model_path.read_bytes() == expected

    @pytest.mark.parametrize(
        "command",
        [
            "fit --class-weight balanced --probability --seed 3 --tol 1e-4",
            "fit --class-weight 1=5 --lambda 0.01 --no-bias --no-scale --route working-set",
            "tune --class-weight balanced -C 0.5,2 --gamma 0.3",
        ],
    )
    def test_a_command_line_model_refits(self, svmcli, model_path, command):
        svmcli(*command.split(), DATA_DIRECTORY / "weights_probability.csv", "-o", model_path)
        x, y = read_xy("weights_probability.csv")
        loaded = load(model_path)
        refitted = clone(loaded).fit(x, y)
        assert_allclose(refitted.decision_function(x), loaded.decision_function(x), atol=1e-9)
        assert_array_equal(refitted.predict(x), loaded.predict(x))


class TestTargetOutliers:
    @pytest.mark.parametrize("command", ["fit", "tune --jobs 1"])
    def test_one_outlier_does_not_degrade_the_fit(self, svmcli, report, model_path, command):
        result = svmcli(*command.split(), DATA_DIRECTORY / "target_outlier.csv", "-o", model_path)
        assert "1 extreme outlier (first: 2150 in row 41)" in result.stderr
        assert report("score", model_path, DATA_DIRECTORY / "target_outlier_new.csv")["rmse"] < 0.2

    @pytest.mark.parametrize("outliers", [[2150], [-1e12], [300, -5e3, 1e6, 1e9], [9e3] * 12], ids=len)
    @pytest.mark.parametrize(
        "estimator", [SVR(), SVR(loss="huber"), SVR(loss="quantile"), NuSVR(), RN(loss="epsilon")], ids=repr
    )
    def test_defaults_ignore_outliers(self, estimator, outliers):
        (x, y), (new_x, new_y) = read_xy("target_outlier.csv"), read_xy("target_outlier_new.csv")
        y, rows = y.to_numpy(copy=True), 40 + np.arange(len(outliers))
        y[rows] = np.array(outliers) + 0.01 * rows
        fitted, std = clone(estimator).fit(x, y), np.delete(y, rows).std()
        expected = {"C": 1 if fitted.model_.loss == "huber" else std, "epsilon": std / 10, "delta": std}
        for name in expected.keys() & fitted.model_.parameters.keys():
            assert fitted.model_.parameters[name] == pytest.approx(expected[name])
        # Huber's loss has the slope 2δ at an outlier, which is twice that of the other losses.
        max_rmse = 0.2 if len(outliers) == 1 else 1.0 if "delta" in fitted.model_.parameters else 0.3
        assert np.sqrt(np.mean((fitted.predict(new_x) - new_y) ** 2)) < max_rmse

    def test_an_outlier_does_not_dilute_the_gap_of_a_large_fit(self):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(2500, 3))
        y = 3 * x[:, 0] + np.sin(x[:, 1]) + 0.1 * rng.normal(size=2500)
        y[5] = 1e6
        fitted = SVR(C=300).fit(x, y)
        certificate, std = fitted.certificate_, np.delete(y, 5).std()
        # The outlier's loss beyond one standard deviation outside the tube.
        outlier_loss = 300 * (y[5] - fitted.predict(x[5:6])[0] - std / 10 - std)
        assert certificate.primal - certificate.dual <= 1e-3 * (certificate.primal - outlier_loss)

    @pytest.mark.parametrize(
        "make_target",
        [
            pytest.param(lambda rng: rng.normal(size=500), id="normal"),
            pytest.param(lambda rng: rng.lognormal(size=500), id="lognormal"),
            pytest.param(
                lambda rng: rng.exponential(size=500) * (rng.random(500) < 0.05), id="zero-inflated"
            ),
            pytest.param(
                lambda rng: np.r_[[0.3, 0.1 + 0.2] * 245, rng.normal(9, size=10)], id="nearly-constant"
            ),
            pytest.param(lambda rng: np.exp(-(rng.uniform(-60, 60, 500) ** 2)), id="narrow-peak"),
            pytest.param(lambda rng: rng.normal(size=500) + 100 * (np.arange(500) < 100), id="bimodal"),
        ],
    )
    def test_defaults_are_unchanged_without_outliers(self, make_target):
        y = make_target(np.random.default_rng(0))
        assert not find_extreme_outliers(y, np.ones(500)).any()
        parameters = SVR(kernel="linear").fit(np.arange(500.0)[:, None], y).model_.parameters
        assert (parameters["C"], parameters["epsilon"]) == pytest.approx((y.std(), y.std() / 10), rel=1e-13)

    @pytest.mark.parametrize(
        "y", [[1, 2, 3, 4, 5, 6, 1e3], [*[0] * 400, *range(1, 30), 1e5], [*np.geomspace(1e-9, 1, 300), 1e5]]
    )
    def test_outlier_is_found_in_a_small_zero_inflated_or_heavy_tailed_target(self, y):
        assert list(np.flatnonzero(find_extreme_outliers(np.array(y), np.ones(len(y))))) == [len(y) - 1]

    @given(st.integers(0, 10**6))
    def test_outliers_do_not_depend_on_units_or_on_repeating_rows(self, seed):
        rng = np.random.default_rng(seed)
        y, counts = rng.standard_cauchy(40) ** 3, rng.integers(1, 4, 40)
        actual = find_extreme_outliers(np.repeat(7 - 1e3 * y, counts), np.ones(counts.sum()))
        assert_array_equal(actual, np.repeat(find_extreme_outliers(y, counts.astype(float)), counts))


class TestNormalizedWeights:
    path = DATA_DIRECTORY / "normalized_weights.csv"

    def test_default_fit_is_accurate(self, svmcli, report, model_path):
        svmcli("fit", self.path, "--weight", "w", "-o", model_path)
        assert report("score", model_path, self.path)["r2"] == pytest.approx(0.97, abs=0.01)

    def test_tune_scales_its_default_grid(self, svmcli, report, model_path):
        svmcli("tune", self.path, "--weight", "w", "--gamma", 1, "--folds", 2, "-o", model_path)
        assert report("score", model_path, self.path)["r2"] > 0.96
        assert json.loads(model_path.read_text())["model"]["parameters"]["C"] >= 10

    def test_path_scales_its_default_grid(self, report):
        weighted = report("path", self.path, "--kind", "rn", "--weight", "w")["steps"]
        unweighted = report("path", self.path, "--kind", "rn", "--ignore", "w")["steps"]
        # The center of the grid is rounded to a power of 10.
        assert 200 / 10 < weighted[0]["C"] / unweighted[0]["C"] < 200 * 10

    @pytest.mark.parametrize(
        "estimator",
        [SVC(), SVC(loss="squared-hinge"), NuSVC(nu=0.2), RVC(), SVR(), SVR(loss="huber"), NuSVR(), RVR()]
        + [RN(), RN(operator="ridge"), RN(operator="thin-plate")],
        ids=repr,
    )
    def test_weights_that_sum_to_1_equal_weights_that_average_1(self, estimator):
        x, y = make_imbalanced_classes()
        y = y + x[:, 0] if estimator.task == "regression" else y
        weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
        actual, expected = (
            getattr(fitted, "decision_function", fitted.predict)(x)
            for fitted in (
                clone(estimator).fit(x, y, weights / unit) for unit in (weights.sum(), weights.mean())
            )
        )
        assert_allclose(actual, expected, atol=1e-6)

    def test_only_the_default_cost_is_scaled(self):
        x, y = make_imbalanced_classes()
        weights = np.full(len(y), 0.01)
        assert SVC(C=2).fit(x, y, weights).model_.parameters["C"] == 2
        assert BPM().fit(x, y > 0, weights).model_.parameters["C"] == pytest.approx(100)
        assert SVC().fit(x, y, 300 * weights).model_.parameters["C"] == 1


def test_duplicate_rows_share_a_calibration_fold():
    x, y = np.tile(np.random.default_rng(0).normal(size=(80, 4)), (3, 1)), np.arange(240) % 2
    probabilities = SVC(C=10, gamma=1, probability=True).fit(x, y).predict_proba(x)
    assert np.abs(probabilities - 0.5).max() < 0.3


def test_keep_sentinels_accepts_a_missing_value_code():
    x, y = make_imbalanced_classes()
    x[::10, 0] = -999
    with pytest.raises(ValueError, match="keep_sentinels"):
        SVC().fit(x, y)
    assert SVC(keep_sentinels=True).fit(x, y).model_.scaling.center[0] == pytest.approx(x[:, 0].mean())


def test_estimators_impute_the_mean_by_default():
    x, y = make_imbalanced_classes()
    x[3, 0] = np.nan
    imputed = np.where(np.isnan(x), np.nanmean(x[:, 0]), x)
    assert_allclose(SVR().fit(x, y).predict(x), SVR().fit(imputed, y).predict(imputed), atol=1e-9)


def test_score_counts_skipped_rows(svmcli, report, examples, model_path):
    path = examples / "penguins.csv"
    svmcli("fit", path, "-o", model_path)
    table = pd.read_csv(path)
    incomplete_count = int(table.isna().any(axis=1).sum())
    complete, dropped = (
        report("score", model_path, path),
        report("score", model_path, path, "--missing", "drop"),
    )
    assert (complete["rows"], complete["rows_skipped"]) == (len(table), 0)
    assert (dropped["rows"], dropped["rows_skipped"]) == (len(table) - incomplete_count, incomplete_count)
    assert "skipped" not in svmcli("score", model_path, path).stdout
    assert f"{incomplete_count} rows skipped" in svmcli("score", model_path, path, "--missing", "drop").stdout


def test_a_class_weight_matches_a_label_in_another_number_format(svmcli, tmp_path):
    path = tmp_path / "signed.csv"
    path.write_text("x,y\n0.1,-1\n1.3,-1\n0.9,+1\n2.2,+1\n")
    actual, expected = (
        svmcli("fit", path, "--class-weight", f"{label}=2", "-o", "-").stdout for label in ("1", "+1")
    )
    assert actual == expected and json.loads(actual)["model"]["class_weights"] == [1, 2]
    assert "twice" in svmcli("fit", path, "--class-weight", "1=2,+1=3", code=2).stderr
