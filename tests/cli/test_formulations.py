"""`--formulation`, `--param` and `check-formulation`, and the files of examples/formulations."""

import json
import pickle
import runpy
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from formulations import svmc
from svmcli.training.declaration import load_formulation

EXAMPLES = Path(__file__).parents[2] / "examples" / "formulations"
SVMC_SOURCE = Path(svmc.__file__).read_text(encoding="utf-8")
PINBALL_SOURCE = (EXAMPLES / "pinball_svm.py").read_text(encoding="utf-8")
FEATURES, TRAIN_COUNT, GAMMA, COST = ["u", "v", "z"], 60, 0.6, 0.7


@pytest.fixture(scope="module")
def training_frame():
    rng = np.random.default_rng(1)
    training_frame = pd.DataFrame(rng.normal(size=(75, 3)) * [1, 10, 0.1] + [0, 50, 1], columns=FEATURES)
    training_frame["sex"] = np.where(training_frame.u + rng.normal(size=75) > 0, "F", "M")
    training_frame["weight"] = rng.integers(1, 4, 75)
    training_frame["y"] = training_frame.u - (training_frame.v - 50) / 10 + 0.7 * rng.normal(size=75)
    training_frame["label"] = np.where(training_frame.y > 0, "yes", "no")
    training_frame["grade"] = np.array(["a", "b", "c"])[np.digitize(training_frame.y, [-0.6, 0.6])]
    return training_frame


@pytest.fixture
def select_target(training_frame, tmp_path):
    """Returns the arguments that select a target of the training file."""
    training_frame[:TRAIN_COUNT].to_csv(tmp_path / "train.csv", index=False)
    training_frame[TRAIN_COUNT:].to_csv(tmp_path / "new.csv", index=False)
    return lambda target="label": (
        *(tmp_path / "train.csv", "--target", target, "--weight", "weight"),
        *("--ignore", ",".join({"sex", "y", "label", "grade"} - {target})),
    )


@pytest.fixture
def write_formulation(tmp_path):
    def write_source(source, old="", new=""):
        assert old in source
        (tmp_path / "mine.py").write_text(source.replace(old, new), encoding="utf-8")
        return tmp_path / "mine.py"

    return write_source


@pytest.mark.parametrize(
    ("name", "kernel", "parameters"),
    [
        ("pinball_svm", "rbf", {"tau": 0.3}),
        ("asymmetric_tube", "rbf", {"above": 0.05, "below": 0.4}),
        ("sign_constrained_svm", "linear", {"increasing": ("v", "u")}),
        ("l1_svm", "linear", {}),
        ("fair_svm", "rbf", {"limit": 0.02}),
    ],
)
def test_example(svmcli, report, training_frame, select_target, tmp_path, name, kernel, parameters):
    path, model_path = EXAMPLES / f"{name}.py", tmp_path / "model.json"
    module, train = runpy.run_path(path), training_frame[:TRAIN_COUNT]
    is_regression = module["TASK"] == "regression"
    options = [f"--param={key}={','.join(map(str, np.ravel(value)))}" for key, value in parameters.items()]
    options += ["--kernel", kernel, "-C", COST, *["--gamma", GAMMA] * (kernel == "rbf"), "-o", model_path]
    (machine,) = report(
        "fit", *select_target("y" if is_regression else "label"), "--formulation", path, *options
    )["machines"]

    x = training_frame[FEATURES].to_numpy() - np.average(train[FEATURES], axis=0, weights=train.weight)
    phi = x = x / np.sqrt(np.average(x[:TRAIN_COUNT] ** 2, axis=0, weights=train.weight))
    if kernel == "rbf":
        gram = np.exp(-GAMMA * ((x[:, None] - x[:TRAIN_COUNT]) ** 2).sum(axis=2))
        values, vectors = np.linalg.eigh(gram[:TRAIN_COUNT])
        phi = gram @ vectors / np.sqrt(values)
    supplied = {"sign_constrained_svm": {"feature_names": FEATURES}, "fair_svm": {"columns": train}}
    y = train.y.to_numpy() if is_regression else np.sign(train.y.to_numpy())
    primal = module["primal"](
        phi[:TRAIN_COUNT], y, COST * train.weight.to_numpy(), **parameters, **supplied.get(name, {})
    )
    optimum = primal.problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    assert (machine["primal"], machine["dual"]) == pytest.approx((optimum, optimum), rel=1e-7)
    assert all(np.max(item.dual_value) > 1e-3 for item in primal.problem.constraints)  # Each one matters.

    predictions = pd.read_csv(
        StringIO(svmcli("predict", model_path, tmp_path / "new.csv", "--decision").stdout)
    )
    expected = phi[TRAIN_COUNT:] @ primal.w.value + primal.b.value
    assert predictions.iloc[:, -1].to_numpy() == pytest.approx(expected, abs=1e-6)
    assert report("check-formulation", path)["linear_kernel_only"] == (kernel == "linear")


