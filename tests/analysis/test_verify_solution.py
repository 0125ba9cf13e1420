import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

from svmcli.data.solution_file import parse_written_number

SQUARE = "x1,x2,y\n0,0,-1\n0,1,-1\n2,0,1\n2,1,1\n"
OVERLAP = "x,y\n0,-1\n1,1\n2,-1\n4,1\n"  # α = (3/8, 1, 1, 3/8), b = −1
LINE = "x,y\n0,0\n1,1\n2,2\n"
LINEAR = "--kernel linear --no-scale"


@pytest.fixture(scope="module")
def verify(svmcli, tmp_path_factory):
    directory = tmp_path_factory.mktemp("verify")

    def run_verify(data, solution, options=LINEAR, code=0, as_json=True):
        (directory / "data.csv").write_text(data)
        (directory / "answer.csv").write_bytes(solution.encode())
        arguments = [directory / "data.csv", "--solution", directory / "answer.csv", *options.split()]
        result = svmcli("verify", *arguments, *["--json"] * as_json, code=code)
        return json.loads(result.stdout) if as_json else result.output

    return run_verify


def format_answer(values, column="alpha"):
    return f"row,{column}\n" + "".join(f"{row},{value}\n" for row, value in enumerate(values, 1))


def list_conditions(report):
    return {(violation["condition"], violation["row"]) for violation in report["violations"]}


@pytest.mark.parametrize(
    "solution",
    [
        format_answer(["1/4"] * 4),
        format_answer(["1/2", 0, "1/2", 0]),
        format_answer(["1/6", "1/3", "1/6", "1/3"]),
        format_answer([0.17, 0.33, 0.17, 0.33]),
        "row,alpha\n4,½\n2,=1/2\n",
        "row,coefficient\n1,−0.5\n3,.5\n",
        "\ufeffRow;Alpha\r\n1;0,250\r\n2;0,25\r\n3;1/4\r\n4;2,5E-01\r\n;\r\n",
        'α,row,note\n"0,5",1.0,first\n,2,\n"0,5",3,\n',
        "My answer,\n\nrow\talpha\n1\t0.5\n3\t 1 / 2",
    ],
)
@pytest.mark.parametrize("bias", ["", "--b -1"])
def test_any_optimal_solution_passes(verify, solution, bias):
    report = verify(SQUARE, solution, f"{LINEAR} {bias}")
    assert report["optimal"] and report["violations"] == []
    assert (report["primal"], report["dual"], report["b"]) == pytest.approx((0.5, 0.5, -1), abs=1e-3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 1/2", (1.5, 0)),
        ("-1½", (-1.5, 0)),
        ("0.5", (0.5, 0.005)),
        ("12.3", (12.3, 0.05)),
        ("2", (2, 0.005)),
    ]
    + [("0.125", (0.125, 0.0005)), ("1/0", None), ("4-Jan", None), ("1e999", None), ("nan", None)],
)
def test_number_formats(text, expected):
    assert parse_written_number(text) == expected


def test_a_feasible_answer_that_is_not_optimal(verify):
    report = verify(SQUARE, format_answer([1, 0, 1, 0]), f"{LINEAR} -C 10", code=1)
    assert (report["optimal"], report["primal"], report["dual"]) == (False, 2, 0)
    assert list_conditions(report) == {
        ("complementary slackness", 1),
        ("complementary slackness", 3),
        ("gap", None),
    }
    assert [violation["size"] for violation in report["violations"]] == [1, 1, 1]


def test_bounds_and_equality(verify):
    report = verify(OVERLAP, format_answer([-0.25, 1.5, 1, 0.5]), code=1)
    sizes = {
        (violation["condition"], violation["row"]): violation["size"] for violation in report["violations"]
    }
    assert (sizes["bounds", 1], sizes["bounds", 2], sizes["equality", None]) == (0.25, 0.5, 1.25)
    assert report["dual"] == pytest.approx(2.75 - 1.5**2 / 2)


def test_rows_are_those_of_the_file(verify):
    data = "x,y\n7,\n" + OVERLAP.partition("\n")[2]
    assert verify(data, format_answer([0, "3/8", 1, 1, "3/8"]))["optimal"]
    assert ("bounds", 3) in list_conditions(verify(data, format_answer([0, "3/8", 2, 2, "3/8"]), code=1))


@pytest.mark.parametrize(("b", "code"), [("1/2", 0), ("0.8", 0), ("1", 0), ("0.48", 1), ("1.02", 1)])
def test_any_b_in_its_interval_passes(verify, b, code):
    options = f"{LINEAR} --kind svr --epsilon 0.5 -C 0.125 --b {b}"
    report = verify(LINE, format_answer(["-1/8", 0, "1/8"], "coefficient"), options, code)
    assert code == 0 or "b must be from 0.5 to 1" in report["violations"][0]["message"]


def test_a_file_without_rows_is_the_zero_solution(verify):
    assert verify(LINE, "row,coefficient\n", f"{LINEAR} --kind svr --epsilon 2")["optimal"]
    assert not verify(SQUARE.replace("2,", "2000,"), "row,alpha\n1,0.00\n", code=1)["optimal"]


