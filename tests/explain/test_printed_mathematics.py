"""Reads the text of `explain` as a student would, and checks it by independent computation."""

import functools
import json
import re
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize

ROW_COUNT = 7
SQUARE = "p,q,y\n0,0,-1\n0,1,-1\n2,0,1\n2,1,1\n"


def compute_rbf(x, z):
    return np.exp(-0.5 * np.sum(np.subtract(x, z) ** 2))


def compute_cubic(x, z):
    return (0.5 * np.dot(x, z) + 2) ** 3


def compute_thin_plate(x, z):
    distance = np.linalg.norm(np.subtract(x, z))
    return distance**2 * np.log(distance or 1) / (8 * np.pi)


RBF, CUBIC = "--gamma 0.5", "--kernel poly --gamma 0.5 --coef0 2"
MACHINES = {
    f"--target label {RBF} --weight s": compute_rbf,
    f"--target label {RBF} -C inf": compute_rbf,
    f"--target label {CUBIC} --no-bias": compute_cubic,
    "--target label --kernel linear --no-scale": np.dot,
    f"--target label {CUBIC} --loss squared-hinge": compute_cubic,
    f"--target label {RBF} --loss squared": compute_rbf,
    f"--target label {CUBIC} --kind nu-svc": compute_cubic,
    f"{RBF} --kind one-class": compute_rbf,
    f"--target value {CUBIC} --weight s": compute_cubic,
    "--target value --kernel linear --kind nu-svr": np.dot,
    f"--target value {RBF} --loss huber --delta 0.2": compute_rbf,
    f"--target value {RBF} --loss quantile --quantile 0.7 --weight s": compute_rbf,
    "--target value --kernel linear --no-scale --kind rn": np.dot,
    f"--target value {RBF} --kind rn --operator ridge --weight s --loss epsilon": compute_rbf,
    "--target value --kind rn --operator thin-plate": compute_thin_plate,
}


def convert_to_python(formula):
    text = re.sub("[²³]", lambda match: "^" + unicodedata.normalize("NFKC", match[0]), formula)
    text = unicodedata.normalize("NFKC", text.replace("½", "0.5").replace("α*", "s").replace("−", "-"))
    return re.sub(r"(?<=[\d)])(?=[(αβskx])", "*", text).replace("^", "**").replace("≤", "<=")


@functools.cache
def compile_expression(expression):
    return compile(expression, "<printed>", "eval")


def read_tables(section):
    """Return the columns, by title, of the tables of rows in `section`."""
    columns = {}
    for table in re.findall(r"^  row  .*(?:\n .*)+", section, re.M):
        header, *rows = (re.split(r"  +", line.strip()) for line in table.splitlines())
        columns |= dict(zip(header, zip(*rows, strict=True), strict=True))
    return columns


def read_numbers(cells):
    return np.array([eval(cell) for cell in cells], float)


def read_numeric_dual(text):
    """Return the objective and the constraints, with bounds in i repeated for each row."""
    block = text.partition("With the numbers of this problem")[2].split("\n\n")[1]
    objective, _, constraints = re.sub(r"\n +\u2003? *(?=[+−] )", " ", block).partition("subject to")
    relations = [part.strip() for part in re.split(r",\s|\n", constraints) if part.strip()]
    relations = {relation.replace("ᵢ", str(row + 1)) for relation in relations for row in range(ROW_COUNT)}
    return convert_to_python(objective.replace("maximise", "").strip()), list(
        map(convert_to_python, relations)
    )


