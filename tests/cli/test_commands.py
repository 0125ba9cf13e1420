"""The commands fit, predict, score and vectors, run in process."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics


def parse_csv(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_text_report_fits_one_screen_and_states_the_source_of_b(svmcli, examples, cases):
    text = svmcli("fit", examples / "mcycle.csv", "--kind", "svr").stdout
    assert len(text.splitlines()) <= 40 and max(map(len, text.splitlines())) <= 100
    for expected in ("133 rows", "epsilon 4.814", "relative gap", "free vectors", "rmse", "svmcli vectors"):
        assert expected in text
    tube_options = ["--kind", "svr", "--kernel", "linear", "-C", 0.125, "--epsilon", 0.5, "--no-scale"]
    assert "0.75, the midpoint of [0.5, 1]" in svmcli("fit", cases / "tube.csv", *tube_options).stdout


def test_linear_weights_and_vectors_reproduce_the_decision_values(svmcli, report, examples, tmp_path):
    data, model = examples / "pima_train.csv", tmp_path / "model.json"
    machine = report("fit", data, "--kernel", "linear", "-o", model)["machines"][0]
    x = pd.read_csv(data).iloc[:, :-1].to_numpy()
    decisions = parse_csv(svmcli("predict", model, data, "--decision"))["decision"]
    np.testing.assert_allclose(x @ machine["w"] + machine["intercept"], decisions, atol=1e-10)

    vectors = parse_csv(svmcli("vectors", model))
    assert list(vectors.columns[:5]) == ["row", "coefficient", "alpha", "slack", "status"]
    np.testing.assert_array_equal(vectors.iloc[:, 5:], x[vectors["row"] - 1])
    scaled = (x - x.mean(axis=0)) / x.std(axis=0)
    expansion = scaled @ scaled[vectors["row"] - 1].T @ vectors["coefficient"] + machine["b"]
    np.testing.assert_allclose(expansion, decisions, atol=1e-9)
    margins = np.sign(vectors["coefficient"]) * decisions.to_numpy()[vectors["row"] - 1]
    np.testing.assert_allclose(vectors["slack"], 1 - margins, atol=1e-9)
    assert ((vectors["status"] == "bounded") == (vectors["alpha"] == 1)).all()


def test_defaults_follow_the_target_and_lambda_converts(report, examples):
    target_std = pd.read_csv(examples / "mcycle.csv")["accel"].std(ddof=0)
    actual = report("fit", examples / "mcycle.csv")
    assert (actual["kind"], actual["kernel"]["gamma"]) == ("svr", pytest.approx(1))
    assert (actual["C"], actual["epsilon"]) == pytest.approx((target_std, target_std / 10))
    assert report("fit", examples / "mcycle.csv", "--kind", "rn", "--lambda", 0.01)["C"] == pytest.approx(
        1 / 2.66
    )


def test_json_encodes_infinity_as_null(svmcli, cases):
    output = svmcli("fit", cases / "hard_margin.csv", "-C", "inf", "--json").stdout
    assert json.loads(output, parse_constant=pytest.fail)["C"] is None


def test_scores_match_scikit_learn(svmcli, report, examples, tmp_path):
    model, test = tmp_path / "model.json", examples / "pima_test.csv"
    svmcli("fit", examples / "pima_train.csv", "-o", model)
    y_true, predicted = pd.read_csv(test)["type"], parse_csv(svmcli("predict", model, test))["prediction"]
    score = report("score", model, test)
    assert score["confusion"] == metrics.confusion_matrix(y_true, predicted).tolist()
    assert score["accuracy"] == pytest.approx(metrics.accuracy_score(y_true, predicted))
    assert score["precision"]["Yes"] == pytest.approx(
        metrics.precision_score(y_true, predicted, pos_label="Yes")
    )
    assert score["recall"]["No"] == pytest.approx(metrics.recall_score(y_true, predicted, pos_label="No"))

    data = examples / "mcycle.csv"
    training = report("fit", data, "-o", model)["training"]
    y_true, predicted = pd.read_csv(data)["accel"], parse_csv(svmcli("predict", model, data))["prediction"]
    functions = {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    for score in (report("score", model, data), training):
        assert {name: score[name] for name in functions} == pytest.approx(
            {name: function(y_true, predicted) for name, function in functions.items()}
        )


def test_an_unseen_class_counts_as_an_error(svmcli, cases, tmp_path):
    svmcli("fit", cases / "duplicates.csv", "-o", tmp_path / "model.json")
    result = svmcli("score", tmp_path / "model.json", "-", "--json", stdin="x1,y\n-3,a\n3,c\n")
    assert json.loads(result.stdout)["accuracy"] == 0.5 and "'c'" in result.stderr


def test_predict_keeps_columns_and_rows(svmcli, examples, tmp_path):
    data, model = examples / "penguins.csv", tmp_path / "model.json"
    svmcli("fit", data, "-o", model)
    predicted = parse_csv(svmcli("predict", model, data, "--keep", "species,year"))
    assert list(predicted) == ["prediction", "species", "year"] and len(predicted) == 344
    assert predicted["prediction"].notna().all()
    svmcli("fit", data, "-o", model, "--missing", "drop")
    dropped = parse_csv(svmcli("predict", model, data))
    assert list(np.flatnonzero(dropped["prediction"].isna())) == [3, 271]
    assert (predicted["prediction"] == predicted["species"]).sum() >= 340
    header_only = data.read_text().splitlines()[0] + "\n"
    assert "no rows" in svmcli("predict", model, "-", stdin=header_only, code=1).stderr
    assert "--probability" in svmcli("predict", model, data, "--probability", code=2).stderr


def test_a_missed_tolerance_exits_3_and_writes_nothing(svmcli, cases, tmp_path):
    model = tmp_path / "model.json"
    options = ["--kernel", "poly", "--gamma", 1, "--degree", 4, "--no-scale", "-o", model]
    result = svmcli("fit", cases / "unscaled_linear.csv", *options, code=3)
    assert "gap" in result.stderr and "Try" in result.stderr
    assert not result.stdout and not model.exists()


def test_a_primal_solve_over_the_row_limit_is_rejected(svmcli):
    rows = "".join(f"{np.sin(row)},{row % 2}\n" for row in range(2001))
    assert "2,000" in svmcli("fit", "-", "--form", "primal", stdin="x,y\n" + rows, code=1).stderr


def test_a_one_class_model_with_zero_weights_is_rejected(svmcli, examples):
    options = ["--kind", "one-class", "--kernel", "linear"]
    assert "w = 0" in svmcli("fit", examples / "mcycle.csv", *options, code=1).stderr


def test_a_kernel_saved_with_six_digits_gives_the_same_fit(report, examples, tmp_path):
    table = pd.read_csv(examples / "synth_train.csv").iloc[::3]
    x, y = table.iloc[:, :-1].to_numpy(), table.iloc[:, -1].to_numpy()
    table.to_csv(tmp_path / "rows.csv", index=False)
    gram = pd.DataFrame(x @ x.T).add_prefix("k").assign(y=y)
    gram.to_csv(tmp_path / "gram.csv", index=False, float_format="%.6g")
    expected = report("fit", tmp_path / "rows.csv", "--kernel", "linear", "--no-scale")["machines"][0]
    actual = report("fit", tmp_path / "gram.csv", "--kernel", "precomputed")["machines"][0]
    assert actual["primal"] == pytest.approx(expected["primal"], rel=1e-5)


def test_the_output_never_replaces_the_input(svmcli, cases, tmp_path):
    data, link = tmp_path / "data.csv", tmp_path / "link.csv"
    data.write_bytes((cases / "xor.csv").read_bytes())
    link.symlink_to(data)
    for output in (data, link):
        assert "overwrite" in svmcli("fit", data, "-o", output, code=2).stderr
    assert data.read_bytes() == (cases / "xor.csv").read_bytes()
    assert "no such directory" in svmcli("fit", data, "-o", tmp_path / "absent" / "model.json", code=2).stderr


def test_control_characters_and_formulas_are_escaped_in_every_output(svmcli, tmp_path):
    data, model = tmp_path / "data.csv", tmp_path / "model.json"
    data.write_text("x\x1b[2J,status,y\n0,1,=1+1\n1,3,=1+1\n2,2,b\x9b\x07\n3,5,b\x9b\x07\n", encoding="utf-8")
    commands = [
        ("fit", data, "-o", model),
        ("fit", data, "--json"),
        ("score", model, data),
        ("vectors", model),
    ]
    for command in [*commands, ("predict", model, data)]:
        result = svmcli(*command)
        assert not set(result.output) & set("\x1b\x9b\x07")
    assert result.stdout.splitlines()[1] == "'=1+1"
    assert "status_input" in parse_csv(svmcli("vectors", model))


def test_version_and_completion(svmcli):
    assert svmcli("--version").stdout.startswith("svmcli, version ")
    assert "_SVMCLI_COMPLETE" in svmcli("completion", "bash").stdout


def test_multiclass_report_lists_the_diagnostics_of_each_machine(svmcli, report, examples):
    command = ("fit", examples / "penguins.csv", "--kind", "nu-svc", "--nu", 0.2)
    lines = svmcli(*command).stdout.splitlines()
    header_index = next(index for index, line in enumerate(lines) if line.endswith("rho"))
    actual = [float(line.split()[-1]) for line in lines[header_index + 1 : header_index + 4]]
    assert actual == pytest.approx([machine["rho"] for machine in report(*command)["machines"]], rel=1e-4)
