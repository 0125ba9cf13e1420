import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.svm import SVC

from formulations import svmc
from formulations.base import Dual, make_problem
from svmcli.explain import outline
from svmcli.explain.number_format import find_fraction
from svmcli.explain.primal_dual import PrimalDualComparison, trace_objective_bounds
from svmcli.solver import dispatch

XOR = "xor.csv --kernel poly --degree 2 --gamma 1"
TUBE = "tube.csv --kind svr --kernel linear --epsilon 0.5"
OVERLAP = "overlap.csv --kernel linear"
RIDGE = "ridge.csv --kind rn --kernel linear -C 0.5"


def build_command(cases, arguments):
    file_name, *options = arguments.split()
    return ["explain", cases / file_name, "--no-scale", *options]


def collapse_whitespace(text):
    return " ".join(text.split())


def get_verdicts(result):
    return {entry["quantity"]: entry["verdict"] for entry in result["correspondences"]}


@pytest.mark.parametrize(
    ("arguments", "optimum", "beta", "interval", "fragments"),
    [
        (
            XOR,
            1 / 4,
            [-1 / 8, 1 / 8, 1 / 8, -1 / 8],
            [0, 0],
            ["optimum 1/4 1/4", "αᵢ = 1/8", "‖w‖² = 1/2 and b = 0"],
        ),
        (
            XOR + " -C 0.0625",
            3 / 16,
            [-1 / 16, 1 / 16, 1 / 16, -1 / 16],
            [-0.5, 0.5],
            ["3/16 3/16", "[-1/2, 1/2]"],
        ),
        (
            OVERLAP,
            21 / 8,
            [-3 / 8, 1, -1, 3 / 8],
            [-1, -1],
            ["21/8 21/8", "w = 1/2", "2 1 -1/2 -1/2 1 3/2 bounded", "b = -7/8, which is wrong"],
        ),
        (TUBE + " -C 1", 1 / 8, [-1 / 4, 0, 1 / 4], [0.5, 0.5], ["1/8 1/8", "w = 1/2", "b = 1/2"]),
        (TUBE + " -C 0.125", 3 / 32, [-1 / 8, 0, 1 / 8], [0.5, 1], ["3/32 3/32", "w = 1/4", "[1/2, 1]"]),
        (
            RIDGE,
            5 / 6,
            [-1 / 3, -1 / 3, 2 / 3],
            [1 / 3, 1 / 3],
            ["5/6 5/6", "w = 1 ", "b = 1/3", "βᵢ = -1/3"],
        ),
    ],
)
def test_worked_examples_are_exact(svmcli, report, cases, arguments, optimum, beta, interval, fragments):
    command = build_command(cases, arguments)
    result, text = report(*command), collapse_whitespace(svmcli(*command).stdout)
    assert [result["primal"], result["dual"]] == pytest.approx([optimum] * 2, abs=1e-13)
    assert [row["beta"] for row in result["rows"]] == pytest.approx(beta, abs=1e-13)
    assert result["b_interval"] == pytest.approx(interval, abs=1e-13)
    assert [fragment for fragment in fragments if fragment not in text] == []


def test_primal_and_dual_agree_with_fit(report, machine_arguments):
    result, expected = report("explain", *machine_arguments), report("fit", *machine_arguments)["machines"][0]
    assert {entry["verdict"] for entry in result["correspondences"]} == {"agree"}
    for value in (result["primal"], result["dual"], *(run["value"] for run in result["osqp"].values())):
        assert value == pytest.approx(expected["primal"], rel=1e-7)
    b = expected["b"] * result.get("rho", 1)
    assert [result["b"], *result["b_interval"]] == pytest.approx([b] * 3, abs=1e-8)
    for entry in result["correspondences"]:
        if entry["quantity"] == "b":
            assert entry["primal"] + entry["dual"] == pytest.approx([b, b], abs=1e-5)
    assert all(abs(product) < 1e-8 for row in result["rows"] for product in row["products"].values())
    if risk := result["risk"]:
        assert risk["total"] * risk["n"] * result["C"] == pytest.approx(expected["primal"])


