"""`svmcli tune`: grids, ranking, failed candidates, outputs and invalid options."""

import json

import numpy as np
import pandas as pd
import pytest

ONE_CANDIDATE = ("-C", 1, "--gamma", 1)
LONG_LIST = ",".join(map(str, range(1, 102)))


@pytest.fixture
def write_csv(tmp_path):
    def write_csv(**columns):
        pd.DataFrame(columns).to_csv(tmp_path / "data.csv", index=False)
        return tmp_path / "data.csv"

    return write_csv


@pytest.fixture
def sine_csv(write_csv):
    x = np.linspace(0, 6, 40)
    return write_csv(x=x, y=np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 40))


@pytest.fixture
def circle_csv(write_csv):
    x = np.random.default_rng(0).normal(size=(2, 48))
    return write_csv(a=x[0], b=x[1], y=np.where(np.hypot(*x) < 1, "in", "out"))


def test_default_grid_beats_the_default_fit_and_saves_the_same_model_as_fit(
    svmcli, report, examples, tmp_path
):
    data, tuned, fitted = examples / "mcycle.csv", tmp_path / "tuned.json", tmp_path / "fitted.json"
    result = report("tune", data, "--kind", "rn", "-o", tuned)
    scores = {(candidate["C"], candidate["gamma"]): candidate["score"] for candidate in result["grid"]}
    assert result["score"] == max(scores.values()) > scores[1, 1] + 0.05
    best = result["best"]
    svmcli("fit", data, "--kind", "rn", "-C", best["C"], "--gamma", best["gamma"], "-o", fitted)
    assert tuned.read_bytes() == fitted.read_bytes()


@pytest.mark.parametrize(
    ("options", "expected_axes"),
    [
        ("--kernel linear --kind rn", ["C"]),
        ("--kind rvm", ["gamma"]),
        ("--kind rn --operator cubic-spline", ["C"]),
        ("--kind rn --operator sobolev --loss epsilon --lambda 0.001,0.01", ["lambda", "gamma"]),
        ("--kernel poly --degree 1,3 -C 10", ["C", "gamma", "degree"]),
    ],
)
def test_every_regressor_can_be_tuned(report, sine_csv, options, expected_axes):
    result = report("tune", sine_csv, "--folds", 2, *options.split())
    assert list(result["best"]) == expected_axes
    assert result["score"] > (0.4 if "linear" in options else 0.85)


@pytest.mark.parametrize("kind", [["rvm"], ["bpm", "-C", "1,10"], ["nu-svc"]])
def test_every_classifier_can_be_tuned(report, circle_csv, kind):
    result = report("tune", circle_csv, "--folds", 2, "--gamma", 1, "--kind", *kind)
    assert result["score"] > 0.75 and not any(candidate["failure"] for candidate in result["grid"])


def test_precomputed_kernel_has_the_score_of_its_kernel(report, write_csv, sine_csv):
    frame, options = pd.read_csv(sine_csv), ("-C", "1,10", "--folds", 2, "--no-scale")
    expected = report("tune", sine_csv, "--gamma", 1, *options)["score"]
    columns = {f"k{row}": np.exp(-((frame.x - x) ** 2)) for row, x in enumerate(frame.x)}
    result = report("tune", write_csv(**columns, y=frame.y), "--kernel", "precomputed", *options)
    assert result["score"] == pytest.approx(expected, abs=1e-6)


def test_grouped_and_time_ordered_folds_prevent_leakage(report, write_csv):
    person = np.repeat(np.arange(20), 4)
    data = write_csv(person=person, x=person + np.tile([0, 0.01, 0.02, 0.03], 20), y=np.sin(person**2))
    options = ("--kind", "rn", "-C", 100, "--gamma", 1000)
    assert report("tune", data, "--features", "person,x", *options)["score"] > 0.95
    assert report("tune", data, "--ignore", "person", *options)["score"] < 0.1
    grouped = report("tune", data, "--group", "person", *options)
    assert grouped["score"] < 0.1 and grouped["fit"]["features"] == ["x"]
    assert report("tune", data, "--group", "person", "--time-ordered", *options)["score"] < 0.1


def test_infeasible_candidate_is_reported_and_skipped(svmcli, report, circle_csv):
    options = ("--kind", "nu-svc", "--gamma", 1, "--folds", 2, "--nu")
    result = report("tune", circle_csv, *options, "0.3,1")
    assert result["best"]["nu"] == 0.3
    assert result["grid"][0]["score"] is None and "infeasible" in result["grid"][0]["failure"]
    assert "Failed       (nu 1, gamma 1)" in svmcli("tune", circle_csv, *options, "0.3,1").stdout
    assert "largest feasible" in svmcli("tune", circle_csv, *options, "1", code=1).stderr


