"""`--positive` and `--threshold` through `fit`, `predict`, `score` and `export`."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from svmcli.model.serialization import load_model


def predict_frame(svmcli, *arguments):
    return pd.read_csv(io.StringIO(svmcli("predict", *arguments).stdout))


@pytest.mark.parametrize("positive", ["No", "Yes"])
@pytest.mark.parametrize("probability", [[], ["--probability"]])
def test_every_command_applies_the_stored_threshold(
    svmcli, report, examples, tmp_path, positive, probability
):
    data, model = examples / "pima_train.csv", tmp_path / "model.json"
    options = ["--kernel", "linear", "--class-weight", "Yes=2", "--positive", positive, "--threshold", 0.3]
    svmcli("fit", data, *options, *probability, "-o", model)
    output, table = predict_frame(svmcli, model, data, "--decision", *probability), pd.read_csv(data)
    is_yes = (output[f"p_{positive}"] >= 0.3) == (positive == "Yes") if probability else output.decision > 0.3
    assert is_yes.equals(output.prediction == "Yes") and not is_yes.equals(output.decision > 0)
    assert metrics.roc_auc_score(table.type, output.decision) > 0.8  # The sign of f is unchanged.
    loaded = load_model(model)
    assert is_yes.equals(output.decision > loaded.get_decision_threshold(loaded.machines[0]))

    for label in ("No", "Yes"):  # Another positive class changes the metrics, but no label.
        expected = metrics.f1_score(table.type, output.prediction, pos_label=label)
        override = [] if label == positive else ["--positive", label]
        assert report("score", model, data, *override)["f1"] == pytest.approx(expected)

    header, vector = svmcli("export", model, "--to", "libsvm").stdout.split("SV\n")
    coefficient, *terms = vector.split()
    rho = float(header.split("rho ")[1].split()[0])
    f = float(coefficient) * table.iloc[:, :-1] @ np.array([float(term[2:]) for term in terms]) - rho
    assert is_yes.equals(f > 0)


def test_default_positive_class_is_the_weighted_training_minority(report, tmp_path):
    (data := tmp_path / "data.csv").write_text("x,w,y\n1,9,a\n2,9,a\n3,1,b\n4,1,b\n5,1,b\n")
    assert report("fit", data)["positive"] == "a"
    assert report("fit", data, "--weight", "w")["positive"] == "b"


def test_score_overrides_the_threshold_and_warns_of_one_class(svmcli, examples, tmp_path):
    svmcli("fit", data := examples / "xor.csv", "-o", model := tmp_path / "model.json")
    assert "only one class" not in svmcli("score", model, data).stderr
    assert "predicts only one class" in svmcli("score", model, data, "--threshold", 9).stderr
    assert "predicts only one class" in svmcli("fit", data, "--threshold", -9).stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit penguins.csv --threshold 0.3", "--threshold requires two classes, but the target has 3"),
        ("tune penguins.csv --tune-threshold", "--tune-threshold requires two classes"),
        ("tune mcycle.csv --tune-threshold", "the task is regression"),
        ("fit mcycle.csv --threshold 0", "--threshold"),
        ("fit mcycle.csv --positive a", "--positive"),
        ("fit xor.csv --threshold nan", "finite"),
        ("fit xor.csv --threshold inf", "finite"),
        ("fit xor.csv --probability --threshold 1", "above 0 and below 1"),
        ("fit xor.csv --kind rvm --threshold -0.5", "above 0 and below 1"),
        ("fit pima_train.csv --positive maybe", "'No', 'Yes'"),
        ("tune xor.csv --threshold 0.3 --tune-threshold", "not both"),
    ],
)
def test_invalid_options_give_a_clear_error(svmcli, examples, command, message):
    name, data, *options = command.split()
    assert message in svmcli(name, examples / data, *options, code=2).stderr
