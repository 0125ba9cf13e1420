import json
from pathlib import Path

import pytest

from svmcli.model.serialization import compute_checksum
from tests.reference.test_saved_certificate import make_table

FORMULATIONS = Path(__file__).parents[2] / "examples" / "formulations"
USER_SOURCE = """
import cvxpy as cp
from formulations import Primal

TASK = "classification"

def primal(phi, y, c):
    w, b, rho = cp.Variable(phi.shape[1]), cp.Variable(), cp.Variable()
    margins = cp.multiply(y, phi @ w + b)
    return Primal(cp.Problem({}), w, b)
"""


@pytest.fixture
def data_path(tmp_path):
    return tmp_path / "data.csv"


@pytest.fixture
def fit_model(svmcli, data_path):
    def fit_table(table, *options):
        table.to_csv(data_path, index=False)
        return json.loads(svmcli("fit", data_path, "--weight", "weight", "-o", "-", *options).stdout)

    return fit_table


@pytest.fixture
def verify(svmcli, data_path):
    def run_verify(document, *options, code=0):
        text = json.dumps(document | {"sha256": compute_checksum(document["model"])})
        result = svmcli("verify", data_path, "--model", "-", "--json", *options, stdin=text, code=code)
        return json.loads(result.stdout) if result.stdout else result.stderr

    return run_verify


def check_model_and_perturbations(verify, document, *options):
    report, machines = verify(document, *options), document["model"]["machines"]
    assert report["optimal"] and report["gap"] < 1e-5
    assert report["primal"] == pytest.approx(sum(machine["optimum"]["primal"] for machine in machines))
    machine = machines[-1]
    for field in ("b", "w" if machine["w"] else "coefficients"):
        original = machine[field]
        machine[field] = original + 0.05 if field == "b" else [0.95 * value for value in original]
        assert verify(document, *options, code=1)["violations"]
        machine[field] = original


@pytest.mark.parametrize(
    "options",
    [
        "--kind svc --class-weight balanced --probability",
        "--kind svc -C inf --kernel linear --no-scale",
        "--kind svc --loss squared-hinge --no-bias",
        "--kind svc --rank 10",
        "--kind nu-svc --nu 0.45 --no-bias",
        "--kind nu-svr --nu 1 --kernel linear",
        "--kind svr --log y",
        "--kind svr --loss huber --kernel poly",
        "--kind one-class --nu 0.2",
        "--kind rn --operator ridge --loss epsilon --epsilon 0",
        "--kind rn --operator thin-plate --features x0,x1",
    ],
)
def test_a_model_passes_and_a_perturbed_one_fails(fit_model, verify, options):
    table = make_table(options, seed=0, row_count=30, class_count=3)
    check_model_and_perturbations(verify, fit_model(table, *options.split()))


@pytest.mark.parametrize(
    ("name", "task"), [("pinball_svm", "svc"), ("asymmetric_tube", "svr"), ("l1_svm", "svc")]
)
def test_a_formulation_must_be_given(fit_model, verify, name, task):
    option = "--formulation", FORMULATIONS / f"{name}.py"
    document = fit_model(make_table(task, seed=0, row_count=30), "--kernel", "linear", *option)
    assert f"formulation {name}.py" in verify(document, code=2)
    check_model_and_perturbations(verify, document, *option)


@pytest.mark.parametrize("options", ["--kernel linear", "--gamma 1", "--rank 10"])
@pytest.mark.parametrize(
    "problem",
    [
        "cp.Maximize(3 - cp.sum_squares(w) - c @ cp.pos(1 - margins))",
        "cp.Maximize(3 - cp.sum_squares(w) - c @ cp.pos(1 - margins)), [cp.sum(margins) <= 5]",
        "cp.Minimize(cp.sum_squares(w) + cp.square(b) + c @ cp.pos(1 - margins))",
        "cp.Minimize(cp.sum_squares(w) - 0.6 * c.sum() * rho + c @ cp.pos(rho - margins))",
    ],
    ids=["maximized", "maximized-general", "penalized-b", "nu"],
)
def test_user_primal(fit_model, verify, tmp_path, problem, options):
    option = "--formulation", tmp_path / "mine.py"
    option[1].write_text(USER_SOURCE.format(problem))
    document = fit_model(make_table("svc", seed=0, row_count=30), *options.split(), *option)
    check_model_and_perturbations(verify, document, *option)