def test_model_needs_no_file(svmcli, report, select_target, write_formulation, tmp_path):
    path, model_path = (
        write_formulation(PINBALL_SOURCE, "    xi =", '    print("declaring")\n    xi ='),
        tmp_path / "model.json",
    )
    options = "--param", "tau=0", "--probability", "--class-weight", "balanced"
    actual = report("fit", *select_target("grade"), "--formulation", path, *options, "-o", model_path)
    expected = report("fit", *select_target("grade"), *options[2:], "-o", tmp_path / "svc.json")
    assert (actual["formulation"], actual["tau"]) == ("mine.py", 0)
    for actual_machine, expected_machine in zip(actual["machines"], expected["machines"], strict=True):
        assert actual_machine["primal"] == pytest.approx(expected_machine["primal"])
    path.unlink()
    assert tmp_path.name not in model_path.read_text()
    outputs = [
        svmcli("predict", model, tmp_path / "new.csv").stdout for model in (model_path, tmp_path / "svc.json")
    ]
    assert outputs[0] == outputs[1]


def test_tune_passes_the_columns_of_each_fold_and_pair(report, select_target, write_formulation):
    check = "    assert len(columns) == len(y) and columns.grade.nunique() == 2 and 'sex' in columns\n"
    check += "    assert (y == 2 * (columns.grade == columns.grade.max()) - 1).all()\n"
    check += "    assert (c == columns.weight).all()\n"
    path = write_formulation(
        PINBALL_SOURCE, "tau=0.5):\n", f"*, tau, columns, gamma=0):\n{check}    assert gamma == 7\n"
    )
    lists = "-C", 1, "--gamma", 0.3, "--param", "tau=0,0.5", "--param", "gamma=7"
    result = report("tune", *select_target("grade"), "--formulation", path, "--folds", 2, *lists)
    assert '"tau": 0.5' in json.dumps(result) and '"param.gamma": 7' in json.dumps(result)


def test_workers_need_no_file(write_formulation):
    path = write_formulation(PINBALL_SOURCE)
    payload = pickle.dumps(load_formulation(path))
    path.unlink()
    primal = pickle.loads(payload).declaration.functions["primal"](np.eye(2), np.array([-1, 1]), np.ones(2))
    assert primal.problem.solve("CLARABEL") == pytest.approx(1.0)


@pytest.mark.parametrize(
    ("old", "new", "condition"),
    [
        ("- cp.sum(alpha)", "+ cp.sum(alpha)", "strong duality"),
        ("Dual(problem, beta,", "Dual(problem, -beta,", "dual feasibility"),
        ("alpha <= c,", "alpha <= 2 * c,", "dual feasibility"),
        ("alpha <= c,", "alpha <= c / 2,", "strong duality"),
        ("alpha >= 0,", "alpha >= 2 * c,", "feasibility"),
        ("make_bias_constraint(beta, bias)", "[]", "stationarity in b"),
        ("quadratic(beta) / 2", "quadratic(beta) / 3", "weak duality"),
    ],
)
def test_wrong_dual_is_reported_with_the_first_failed_condition(
    svmcli, select_target, write_formulation, old, new, condition
):
    path = write_formulation(SVMC_SOURCE, old, new)
    for arguments in (["check-formulation"], ["fit", *select_target(), "--formulation"]):
        assert f"mine.py: the declared dual fails {condition}:" in svmcli(*arguments, path, code=1).stderr


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("tau=0.5):", "tau=0.5)", "line 10: SyntaxError"),
        ("cp.multiply", "cp.multiplyy", "line 14: AttributeError"),
        ("import cvxpy", "import cvxpyy", "line 3: ModuleNotFoundError"),
        ("TASK =", "raise SystemExit\nTASK =", "line 7: SystemExit"),
        ("TASK =", "KIND =", "defines no TASK"),
        ("def primal", "def primary", "must define the function primal"),
        ("return Primal", "return problem  # ", "must return formulations.Primal"),
        ("Primal(problem, w, b", "Primal(problem, b, w", "Primal.w must be"),
        ("phi @ w + b", "phi @ w - b", "predictions add b"),
        ("cp.sum_squares(w) / 2", "-cp.sum_squares(w)", "not convex"),
        ("cp.sum_squares(w) / 2", "cp.norm(w)", "not a quadratic program"),
        ("[inside, beyond]", "[inside, cp.sum_squares(w) <= 1]", "not a quadratic program"),
        ('name="xi"', "boolean=True", "not a quadratic program"),
        ("c @ xi", "(c * float('nan')) @ xi", "NaN"),
        ("[inside, beyond]", "[inside, beyond, xi <= -1]", "infeasible"),
        ("[inside, beyond]", "[inside, beyond, b >= 1, b <= 0]", "infeasible"),
        ("+ c @ xi", "- c @ xi", "unbounded"),
    ],
)
def test_error_names_the_file_and_the_cause(svmcli, select_target, write_formulation, old, new, cause):
    path = write_formulation(PINBALL_SOURCE, old, new)
    for arguments in (["check-formulation"], ["fit", *select_target(), "--formulation"]):
        message = svmcli(*arguments, path, code=1).stderr.splitlines()[-1]
        assert message.count("mine.py") == 1 and cause in message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--param", "tua=1"], "Did you mean 'tau'"),
        (["--param", "tau=0,1"], "must be one number"),
        (["--param", "tau"], "expected NAME=VALUE"),
        (["--loss", "hinge"], "declares its own classification machine"),
        (["--epsilon", "1"], "--epsilon has no effect on --formulation pinball_svm.py"),
    ],
)
def test_invalid_option(svmcli, select_target, options, message):
    assert (
        message
        in svmcli(
            "fit", *select_target(), "--formulation", EXAMPLES / "pinball_svm.py", *options, code=2
        ).stderr
    )