def test_objective_bounds_and_script_agree_with_the_optimum(svmcli, machine_arguments, monkeypatch, capsys):
    fits = []
    monkeypatch.setattr(
        outline, "PrimalDualComparison", lambda fit: fits.append(fit) or PrimalDualComparison(fit)
    )
    assert "5. The same fit" in svmcli("explain", *machine_arguments).stdout
    fit, optimum = fits[0], fits[0].certificate.primal

    traces, tolerance = trace_objective_bounds(fit), 1e-10 * abs(optimum)
    assert traces["dual"][:, 1].max() - tolerance <= optimum <= traces["primal"][:, 1].min() + tolerance
    assert traces["primal"][-1, 1] - traces["dual"][-1, 1] < 0.05 * abs(optimum)
    if fit.context.options.bias:
        assert fit[fit.formulas.free_vector_bias][fit.statuses == "free"] == pytest.approx(fit["b"])

    script = svmcli("explain", *machine_arguments, "--code").stdout
    imported = set(re.findall(r"^(?:import|from) (\w+)", script, re.M))
    assert imported <= {"collections", "cvxpy", "numpy", "scipy", "warnings"}
    exec(script, {})
    printed = re.findall(r"^(?:primal|dual) (.*)", capsys.readouterr().out, re.M)
    assert list(map(float, printed)) == pytest.approx([optimum] * 2, rel=1e-6)


def test_incorrect_primal_is_detected(report, cases, monkeypatch):
    original_primal = svmc.primal
    monkeypatch.setattr(svmc, "primal", lambda phi, y, c, bias: original_primal(phi, y, 2 * c, bias))
    assert get_verdicts(report(*build_command(cases, OVERLAP)))["αᵢ"] == "differ"


def test_incorrect_sign_of_b_is_detected(report, cases, monkeypatch):
    original_dual = svmc.dual

    def declare_negated_equality(quadratic, y, c, bias):
        dual = original_dual(quadratic, y, c, False)
        objective = dual.problem.objective.expr
        # Canonicalization passes an affine quadratic term, and still gets the correct sign.
        equality = (1 if objective.is_affine() else -1) * dual.beta.sum() == 0
        return Dual(make_problem(objective, *dual.problem.constraints, equality), dual.beta, [equality])

    monkeypatch.setattr(svmc, "dual", declare_negated_equality)
    verdicts = get_verdicts(report(*build_command(cases, OVERLAP)))
    assert (verdicts["αᵢ"], verdicts["b"]) == ("agree", "differ")


def test_solutions_may_differ_within_the_interval_of_b(report, cases):
    result = report(*build_command(cases, "no_free_sv.csv --kernel linear -C 0.01"))
    b = next(entry for entry in result["correspondences"] if entry["quantity"] == "b")
    lower, upper = result["b_interval"]
    assert b["verdict"] == "not unique"
    assert lower <= b["primal"][0] <= upper and lower <= b["dual"][0] <= upper


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([0.05, 1.0, 30.0]))
def test_margins_match_libsvm(svmcli, seed, cost):
    x, y = np.random.default_rng(seed).normal(size=(14, 2)), np.tile([-1, 1], 7)
    table = pd.DataFrame({"p": x[:, 0], "q": x[:, 1], "y": y}).to_csv(index=False)
    result = json.loads(
        svmcli("explain", "-", "--no-scale", "--gamma", 1, "-C", cost, "--json", stdin=table).stdout
    )
    expected = y * SVC(C=cost, gamma=1, tol=1e-10).fit(x, y).decision_function(x)
    assert [row["margin"] for row in result["rows"]] == pytest.approx(expected, abs=1e-4)
    assert {entry["verdict"] for entry in result["correspondences"]} <= {"agree", "not unique"}