def test_candidate_that_misses_the_tolerance_is_skipped(report, examples):
    result = report(
        "tune", examples / "mcycle.csv", "--kind", "rn", "-C", "1,1e30", "--gamma", 1, "--folds", 2
    )
    assert result["best"]["C"] == 1 and result["grid"][1]["failure"]


def test_next_candidate_is_used_if_the_final_fit_fails(report, write_csv):
    # Only the last row, which no fold trains on, makes the classes inseparable.
    data = write_csv(x=[0, 10, 1, 2, 11, 3, 12, 4, -1], y=list("abaababab"))
    result = report("tune", data, "--kernel", "linear", "-C", "1e-6,inf", "--folds", 2, "--time-ordered")
    assert result["best"] == {"C": 1e-6} and "separa" in result["grid"][1]["failure"]


def test_tie_selects_the_simplest_candidate(report, write_csv):
    data = write_csv(x=[0, 1, 2, 3, 10, 11, 12, 13], y=list("aaaabbbb"))
    result = report("tune", data, "-C", "100,1,10", "--gamma", "1,0.5", "--folds", 2)
    assert result["best"] == {"C": 1, "gamma": 0.5} and not any("end of" in note for note in result["notes"])


def test_improvement_at_the_end_of_an_axis_gives_a_warning(svmcli, examples):
    result = svmcli("tune", examples / "mcycle.csv", "--kind", "rn", "-C", 1, "--gamma", "0.01,0.1,1")
    assert "The best --gamma is at the end of its list; a larger value" in result.stderr


@pytest.mark.parametrize("lists", [ONE_CANDIDATE, ("-C", "1,10", "--gamma", "0.1,1", "--epsilon", "0.1,0.2")])
def test_heat_map_shows_the_best_score_and_is_reproducible(svmcli, sine_csv, tmp_path, lists):
    figures = tmp_path / "first.svg", tmp_path / "second.svg"
    for figure in figures:
        result = json.loads(svmcli("tune", sine_csv, *lists, "--folds", 2, "--plot", figure, "--json").stdout)
    assert f"<!-- {result['score']:.4g} -->" in figures[0].read_text()
    assert figures[0].read_bytes() == figures[1].read_bytes()


def test_each_kernel_and_loss_gets_only_its_parameters(svmcli, report, sine_csv, tmp_path):
    options = ("--folds", 2, "-C", 10, "--quantile", 0.8)
    lists = ("--kernel", "linear,rbf", "--loss", "epsilon,quantile", "--gamma", "1,2", "--epsilon", 0.1)
    result = report("tune", sine_csv, *options, *lists, "--plot", figure := tmp_path / "map.svg")
    names = ("kernel", "loss", "gamma", "epsilon", "quantile")
    assert [tuple(map(candidate.get, names)) for candidate in result["grid"]] == [
        ("linear", "epsilon", None, 0.1, None),
        ("linear", "quantile", None, None, 0.8),
        ("rbf", "epsilon", 1, 0.1, None),
        ("rbf", "epsilon", 2, 0.1, None),
        ("rbf", "quantile", 1, None, 0.8),
        ("rbf", "quantile", 2, None, 0.8),
    ]
    assert (
        result["metric"] == "pinball" and result["best"]["kernel"] == result["fit"]["kernel"]["name"] == "rbf"
    )
    single = report("tune", sine_csv, *options, "--kernel", "linear", "--loss", "quantile")
    assert result["grid"][1]["score"] == pytest.approx(single["score"])
    assert "kernel linear, loss quantile" in figure.read_text()


def test_default_grid_is_extended_at_most_three_times(svmcli, report, write_csv):
    x = np.linspace(0, 1, 120)
    data, options = (
        write_csv(x=x, y=np.sin(60 * x) + 0.1 * np.random.default_rng(0).normal(size=120)),
        ("--kind", "rn", "--folds", 3, "-C", 10),
    )
    result = report("tune", data, *options, "--jobs", 1)
    assert result["extended"]["gamma"][0] == 64 and result["best"]["gamma"] > 16 and result["score"] > 0.9
    assert all(len(values) <= 3 for values in result["extended"].values())
    assert report("tune", data, *options, "--jobs", 2)["grid"] == result["grid"]
    assert "gamma to 64" in svmcli("tune", data, *options).stdout
    listed = report("tune", data, *options, "--gamma", "1,4,16")
    assert listed["extended"] == {} and len(listed["grid"]) == 3


