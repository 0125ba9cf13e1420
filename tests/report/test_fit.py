"""The text report of `fit`."""

import pandas as pd
import pytest


@pytest.mark.parametrize("options", [[], ["--no-scale"]])
def test_linear_weights_are_listed_by_standardised_size(svmcli, report, examples, options):
    arguments = ("fit", examples / "pima_train.csv", "--kernel", "linear", "-C", 0.01, *options)
    sizes = (pd.read_csv(arguments[1]).iloc[:, :-1].std() * report(*arguments)["machines"][0]["w"]).abs()
    terms = svmcli(*arguments).stdout.split("\nw ")[1].split(";")[0].split(",")
    assert [term.split()[0] for term in terms] == sizes.sort_values(ascending=False).index.tolist()


def test_scores_precede_the_certificate_and_the_support_vectors(svmcli, examples):
    text = svmcli("fit", examples / "mcycle.csv", "--cv", 2).stdout
    parts = ["training  cross-validation  baseline", "relative gap", "\nb ", "Support vectors"]
    assert sorted(parts, key=text.index) == parts
