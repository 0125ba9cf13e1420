"""`inspect --row`: the decomposition of one prediction."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

VERSION_1 = Path(__file__).parents[1] / "models" / "v1"


def check_sums(svmcli, report, model, data, row):
    """Every machine's contributions, and terms, sum to the decision value that `predict` prints."""
    explanation = report("inspect", model, data, "--row", row)
    predicted = pd.read_csv(io.StringIO(svmcli("predict", model, data, "--decision").stdout)).iloc[row - 1]
    machines = explanation.get("machines", [explanation])
    assert_allclose(
        [machine["decision"] for machine in machines], list(predicted.filter(like="decision")), atol=1e-9
    )
    for machine in [explanation, *machines]:
        for entries in (machine["contributions"], machine.get("terms", machine["contributions"])):
            values = np.array([entry["value"] for entry in entries])
            assert_allclose(values.sum() + machine["b"], machine["decision"], rtol=1e-9, atol=1e-9)
            assert (np.diff(np.abs(values)) <= 0).all()
    return explanation


@pytest.mark.parametrize(
    "options",
    [
        "--target label",
        "--target label --kernel linear --probability",
        "--target label --kernel linear --form primal --no-scale",
        "--target label --kind nu-svc --nu 0.3 --kernel poly",
        "--target label --kind rvm",
        "--target color --kind bpm --kernel linear",
        "--target label --rank 5",
        "--target y --kind svr --kernel laplacian --log y,u",
        "--target y --kind svr --epsilon 1000",
        "--target y --kind rvm --kernel linear",
        "--target y --kind rn --operator cubic-spline --features u",
        "--target y --kind rn --operator thin-plate --features u,v",
        "--target y --kind rn --operator ridge --kernel linear",
        "--kind one-class",
    ],
)
@settings(max_examples=2)
@given(seed=st.integers(0, 1000), row=st.integers(1, 18))
def test_contributions_sum_to_the_decision(svmcli, report, tmp_path_factory, options, seed, row):
    random, directory = np.random.default_rng(seed), tmp_path_factory.mktemp("row")
    u, v = random.uniform(1, 9, (2, 18)) + np.arange(18) % 3 * 4
    columns = {"u": u, "v": v + 100, "color": random.choice(["red", "blue"], 18), "y": u + np.sin(v) + 2}
    pd.DataFrame(columns | {"label": list("abc" * 6)}).to_csv(data := directory / "data.csv", index=False)
    svmcli("fit", data, "-o", directory / "model.json", *options.split())
    explanation = check_sums(svmcli, report, directory / "model.json", data, row)
    assert explanation["features"]["u"] == pytest.approx(u[row - 1])
    vectors = [entry for entry in explanation["contributions"] if entry["row"]]
    assert_allclose([entry["features"]["u"] for entry in vectors], [u[entry["row"] - 1] for entry in vectors])
    if "primal" not in options:
        has_linear_term = "spline" in options or "thin-plate" in options
        assert len(explanation["contributions"]) == len(vectors) + has_linear_term
    assert f"Row {row}" in svmcli("inspect", directory / "model.json", data, "--row", row).stdout


@pytest.mark.parametrize("model", sorted(VERSION_1.glob("*.json")), ids=lambda path: path.stem)
def test_version_1_models_are_explained(svmcli, report, model):
    data = VERSION_1 / f"{model.stem.split('-')[0]}.input"
    check_sums(svmcli, report, model, data, 2)
    assert "Contributions by row" in svmcli("inspect", model, data, "--row", 2).stdout


def test_each_contribution_is_a_coefficient_times_the_kernel(svmcli, report, examples, tmp_path):
    table, model = pd.read_csv(examples / "synth_train.csv"), tmp_path / "model.json"
    fit = report("fit", examples / "synth_train.csv", "--gamma", 2, "--no-scale", "-o", model)
    table.iloc[:, :2].to_csv(tmp_path / "new.csv", index=False)  # It has no target.
    kernel = rbf_kernel(table.iloc[[6], :2], table.iloc[:, :2], gamma=2)[0]
    expected = {
        v["row"]: v["coefficient"] * kernel[v["row"] - 1] for v in fit["machines"][0]["support_vectors"]
    }
    explanation = report("inspect", model, tmp_path / "new.csv", "--row", 7, "--plot", tmp_path / "row.svg")
    assert {entry["row"]: entry["value"] for entry in explanation["contributions"]} == pytest.approx(expected)
    assert f"training row {explanation['contributions'][0]['row']}" in (tmp_path / "row.svg").read_text()