@pytest.mark.parametrize("options", MACHINES)
def test_printed_problem_and_solution_are_correct(svmcli, report, small_csv, tmp_path, options):
    frame, kernel = pd.read_csv(small_csv)[:ROW_COUNT], MACHINES[options]
    frame.to_csv(tmp_path / "data.csv", index=False)
    arguments = [tmp_path / "data.csv", "--features", "u,v", *options.split()]
    text, machine = svmcli("explain", *arguments).stdout, report("fit", *arguments)["machines"][0]
    columns = read_tables(text)

    x = frame[["u", "v"]].to_numpy()
    if "--no-scale" not in options:
        weights = frame["s"] if "--weight" in options else None
        x = x - np.average(x, 0, weights)
        x = x / np.average(x**2, 0, weights) ** 0.5
    assert np.c_[read_numbers(columns["x₁"]), read_numbers(columns["x₂"])] == pytest.approx(x, rel=1e-5)
    gram = np.array([read_numbers(cells) for title, cells in columns.items() if title.startswith("Kᵢ")])
    assert gram == pytest.approx(np.array([[kernel(u, v) for u in x] for v in x]), rel=1e-5)

    objective, relations = read_numeric_dual(text)
    names = [name for name in ("αᵢ", "α*ᵢ", "βᵢ") if name in columns]
    printed_solution = np.concatenate([read_numbers(columns[name]) for name in names])

    def evaluate_expression(expression, vector, sign=-1):
        values = dict(zip(names, vector.reshape(len(names), -1), strict=True))
        if "α*ᵢ" in values:
            values["βᵢ"] = values["α*ᵢ"] + sign * values["αᵢ"]
        variables = {
            name[:-1].replace("α*", "s") + str(row + 1): value
            for name, column in values.items()
            for row, value in enumerate(column)
        }
        return eval(compile_expression(expression), variables)

    def bound_rounding_error(expression):
        """Each factor of each term is rounded to 6 digits."""
        return 2e-5 * evaluate_expression(
            re.sub("(?<!e)-", "+", expression), np.abs(printed_solution), sign=1
        )

    constraints, tolerance = [], bound_rounding_error(objective)
    for relation in relations:
        sides = re.split(" <= | = ", " <= ".join(relation.split(" ≥ ")[::-1]))
        for left, right in zip(sides, sides[1:], strict=False):  # noqa: RUF007
            slack = f"({right}) - ({left})"
            kind = "eq" if " = " in relation else "ineq"
            constraints.append(
                {"type": kind, "fun": lambda vector, slack=slack: evaluate_expression(slack, vector)}
            )
            value = evaluate_expression(slack, printed_solution)
            assert (abs(value) if kind == "eq" else -value) <= bound_rounding_error(slack)
    assert evaluate_expression(objective, printed_solution) == pytest.approx(machine["primal"], abs=tolerance)
    best = minimize(
        lambda v: -evaluate_expression(objective, v), printed_solution / 2, constraints=constraints, tol=1e-10
    )
    assert -best.fun == pytest.approx(machine["primal"], abs=tolerance)

    functions = re.findall(r"^ +f\(x\) = (.*(?:\n .*)*)", text, re.M)
    assert len(functions) == (2 if kernel in (np.dot, compute_cubic) else 1)
    for function in functions:
        expression = convert_to_python(" ".join(function.split()))
        actual = [eval(expression, {"k": kernel, "x": row, "x1": row[0], "x2": row[1]}) for row in x]
        # Unscaled linear kernel values near 2,500 cancel in the sum.
        tolerance = 0.02 if "--no-scale" in options and "k(" in expression else 1e-3
        assert actual == pytest.approx(read_numbers(columns["fᵢ"]), abs=tolerance)


def test_xor_reads_like_the_textbook(svmcli, examples):
    output = svmcli("explain", examples / "xor.csv", "--kernel", "poly", "--degree", 2, "--gamma", 1).stdout
    text = " ".join(output.split())
    fragments = [
        "maximise Σ αᵢ − ½ΣᵢΣⱼ αᵢαⱼyᵢyⱼKᵢⱼ subject to 0 ≤ αᵢ ≤ cᵢ, Σ yᵢαᵢ = 0",
        "minimise W = ½βᵀKβ − Σ αᵢ",
        "α₁ + α₂ + α₃ + α₄ − ½(9α₁² − 2α₁α₂ − 2α₁α₃ + 2α₁α₄ + 9α₂²",
        "+ Σ(cᵢ − αᵢ − μᵢ)ξᵢ terms in ξᵢ",
        "√2 x₁x₂ -√(1/2)",
        "f(x) = −x₁x₂ 5.",
        *("Weak duality", "Strong duality", "Mercer's condition", "representer theorem"),
        *("primal feasibility", "dual feasibility", "complementary slackness αᵢ(yᵢfᵢ − 1 + ξᵢ) = 0"),
    ]
    assert [fragment for fragment in fragments if fragment not in text] == []
    assert "not unique" not in text