@pytest.mark.parametrize("options", [[], ["--probability", "--positive", "out"], ["--kind", "rvm"]])
def test_tuned_threshold_is_saved_as_by_fit(svmcli, report, circle_csv, tmp_path, options):
    tuned, fitted, options = tmp_path / "tuned.json", tmp_path / "fitted.json", [*options, "--gamma", 0.3]
    cost = [] if "rvm" in options else ["-C", 10]
    result = report("tune", circle_csv, *options, *cost, "--folds", 2, "--tune-threshold", "-o", tuned)
    assert result["metric"] == "balanced-accuracy" and result["threshold_score"] == result["score"] > 0.7
    svmcli("fit", circle_csv, *options, *cost, "--threshold", result["threshold"], "-o", fitted)
    assert tuned.read_bytes() == fitted.read_bytes()


def test_threshold_of_a_ranking_metric_maximises_balanced_accuracy(report, circle_csv):
    options = ("tune", circle_csv, *ONE_CANDIDATE, "--folds", 2)
    result = report(*options, "--tune-threshold", "--metric", "auc")
    assert result["score"] == report(*options, "--metric", "auc")["score"]
    assert result["threshold_score"] == report(*options, "--tune-threshold")["score"]


def test_param_lists_the_values_of_a_formulation(svmcli, report, examples, circle_csv):
    formulation = examples.parent / "formulations" / "pinball_svm.py"
    options = (circle_csv, "--formulation", formulation, *ONE_CANDIDATE)
    result = report("tune", *options, "--param", "tau=1,0.1", "--folds", 2, "--metric", "auc")
    assert [candidate["tau"] for candidate in result["grid"]] == [0.1, 1]
    expected = report("fit", *options, "--param", "tau=1", "--cv", 2)["cross_validation"]["auc"]
    assert result["grid"][1]["score"] == pytest.approx(expected)
    assert result["fit"]["tau"] == result["best"]["tau"]


def test_report_goes_to_stderr_if_the_model_goes_to_stdout(svmcli, sine_csv):
    result = svmcli("tune", "-", *ONE_CANDIDATE, "-o", "-", stdin=sine_csv.read_text())
    assert "CV score" in result.stderr
    assert svmcli("predict", "-", sine_csv, stdin=result.stdout).stdout.count("\n") == 41


def test_error_names_a_rare_class(svmcli, cases):
    assert "class 'rare' has 1 row" in svmcli("tune", cases / "rare_class.csv", code=1).stderr


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (["-C", "1,x"], 2, "expected a list"),
        (["-C", ","], 2, "expected a list"),
        (["--degree", "2.5"], 2, "such as 2,3"),
        (["-C", "1,nan"], 2, "-C must be"),
        (["-C", "1,inf"], 2, "needs a finite C"),
        (["-C", "1", "--lambda", "1"], 2, "not both"),
        (["--kernel", "linear", "--gamma", "1,2"], 2, "--gamma"),
        (["--kernel", "rbf,cubic"], 2, "'cubic' is not one of"),
        (["--kernel", "rbf,precomputed"], 2, "cannot be in a list"),
        (["--kernel", "rbf,linear", "--degree", "2"], 2, "--degree has no effect"),
        (["--loss", "epsilon,hinge"], 2, "not hinge"),
        (["--param", "tau=1,2"], 2, "--formulation"),
        (["--nu", "0.1,0.2"], 2, "--nu has no effect"),
        (["--folds", "1"], 2, "--folds must be"),
        (["--folds", "41"], 1, "has 40 rows"),
        (["--metric", "f1"], 2, "takes --metric r2"),
        (["--kind", "one-class"], 2, "no target"),
        (["--plot", "map.gif"], 2, ".png"),
        (["--group", "nobody"], 1, "nobody"),
        (["--scheduler", " "], 2, "must be an address"),
        (["-C", LONG_LIST, "--gamma", LONG_LIST], 1, "10,201 candidates"),
        (["--kind", "rvm", "--memory", "0.001"], 1, "--memory"),
        (["--time-limit", "0.01"], 3, "before the search finished"),
    ],
)
def test_invalid_options_give_a_clear_error(svmcli, sine_csv, options, code, message):
    assert message in svmcli("tune", sine_csv, *options, code=code).stderr