def test_linear_terms_are_relative_to_the_training_mean(report, examples, tmp_path):
    data, model = examples / "pima_train.csv", tmp_path / "model.json"
    x, w = (
        pd.read_csv(data).iloc[:, :-1],
        report("fit", data, "--kernel", "linear", "-o", model)["machines"][0]["w"],
    )
    terms = {term["feature"]: term["value"] for term in report("inspect", model, data, "--row", 3)["terms"]}
    assert terms == pytest.approx(((x.iloc[2] - x.mean()) * w).to_dict())


def test_many_classes_show_the_closest_rival_and_rows_count_dropped_ones(svmcli, report, examples, tmp_path):
    data, model = examples / "penguins.csv", tmp_path / "model.json"
    svmcli("fit", data, "--target", "species", "--missing", "drop", "-o", model)
    for row, species in [(5, "Adelie"), (200, "Gentoo"), (300, "Chinstrap")]:
        explanation = check_sums(svmcli, report, model, data, row)
        margins = [
            abs(machine["decision"]) for machine in explanation["machines"] if species in machine["classes"]
        ]
        assert explanation["prediction"] == species and abs(explanation["decision"]) == min(margins)
    assert "row 4 has no prediction" in svmcli("inspect", model, data, "--row", 4, code=1).stderr
    assert "missing" in svmcli("inspect", model, data, "--row", 4, "--missing", "mean").stdout
    assert "344 rows" in svmcli("inspect", model, data, "--row", 345, code=1).stderr
    assert (
        "--repeats has no effect" in svmcli("inspect", model, data, "--row", 1, "--repeats", 5, code=2).stderr
    )


def test_columns_unseen_in_wide_sparse_data_are_not_given_another_name(svmcli, report, tmp_path):
    svmcli("fit", "-", "-o", tmp_path / "model.json", stdin="0 1:1\n0 1:2\n1 50000:1\n1 50000:3\n")
    (data := tmp_path / "new.svm").write_text("1 1:1 700:3 800:4\n")
    assert check_sums(svmcli, report, tmp_path / "model.json", data, 1)["features"] == {
        "x1": 1,
        "(unseen columns)": 5,
    }


@pytest.mark.parametrize("name, kernel", [("sign_constrained_svm", "linear"), ("pinball_svm", "rbf")])
def test_a_user_formulation_is_explained(svmcli, report, examples, tmp_path, name, kernel):
    data, model = tmp_path / "data.csv", tmp_path / "model.json"
    pd.read_csv(examples / "pima_train.csv")[:40].to_csv(data, index=False)
    formulation = examples.parent / "formulations" / f"{name}.py"
    svmcli("fit", data, "--formulation", formulation, "--kernel", kernel, "-o", model)
    check_sums(svmcli, report, model, data, 3)
    svmcli("inspect", model, data, "--row", 3, "--plot", tmp_path / "row.png")


@pytest.mark.parametrize("options", ["--threshold 0.7", "--probability --threshold 0.2 --positive No"])
def test_the_boundary_explains_a_label_that_differs_from_the_sign_of_f(
    svmcli, report, examples, tmp_path, options
):
    data, model = examples / "pima_train.csv", tmp_path / "model.json"
    svmcli("fit", data, "-o", model, *options.split())
    predicted = pd.read_csv(io.StringIO(svmcli("predict", model, data, "--decision").stdout))
    is_yes = predicted.prediction == "Yes"
    row_number = (is_yes != (predicted.decision > 0)).idxmax() + 1
    boundary = report("inspect", model, data, "--row", row_number)["boundary"]
    assert boundary > 0 and (is_yes == (predicted.decision > boundary)).all()
    assert f"'Yes' where f > {boundary:.6g}" in svmcli("inspect", model, data, "--row", row_number).stdout