@given(st.fractions(-50, 50, max_denominator=500))
def test_only_exact_fractions_are_found(value):
    assert find_fraction(float(value)) == value
    assert find_fraction(float(value) + 1e-9) is None


@pytest.mark.parametrize(
    ("arguments", "row_number", "expected"),
    [
        (OVERLAP, 1, "Row 1 is a free support vector: it lies exactly on the margin"),
        (OVERLAP, 2, "Row 2 is a bounded support vector: it lies on the wrong side"),
        (OVERLAP, 3, "it lies short of the margin, with yᵢfᵢ = 0, so it needs slack"),
        (
            XOR + " -C 0.125",
            1,
            "on the margin, with yᵢfᵢ = 1, and its constraint is active with the multiplier just at",
        ),
        (TUBE + " -C 1", 2, "Row 2 is not a support vector: it lies inside the tube"),
        (RIDGE, 3, "βᵢ = 2cᵢeᵢ, makes βᵢ = 2/3"),
    ],
)
def test_row_option_explains_the_status(svmcli, cases, arguments, row_number, expected):
    assert expected in collapse_whitespace(
        svmcli(*build_command(cases, arguments), "--row", row_number).stdout
    )


def test_classes_and_row_select_the_class_pair(svmcli, report, cases):
    arguments = [cases / "vote_tie.csv", "--kind", "svc", "--kernel", "linear"]
    expected = report("fit", *arguments)["machines"][-1]
    result = report("explain", *arguments, "--classes", ",".join(expected["classes"][::-1]))
    assert (result["classes"], result["primal"]) == (expected["classes"], pytest.approx(expected["primal"]))
    row_number = expected["support_vectors"][-1]["row"]
    assert [row["row"] for row in report("explain", *arguments, "--row", row_number)["rows"]] == [row_number]
    assert "--classes A,B explains another" in collapse_whitespace(svmcli("explain", *arguments).stdout)


def test_truncated_tables_include_every_status(svmcli, small_csv):
    command = ["explain", small_csv, "--features", "u,v"]
    truncated, full = svmcli(*command).stdout, svmcli(*command, "--all-rows").stdout
    statuses = [re.findall(r"^ +\d+ .* (free|bounded|inactive)$", text, re.M) for text in (truncated, full)]
    assert (len(statuses[0]), len(statuses[1])) == (15, 24)
    assert set(statuses[0]) == {"free", "bounded", "inactive"}
    assert "15 of 24 rows" in truncated and "of 24 rows;" not in full


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("synth_test.csv", 1, "takes 500 rows"),
        ("xor.csv --kind rvm", 2, "rvm is not a quadratic program"),
        ("xor.csv --kind bpm", 2, "bpm is not a quadratic program"),
        ("xor.csv --kernel linear -C inf", 1, "not separable"),
        ("xor.csv --row 5", 2, "exceeds the row count, 4"),
        ("penguins.csv --missing drop --row 4", 2, "excluded from the fit"),
        ("penguins.csv --classes Adelie,Gento", 2, "Did you mean 'Gentoo'"),
        ("penguins.csv --classes Chinstrap,Gentoo --row 1", 2, "more than two"),
        ("sinc.csv --classes a,b", 2, "of a classification"),
        ("xor.csv --json --code", 2, "only one of"),
        ("xor.csv -o xor.pdf", 2, ".pdf"),
    ],
)
def test_invalid_arguments_are_rejected(svmcli, examples, arguments, exit_code, message):
    file_name, *options = arguments.split()
    assert message in svmcli("explain", examples / file_name, *options, code=exit_code).stderr


def test_every_solve_uses_osqp(svmcli, cases, monkeypatch):
    """By default, the slider's refits of a regularization network would be direct solves."""
    methods, select_method = [], dispatch.select_method
    monkeypatch.setattr(
        dispatch, "select_method", lambda *arguments: methods.append(select_method(*arguments)) or methods[-1]
    )
    svmcli(*build_command(cases, RIDGE), "--format", "html")
    assert len(methods) > 17 and set(methods) == {"osqp"}