def test_unknown_column_or_feature_is_reported_with_the_known_ones(svmcli, select_target):
    for name, assignment, known in (
        ("fair_svm", "column=age", "'sex'"),
        ("sign_constrained_svm", "increasing=age", "'z'"),
    ):
        options = "--formulation", EXAMPLES / f"{name}.py", "--kernel", "linear", "--param", assignment
        assert known in svmcli("fit", *select_target(), *options, code=1).stderr


@pytest.mark.parametrize("form", ["auto", "primal"])
def test_maximized_objective_keeps_its_sign(report, select_target, write_formulation, form):
    path = write_formulation(
        PINBALL_SOURCE,
        "Minimize(cp.sum_squares(w) / 2 + c @ xi)",
        "Maximize(5 - cp.sum_squares(w) / 2 - c @ xi)",
    )
    actual, expected = (
        report("fit", *select_target(), "--formulation", source, "--form", form)["machines"][0]["primal"]
        for source in (path, EXAMPLES / "pinball_svm.py")
    )
    assert actual == pytest.approx(5 - expected)


def test_no_bias_is_never_ignored(svmcli, report, select_target, write_formulation):
    arguments = "fit", *select_target(), "--no-bias", "--formulation"
    (actual,) = report(*arguments, write_formulation(PINBALL_SOURCE, " if bias else 0"))["machines"]
    (expected,) = report(*arguments, write_formulation(PINBALL_SOURCE))["machines"]
    assert (actual["b"], actual["primal"]) == (0, pytest.approx(expected["primal"]))
    path = write_formulation(PINBALL_SOURCE, " if bias else 0", " if bias else 1")
    assert "ignores its argument bias" in svmcli(*arguments, path, code=1).stderr


def test_limits_of_a_general_qp(svmcli, select_target):
    arguments = "fit", *select_target(), "--formulation", EXAMPLES / "fair_svm.py"
    assert "--solver smo needs a dual" in svmcli(*arguments, "--solver", "smo", code=2).stderr
    assert "time limit" in svmcli(*arguments, "--time-limit", 1e-9, code=3).stderr


@pytest.mark.parametrize(
    "group",
    [
        'columns["sex"].to_numpy() == "F"',
        "columns.age > columns.age.mean()",
        'phi[:, feature_names.index("age")] > 0',
    ],
)
def test_check_generates_the_columns_that_a_declaration_uses(report, write_formulation, group):
    source = PINBALL_SOURCE.replace("tau=0.5", "tau=0.5, columns=None, feature_names=None")
    constraint = f"phi[np.asarray({group})].mean(axis=0) @ w == 0"
    path = write_formulation(
        f"import numpy as np\n{source}", "[inside, beyond]", f"[inside, beyond, {constraint}]"
    )
    assert report("check-formulation", path)["infeasible_problems"] == 0


def test_declaration_that_extends_a_built_in_module(report, select_target, write_formulation):
    path = write_formulation(
        "from formulations import svmc\nTASK = svmc.TASK\n"
        "primal = lambda phi, y, c, **keywords: svmc.primal(phi, y, 2 * c, **keywords)\n"
        "dual = lambda quadratic, y, c, **keywords: svmc.dual(quadratic, y, 2 * c, **keywords)\n"
    )
    actual, expected = (
        report("fit", *select_target(), "--no-bias", *options)
        for options in (["--formulation", path], ["-C", 2])
    )
    assert actual["machines"][0]["primal"] == pytest.approx(expected["machines"][0]["primal"])


def test_check_on_a_sample_of_data(report, select_target):
    result = report(
        "check-formulation", EXAMPLES / "sign_constrained_svm.py", *select_target(), "--param", "increasing=v"
    )
    assert (result["infeasible_problems"], result["separable"], result["gap"] < 1e-8) == (0, False, True)


def test_least_squares_classification_is_the_regularization_network_on_labels(
    report, training_frame, select_target, tmp_path
):
    training_frame[:TRAIN_COUNT].assign(y=np.sign(training_frame.y)).to_csv(
        tmp_path / "train.csv", index=False
    )
    actual, expected = (
        report("fit", *select_target(target), "--kind", kind, "--loss", "squared")["machines"][0]
        for target, kind in (("label", "svc"), ("y", "rn"))
    )
    assert (actual["primal"], actual["b"]) == pytest.approx((expected["primal"], expected["b"]))