def test_solution_with_a_penalized_bias(svmcli, data_path, tmp_path):
    """On x = 0 and 2, min ½w² + ½b² with b ≤ −1 and 2w + b ≥ 1 has w = 1, b = −1 and α = (3/2, 1/2)."""
    data_path.write_text("x,y\n0,-1\n2,1\n")
    path = tmp_path / "mine.py"
    path.write_text(USER_SOURCE.format("cp.Minimize((cp.sum_squares(w) + b**2) / 2), [margins >= 1]"))
    arguments = (
        "verify",
        data_path,
        "--formulation",
        path,
        "--kernel",
        "linear",
        "--no-scale",
        "--solution",
        "-",
    )
    answer = "row,alpha\n1,3/2\n2,1/2\n"
    svmcli(*arguments, "--b", "-1", stdin=answer)
    assert "b must be -1, not -0.9" in svmcli(*arguments, "--b", "-0.9", stdin=answer, code=1).stdout


def test_other_data_fails(fit_model, verify, data_path):
    table = make_table("svc", seed=0)
    document = fit_model(table)
    vector_row = document["model"]["rows"][0]
    other_row = min(set(range(1, len(table) + 1)) - set(document["model"]["rows"]))
    for row, column, expected in [
        (vector_row, "x0", ("data", vector_row)),
        (vector_row, "y", ("data", vector_row)),
        (other_row, "y", ("margin", other_row)),
        (other_row, "x0", ("data", None)),
    ]:
        changed = table.copy()
        changed.loc[row - 1, column] = 1 - changed.loc[row - 1, column]
        changed.to_csv(data_path, index=False)
        assert expected in [
            (item["condition"], item["row"]) for item in verify(document, code=1)["violations"]
        ]


def test_rounding_error_of_an_ill_conditioned_kernel_is_allowed(svmcli, examples):
    data_path = examples / "pima_train.csv"
    model = svmcli("fit", data_path, "--kernel", "poly", "--no-scale", "--gamma", 0.1, "-o", "-").stdout
    assert svmcli("verify", data_path, "--model", "-", stdin=model).stdout.startswith("Optimal")


def test_a_false_record_fails(fit_model, verify):
    document = fit_model(make_table("svr", seed=0))
    document["model"]["machines"][0]["optimum"]["primal"] *= 1.00001
    assert [violation["condition"] for violation in verify(document, code=1)["violations"]] == ["certificate"]


def test_options_must_agree_with_the_model(fit_model, verify):
    document = fit_model(make_table("svc", seed=0), "-C", "3")
    assert verify(document, "-C", "3", "--kernel", "rbf")["optimal"]
    assert "not fitted with -C 2" in verify(document, "-C", "2", code=2)


def test_a_model_without_a_certificate_is_rejected(fit_model, verify):
    assert "--kind rvm has no certificate" in verify(fit_model(make_table("svr", 0), "--kind", "rvm"), code=1)


@pytest.mark.parametrize(("class_weight", "is_inferred"), [("balanced", True), ("0=3", False)])
def test_format_1_does_not_record_class_weights(fit_model, verify, class_weight, is_inferred):
    document = fit_model(make_table("svc", seed=0), "--class-weight", class_weight) | {"version": 1}
    del document["model"]["options"], document["model"]["class_weights"]
    assert verify(document, "--class-weight", class_weight)["optimal"]
    assert verify(document, code=0 if is_inferred else 1)["optimal"] == is_inferred
