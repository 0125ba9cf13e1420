"""Ordinary columns fit at once, advice leads to a fit, and wide encodings cost what they store."""

import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm
from sklearn.feature_selection import RFE

from svmcli.data import encoder
from svmcli.estimators import SVC, SVR

DATA = Path(__file__).parent / "data"
ROW_COUNT = 40


@pytest.fixture
def write_table(tmp_path):
    """Write the given columns after a feature u and, unless it is given, a target y."""

    def write_table(name="data.csv", sep=",", **columns):
        u = np.random.default_rng(0).normal(size=ROW_COUNT).round(2)
        columns = {name: np.resize(np.array(cells, object), ROW_COUNT) for name, cells in columns.items()}
        frame = pd.DataFrame({"u": u} | columns)
        frame = frame if "y" in frame else frame.assign(y=np.where(u > 0, "p", "q"))
        frame.to_csv(tmp_path / name, index=False, sep=sep)
        return tmp_path / name

    return write_table


def read_predictions(svmcli, *arguments):
    return pd.read_csv(io.StringIO(svmcli("predict", *arguments).stdout))["prediction"].to_numpy()


def get_objective(fit_report):
    return fit_report["machines"][0]["primal"]


def test_export_has_the_optimum_of_its_clean_form(report, write_table):
    days = pd.date_range("2024-07-01", periods=ROW_COUNT, freq="3D")
    prices = np.random.default_rng(1).uniform(-3000, 3000, ROW_COUNT).round(2)
    clean = write_table(
        day=days.strftime("%F"), price=prices, rate=[3.4, "", 12], color=["red", "red", "blue"]
    )
    expected = get_objective(report("fit", clean))
    exported = write_table(
        day=days.strftime("%d-%b-%y"),
        price=[f"$ ({-price:,.2f})" if price < 0 else f"${price:,.2f}" for price in prices],
        rate=["3.4%", "NULL", "12%"],
        color=["red", "Red", "blue", "red", "red", "BLUE"],
    )
    assert get_objective(report("fit", exported)) == pytest.approx(expected, rel=1e-9)


def test_rating_target_follows_the_advice(svmcli, report):
    assert "--kind svr" in svmcli("fit", DATA / "rating_advice.csv", code=1).stderr
    assert get_objective(report("fit", DATA / "rating_advice.csv", "--kind", "svr")) == pytest.approx(
        28.377987
    )


QUANTITIES = [round(1.1 + 0.37 * index, 2) for index in range(30)]


@pytest.mark.parametrize(
    ("columns", "arguments"),
    [
        ({"v": ["01/02/2024", "03/04/2024 10:00", "5.6.24"]}, []),
        ({"v": ["18-Aug", "19-Aug", "20-Sep"]}, []),
        ({"v": [*QUANTITIES, "#DIV/0!", "inf", "9..8"]}, []),
        ({"v": [*(f"{value} kg" for value in QUANTITIES), "3 lb"]}, []),
        ({"v": [*(f"${value}" for value in QUANTITIES), "-$999", "-$999"]}, []),
        ({"v": ["2024-01-31", "2024-02-28", "2024-02-31"]}, []),
        ({"v": ["AA", "Aa", "aa"]}, []),
        ({"v": [1, "", "", 4, ""]}, ["--missing", "drop"]),
        ({"y": [1, 2, 3, 4]}, []),
        ({"y": [1, 2, "None"]}, []),
        ({"y": ["5%", "10%", "20%"]}, []),
        ({"y": ["yes", "no", "Yes"]}, []),
        ({"y": ["2024-01", "2024-02"]}, []),
        ({"y": [*QUANTITIES[:3], "2.5x"] + QUANTITIES[:3] * 12}, ["--kind", "svc"]),
        ({"y": ["p", "q"]}, ["--kind", "svr"]),
    ],
)
def test_each_advised_option_leads_to_a_fit(svmcli, write_table, columns, arguments):
    path = write_table(**columns)
    message = svmcli("fit", path, *arguments, code=1).stderr
    option = r"--[a-z-]+ (?:'[^']*'|(?!if |to )[^\s,]*[^\s,.])"
    advised = re.findall(rf"{option}(?: {option})*", message)
    assert advised, message
    for options in advised:
        svmcli("fit", path, *arguments, *shlex.split(options))


@pytest.mark.parametrize("kind", [[], ["--kind", "svr"], ["--kind", "svc"]])
def test_date_as_last_column_asks_for_the_target(svmcli, write_table, kind):
    path = write_table(label=[0, 1], y=pd.date_range("2024-01-01", periods=ROW_COUNT).strftime("%F"))
    message = svmcli("fit", path, *kind, code=1).stderr
    assert "--target" in message and "--na" not in message and "--categorical" not in message
    svmcli("fit", path, *kind, "--target", "label")


def test_one_message_reports_every_problem(svmcli, write_table):
    path = write_table(
        day=["01/02/2024", "03/04/2024"],
        mass=[*QUANTITIES, "oops"],
        depth=[*QUANTITIES, -999, -999],
        gene=["AA", "Aa"],
        y=[1, 2, 3],
    )
    message = svmcli("fit", path, code=1).stderr
    advised = ["--date-format %d/%m/%Y", "--na oops", "--na -999", "--categorical gene", "--kind svc"]
    assert "5 problems" in message and all(option in message for option in advised)
    svmcli("fit", path, *shlex.split(" ".join(advised)))