def test_regularization_network(verify):
    data, options = "x,y\n0,0\n1,1\n2,3\n", f"{LINEAR} --kind rn -C 0.5 --b 0.33"
    assert verify(data, format_answer([-0.33, -0.33, 0.67], "coefficient"), options)[
        "primal"
    ] == pytest.approx(5 / 6, 1e-3)
    report = verify(data, format_answer([-0.5, 0, 0.5], "coefficient"), options, code=1)
    assert ("stationarity", 2) in list_conditions(report)


@pytest.mark.parametrize(
    ("data", "values", "options", "hint"),
    [
        (OVERLAP, ["3/8", 1, 1, "3/8"], "--kernel linear", "optimal with --no-scale"),
        (OVERLAP, ["3/8", 1, 1, "3/8"], f"{LINEAR} --b 1", "optimal with b = -1"),
        ("x,y\n0,-1\n1,1\n", [2, 2], "", "optimal with --kernel linear -C inf --no-scale"),
        ("a,b,y\n1,1,-1\n1,-1,1\n-1,1,1\n-1,-1,-1\n", ["1/8"] * 4, "--kernel poly --degree 2", "--gamma 1"),
    ],
)
def test_hints(verify, data, values, options, hint):
    assert hint in verify(data, format_answer(values), options, code=1, as_json=False)


@pytest.mark.parametrize(
    ("solution", "options", "code", "message"),
    [
        ("row,alpha\n5,1\n", "", 1, "there is no row 5"),
        ("row,alpha\n0,1\n", "", 1, "first row of data is row 1"),
        ("row,alpha\n1,1\n1,1\n", "", 1, "line 3: row 1 is listed twice"),
        ("row,alpha\n1,04-Jan\n", "", 1, "line 2, column 'alpha'"),
        ("row,value\n1,1\n", "", 1, "row,alpha or row,coefficient"),
        ("row,alpha\n1,1\n", "--kind svr", 1, "needs the column coefficient"),
        ("row,alpha\n1,1\n", "--kind rvm", 2, "--kind rvm has no dual"),
        ("row,alpha\n1,1\n", "--b one", 2, "--b must be a number"),
        ("row,alpha\n1,1\n", "--b 1 --no-bias", 2, "fixes b = 0"),
    ],
)
def test_invalid_input(verify, solution, options, code, message):
    assert message in verify(SQUARE, solution, options, code, as_json=False)


REFERENCES = {
    "--kind svc -C 2": SVC(C=2),
    "--kind svr -C 2 --epsilon 0.2": SVR(C=2, epsilon=0.2),
    "--kind nu-svc --nu 0.6": NuSVC(nu=0.6),
    "--kind nu-svr -C 1 --nu 0.5": NuSVR(C=1, nu=0.5),
    "--kind one-class --nu 0.3": OneClassSVM(nu=0.3),
}


@pytest.mark.parametrize("options", REFERENCES)
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6), decimals=st.sampled_from([2, 3, 12]))
def test_rounded_libsvm_answers_pass_and_shifted_ones_fail(verify, options, seed, decimals):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, 2))
    y = x[:, 0] + 0.7 * rng.normal(size=40)
    y = np.sign(y - np.median(y)) if "svc" in options else y
    reference = REFERENCES[options].set_params(gamma=1, tol=1e-9).fit(x, y)
    beta = np.bincount(reference.support_, reference.dual_coef_[0], 40)
    table = pd.DataFrame(x, columns=["a", "b"])
    data = (table if "one-class" in options else table.assign(y=y)).to_csv(index=False)
    options = f"{options} --gamma 1 --no-scale --b {reference.intercept_[0]:.{decimals}f}"
    assert verify(data, format_answer(beta.round(decimals), "coefficient"), options)["optimal"]
    # Moving a fifth of the largest multiplier to an unused row preserves the equalities.
    source = beta.argmax()
    target = np.flatnonzero((beta == 0) & ((y > 0) | ("svc" not in options)))[0]
    beta[[source, target]] += np.array([-0.2, 0.2]) * beta[source]
    report = verify(data, format_answer(beta.round(decimals), "coefficient"), options, code=1)
    assert target + 1 in {violation["row"] for violation in report["violations"]}


def test_multipliers_that_sum_to_one(verify):
    options = "--kind one-class --nu 0.5 --gamma 1 --no-scale"
    data = "a,b\n0,0\n0,1\n1,0\n1,1\n"
    assert verify(data, format_answer(["1/4"] * 4), options)["optimal"]
    assert verify(data, format_answer(["1/2"] * 4), options)["optimal"]
    assert ("equality", None) in list_conditions(verify(data, format_answer(["1/3"] * 4), options, code=1))


def test_the_output_of_vectors_is_a_solution_file(svmcli, examples, verify):
    data = (examples / "penguins.csv").read_text()
    model = svmcli("fit", "-", "--target", "species", "-o", "-", stdin=data).stdout
    report = verify(data, svmcli("vectors", "-", stdin=model).stdout, "--target species")
    assert report["optimal"] and len(report["machines"]) == 3