@pytest.mark.parametrize(
    ("table", "options", "is_unique"),
    [
        (SQUARE, "--kernel linear", False),
        (SQUARE, "--kernel rbf", True),
        (SQUARE, "--kernel rbf --gamma 1e-5 -C 1e7", True),
        (SQUARE, "--kernel linear -C 0.01", True),  # K is singular, but every multiplier is at its bound.
        (SQUARE, "--kernel linear --loss squared-hinge", True),
        (SQUARE + "2,1,1\n", "--kernel rbf -C 10", False),
        ("x,y\n0,0\n1,1\n2,3\n", "--kind svr --epsilon 0 -C 100", False),
        ("x,y\n0,0\n1,1\n2,3\n", "--kind rn --kernel linear", True),
    ],
)
def test_multipliers_are_called_not_unique_only_if_they_are_not(svmcli, table, options, is_unique):
    text = svmcli("explain", "-", "--no-scale", *options.split(), stdin=table).stdout
    assert ("α is not unique" not in text) == is_unique


def test_other_solution_is_a_vertex_of_the_optimal_set(svmcli):
    text = svmcli("explain", "-", "--no-scale", "--kernel", "linear", stdin=SQUARE).stdout
    example = text.partition("keep the others:")[2].split("\n\n")[1].strip().replace("  ", " ")
    assert example in ("α₁ = 1/2, α₂ = 0, α₃ = 1/2, α₄ = 0", "α₁ = 0, α₂ = 1/2, α₃ = 0, α₄ = 1/2")


@settings(max_examples=25)
@given(st.integers(0, 1000), st.sampled_from([0.1, 1.0, 10.0]))
def test_uniqueness_matches_linear_programming(svmcli, seed, cost):
    """Points on a small grid are often degenerate. The optimal α are those with the same w and Σα."""
    x, y = np.random.default_rng(seed).integers(0, 3, (6, 2)), np.tile([-1, 1], 3)
    x[:2] = [[0, 0], [2, 2]]
    table = pd.DataFrame({"p": x[:, 0], "q": x[:, 1], "y": y}).to_csv(index=False)
    options = ["--no-scale", "--kernel", "linear", "-C", cost, "--json"]
    result = json.loads(svmcli("explain", "-", *options, stdin=table).stdout)
    invariants = np.array([*(x.T * y), y, np.ones(6)])
    totals = invariants @ [row["alpha"] for row in result["rows"]]
    direction = np.random.default_rng(0).normal(size=6)
    width = -sum(
        linprog(c, A_eq=invariants, b_eq=totals, bounds=(0, cost)).fun for c in (direction, -direction)
    )
    assert result["unique_multipliers"] == (width < 1e-6)


@pytest.mark.parametrize("options", ["--target value --kind rn", "--target label --loss squared"])
def test_squared_loss_has_no_support_vectors(svmcli, small_csv, options):
    text = svmcli("explain", small_csv, "--features", "u,v", *options.split()).stdout
    assert not re.search(r"\bfree\b|support\s+vector|the\s+margin\s+is", text)


def test_free_one_class_vector_is_on_the_boundary(report, small_csv):
    rows = report("explain", small_csv, "--features", "u,v", "--kind", "one-class")["rows"]
    assert {"on the boundary" in row["reason"] for row in rows if row["status"] == "free"} == {True}


def test_printed_cost_reproduces_the_fit(svmcli, report, small_csv):
    arguments = [small_csv, "--features", "u,v", "--target", "value"]
    cost = re.search(r"cᵢ = C = (\S+)\.\s", svmcli("explain", *arguments).stdout)[1]
    assert float(cost) == report("fit", *arguments)["C"]


def test_introduction_names_the_pair_and_its_rows(svmcli, examples):
    frame = pd.read_csv(examples / "penguins.csv")
    text = " ".join(
        svmcli("explain", examples / "penguins.csv", "--target", "species", "--worksheet").stdout.split()
    )
    count = re.search(rf"{len(frame)} rows.*uses the (\d+) rows of Adelie and Chinstrap", text)[1]
    excluded_count = int((re.search(r"less (\d+)", text) or [0, 0])[1])
    assert 0 <= (frame["species"] != "Gentoo").sum() - int(count) <= excluded_count
    assert "277 to 344" in text


def test_model_file_is_not_read_as_data(svmcli, examples, tmp_path):
    svmcli("fit", examples / "xor.csv", "-o", tmp_path / "model.json")
    assert "svmcli inspect" in svmcli("explain", tmp_path / "model.json", code=1).stderr
    model = (tmp_path / "model.json").read_bytes()
    assert "svmcli inspect" in svmcli("explain", "-", stdin=model, code=1).stderr