@pytest.mark.parametrize(("known", "unseen"), [("50", "150"), ("male", "female"), ("type A", "type B")])
def test_valid_category_gets_no_suggestion(svmcli, write_table, tmp_path, known, unseen):
    svmcli("fit", write_table(k=[known, "other"]), "--categorical", "k", "-o", tmp_path / "model.json")
    warning = svmcli("predict", tmp_path / "model.json", write_table(k=[unseen])).stderr
    assert unseen in warning and "Did you mean" not in warning


def test_feature_elimination_on_dummy_columns():
    rng = np.random.default_rng(0)
    x = pd.get_dummies(pd.DataFrame({"u": rng.normal(size=40), "k": rng.choice(list("pqr"), 40)}))
    selector = RFE(SVC(kernel="linear"), n_features_to_select=1).fit(x, x["k_q"])
    assert x.columns[selector.support_].tolist() == ["k_q"]
    assert SVC(kernel="linear").fit(x, x["k_q"]).coef_.shape == (1, 4)


def test_logarithmic_fit_is_the_fit_of_the_logarithms(svmcli, report, write_table, tmp_path):
    rng = np.random.default_rng(0)
    size = rng.lognormal(4, 1, ROW_COUNT)
    price = size**1.5 * rng.lognormal(0, 0.1, ROW_COUNT)
    raw, logs = write_table(size=size, y=price), write_table("logs.csv", size=np.log(size), y=np.log(price))
    svmcli("fit", logs, "-o", tmp_path / "logs.json")
    svmcli("fit", raw, "--log", "size", "--log", "y", "-o", tmp_path / "raw.json")
    expected = np.exp(read_predictions(svmcli, tmp_path / "logs.json", logs))
    assert_allclose(read_predictions(svmcli, tmp_path / "raw.json", raw), expected, rtol=1e-5)
    assert report("score", tmp_path / "raw.json", raw)["mae"] == pytest.approx(
        abs(price - expected).mean(), 1e-4
    )
    x = pd.read_csv(raw).drop(columns="y")
    assert_allclose(SVR(log=["size", "y"]).fit(x, price).predict(x), expected, rtol=1e-5)


def test_calendar_learns_the_weekend(svmcli, write_table, tmp_path):
    days = pd.date_range("2024-01-01", periods=ROW_COUNT)
    later = days + pd.Timedelta(days=45)
    path = write_table(day=days.strftime("%d/%m/%Y"), y=np.where(days.day_of_week >= 5, "off", "work"))
    svmcli("fit", path, "--calendar", "day", "--kernel", "linear", "-C", 100, "-o", tmp_path / "model.json")
    predictions = read_predictions(svmcli, tmp_path / "model.json", write_table(day=later.strftime("%F")))
    assert (predictions == "off").tolist() == (later.day_of_week >= 5).tolist()


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_sparse_indicators_give_the_dense_model(monkeypatch, kernel):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"u": rng.integers(0, 9, 90) * 100.0, "k": [f"k{n}" for n in rng.integers(0, 60, 90)]})
    y = np.sin(x["u"] / 300) + rng.normal(0, 0.1, 90)
    x.loc[::7, "u"], x.loc[::11, "k"] = np.nan, None
    expected = SVR(kernel=kernel).fit(x[:70], y[:70]).predict(x)
    monkeypatch.setattr(encoder, "_MIN_SPARSE_COLUMNS", 1)
    monkeypatch.setattr(encoder, "_MIN_SPARSE_CELLS", 1)
    estimator = SVR(kernel=kernel).fit(x[:70], y[:70])
    assert sparse.issparse(estimator.support_vectors_)
    assert_allclose(estimator.predict(x), expected, atol=1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_mostly_empty_columns_give_the_full_model(kernel):
    rng = np.random.default_rng(0)
    columns = np.c_[rng.integers(0, 6, 60), rng.integers(6, 2_000_000, 60)].astype(np.int32).ravel()
    x = sparse.csr_array((rng.uniform(0.5, 2, 120), columns, np.arange(0, 121, 2, np.int32)), (60, 2_000_000))
    y = columns[::2] % 2
    expected = svm.SVC(kernel=kernel, gamma=0.3, tol=1e-9).fit(x[:40], y[:40]).decision_function(x)
    estimator = SVC(kernel=kernel, **({"gamma": 0.3} if kernel == "rbf" else {})).fit(x[:40], y[:40])
    assert_allclose(estimator.decision_function(x), expected, atol=1e-5)
    assert estimator.n_features_in_ == 2_000_000


def measure_peak_megabytes(*arguments):
    """Run a command under a limit on CPU time, and return its peak resident memory."""
    script = (
        "import atexit, re, resource, runpy; resource.setrlimit(resource.RLIMIT_CPU, (120, 120));"
        "atexit.register(lambda: print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]));"
        "runpy.run_module('svmcli', run_name='__main__')"
    )
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return int(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1]) / 1024


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="reads the peak memory from /proc")
def test_many_categories_cost_what_they_store(tmp_path):
    rng = np.random.default_rng(0)
    u, codes = rng.normal(size=15_000), np.arange(15_000) % 5000
    frame = pd.DataFrame({"u": u + np.sign(u), "k": [f"{code * 7919:x}k" for code in codes], "y": u > 0})
    frame.to_csv(path := tmp_path / "data.csv", index=False)
    assert (
        measure_peak_megabytes("fit", path, "--categorical", "k", "--memory", 50, "-o", tmp_path / "m") < 500
    )
    assert (tmp_path / "m").stat().st_size < 2_000_000
