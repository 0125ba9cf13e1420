import functools
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "formulations"
NAMED_SOURCE = """
import cvxpy as cp
from formulations import Primal
TASK = "classification"
def primal(phi, y, c, bias=True, budget=3.0):
    w, b, slack = cp.Variable(phi.shape[1]), cp.Variable(), cp.Variable(len(y), name="max_slack")
    constraints = {"margin": cp.multiply(y, phi @ w + b) >= 1 - slack, "<b>$": slack >= 0}
    constraints["total_slack"] = cp.sum(slack) <= budget
    objective = cp.Maximize(-cp.sum_squares(w) - c @ slack)
    return Primal(cp.Problem(objective, list(constraints.values())), w, b, constraints)
"""


def evaluate_formula(formula, values):
    """Evaluate a sum of matrix products. The transpose of a vector needs no action in np.dot."""
    total = 0
    for sign, term in re.findall(r"(^−?| [+−] )(.+?)(?= [+−] |$)", formula):
        term = re.sub("‖(.+)‖²", r"\1\1", term).replace("½", "0.5")
        tokens = re.findall(r"[\d.]+|diag\(c\)|Φᵀ|λ[_a-z₀-₉]+|[^\sᵀ]\*?", term.replace("Σ", ""))
        product = functools.reduce(np.dot, [values[t] if t in values else float(t) for t in tokens])
        total = total + (-1 if "−" in sign else 1) * (np.sum(product) if "Σ" in term else product)
    return total


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("examples/formulations/pinball_svm.py", "--target label --param tau=0.25"),
        ("formulations/svmr.py", "--target value --param epsilon=0.2"),
        ("formulations/rn.py", "--target value"),
    ],
)
def test_printed_formulas_hold_at_the_solution(report, small_csv, path, options):
    arguments = [small_csv, "--features", "u,v", "--weight", "s", "--kernel", "linear", "--no-scale"]
    arguments += ["--formulation", ROOT / path, *options.split()]
    result, optimum = report("explain", *arguments), report("fit", *arguments)["machines"][0]["primal"]
    assert {entry["verdict"] for entry in result["correspondences"]} == {"agree"}

    frame, formulas = pd.read_csv(small_csv), result["formulas"]
    x, c = frame[["u", "v"]].to_numpy(), result["C"] * frame["s"].to_numpy()
    y = np.array([row["y"] for row in result["rows"]])
    values = {entry["quantity"]: np.squeeze(entry["dual"]) for entry in result["correspondences"]}
    values |= {"Φ": x, "Φᵀ": x.T, "K": x @ x.T, "y": y, "Y": np.diag(y), "c": c, "diag(c)": np.diag(c)}
    values["β"] = evaluate_formula(formulas["beta"], values)
    assert values["β"] == pytest.approx([row["beta"] for row in result["rows"]], abs=1e-6)
    objectives = [evaluate_formula(formulas[key], values) for key in ("primal", "dual_objective")]
    assert [*objectives, result["primal"], result["dual"]] == pytest.approx([optimum] * 4, rel=1e-6)
    for relation in [*formulas["stationarity"].values(), *(c["relation"] for c in formulas["constraints"])]:
        left, operator, right = re.split(" ([=≤≥]) ", relation)
        difference = evaluate_formula(left, values) - evaluate_formula(right, values)
        assert np.max({"=": abs(difference), "≤": difference, "≥": -difference}[operator]) < 1e-6


@pytest.mark.parametrize("name", ["l1_svm", "fair_svm", "sign_constrained_svm"])
def test_general_programs_agree_with_fit(svmcli, report, small_csv, name):
    arguments = [
        small_csv,
        "--features",
        "u,v",
        "--kernel",
        "linear",
        "--formulation",
        EXAMPLES / f"{name}.py",
    ]
    arguments += {"fair_svm": ["--param", "column=s"]}.get(name, [])
    result, expected = report("explain", *arguments), report("fit", *arguments)["machines"][0]
    assert [result["primal"], result["dual"]] == pytest.approx([expected["primal"]] * 2, rel=1e-7)
    assert {entry["verdict"] for entry in result["correspondences"]} <= {"agree", "not unique"}
    assert "so f(x) = ⟨w, x⟩ + b" in svmcli("explain", *arguments).stdout


def test_multipliers_have_the_names_of_the_constraints(svmcli, cases, tmp_path):
    (path := tmp_path / "named.py").write_text(NAMED_SOURCE)
    command = ["explain", cases / "overlap.csv", "--kernel", "linear", "--no-scale", "--formulation", path]
    text = " ".join(svmcli(*command).stdout.split())
    assert "minimise ‖w‖² + Σ v_max_slack subject to YΦw + yb + v_max_slack ≥ 1 multiplier λ_margin" in text
    assert "maximise Σ λ_margin − 3λ_total_slack − ‖w‖² subject to 2w = ΦᵀYλ_margin" in text
    assert "λ₂ 4 the multiplier named <b>$" in text
    latex = svmcli(*command, "--format", "latex").stdout
    assert latex.isascii() and r"v_{\mathrm{max\_slack}}" in latex
    assert "<b>" not in svmcli(*command, "--format", "html").stdout
    worksheet = svmcli(*command, "--worksheet").stdout
    assert "multiplier λ_margin" in worksheet and "ΦᵀY" not in worksheet
    assert "Row 2 has fᵢ = " in svmcli(*command, "--row", 2).stdout
    assert "--code does not support --formulation" in svmcli(*command, "--code", code=2).stderr
    svmcli(*command, "--format", "text", "-o", path, code=2)
    assert path.read_text() == NAMED_SOURCE


def test_separable_loss_has_the_interval_of_b(svmcli, report, examples):
    arguments = ["explain", examples / "xor.csv", "--formulation", ROOT / "formulations" / "svmc.py"]
    arguments += ["--kernel", "poly", "--degree", 2, "--gamma", 1, "-C", 1 / 16]
    assert report(*arguments)["b_interval"] == pytest.approx([-0.5, 0.5])
    assert "every b in [-1/2, 1/2] is optimal" in svmcli(*arguments).stdout


def test_general_qp_claims_no_interval_of_b(report, examples, tmp_path):
    (path := tmp_path / "budget.py").write_text(NAMED_SOURCE)
    assert report("explain", examples / "xor.csv", "--formulation", path)["b_interval"] is None
