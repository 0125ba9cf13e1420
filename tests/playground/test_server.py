"""The HTTP interface, and the equality of the playground's numbers with those of `fit`."""

import re
import shlex
import signal
import socket
import subprocess
import sys
import urllib.request

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import to_builtins

from svmcli.playground import server, solution
from svmcli.playground.limits import MAX_POINT_COUNT, MAX_REQUEST_BYTES
from tests.browser import parse_number


@pytest.fixture
def start_playground(svmcli, monkeypatch, tmp_path):
    """Runs the command without a socket, and returns a client whose `solve` changes a preset's state."""
    monkeypatch.chdir(tmp_path)

    def start(*arguments):
        workspaces = []
        with monkeypatch.context() as patch:
            patch.setattr(server, "serve_workspace", lambda workspace, *_: workspaces.append(workspace))
            stderr = svmcli("playground", *arguments).stderr
        client = server.create_app(workspaces[0]).test_client()
        client.stderr, client.states = stderr, to_builtins(workspaces[0].initial_states)
        client.solve = lambda preset=0, **changes: (
            client.post("/solve", json=client.states[preset] | changes).json
        )
        return client

    return start


@pytest.fixture
def check_against_fit(report, tmp_path):
    def check_view(view):
        (tmp_path / "points.csv").write_text(view["csv"], encoding="utf-8")
        machine = report(*shlex.split(view["command"])[1:])["machines"][0]
        summary = dict(re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", view["summary"]))
        for name, tolerance in {"primal": 1e-6, "dual": 1e-6, "b": 1e-5}.items():
            assert parse_number(summary[name]) == pytest.approx(machine[name], rel=tolerance, abs=1e-8)
        rows = [re.findall("<td.*?>(.*?)</td>", line) for line in view["table"].splitlines() if "<td" in line]
        if machine["route"] == "general-qp":  # Its table has the declared multipliers, which `fit` omits.
            return
        expected = np.zeros(len(rows))
        for vector in machine["support_vectors"]:
            expected[vector["row"] - 1] = vector["alpha"]
        assert [abs(parse_number(row[2])) for row in rows] == pytest.approx(expected, rel=1e-5, abs=1e-10)

    return check_view


def test_presets_equal_fit_and_the_textbook(start_playground, check_against_fit):
    client = start_playground()
    overlap, xor, sinc, no_free_vector = views = [client.solve(index) for index in range(4)]
    for view in views:
        check_against_fit(view)
    assert xor["kernel_matrix"] == (8 * np.eye(4) + 1).tolist() and xor["table"].count(">1/8<") == 4
    assert "0 free, 4 bounded" in no_free_vector["summary"]
    assert "[−1/2, 1/2]" in re.sub("<.*?>", "", no_free_vector["summary"])
    assert "ε-tube" in [series["label"] for series in sinc["chart"]["series"]]
    assert len(overlap["reasons"]) == 50


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 1000),
    count=st.integers(2, 15),
    decimals=st.integers(0, 3),
    machine=st.integers(0, 2),
    kernel=st.sampled_from(["linear", "poly", "rbf", "laplacian"]),
    parameters=st.dictionaries(st.sampled_from(["C", "gamma", "epsilon"]), st.sampled_from(["", "0.3", "2"])),
    scale=st.booleans(),
)
def test_any_state_equals_fit(start_playground, check_against_fit, seed, count, decimals, **changes):
    coordinates = np.random.default_rng(seed).uniform(-3, 3, (count, 2)).round(decimals).tolist()
    points = [[x, y, index % 2] for index, (x, y) in enumerate(coordinates)]
    check_against_fit(start_playground().solve(points=points, **changes))


@pytest.mark.parametrize(
    "options",
    [
        "penguins.csv --target species --features bill_length_mm,bill_depth_mm --classes Gentoo,Chinstrap",
        "mcycle.csv --loss huber --no-bias",
        "xor.csv --features x1 --kernel linear",
        "xor.csv --kind nu-svc --nu 0.4",
        "xor.csv --formulation ../formulations/pinball_svm.py --param tau=0.2 -C 3",
        "synth_train.csv --formulation ../formulations/l1_svm.py --kernel linear",
        "sinc.csv --formulation ../formulations/asymmetric_tube.py",
    ],
)
def test_file_and_options_set_the_first_state(start_playground, check_against_fit, examples, options):
    arguments = [examples / word if word.endswith((".csv", ".py")) else word for word in options.split()]
    view = start_playground(*arguments).solve()
    assert "error" not in view
    if "nu-svc" not in options:  # The page has the declared f, and the report f/ρ.
        check_against_fit(view)
    flags = set(re.findall(r"(?<= )-[-\w]+", options)) - {"--classes"}
    assert flags <= set(shlex.split(view["command"]))


@pytest.mark.parametrize("labels", [("1a", "=1+1"), ("<b>'; rm $x", '"日本",'), ("10", "9")])
def test_names_stay_text(start_playground, check_against_fit, tmp_path, labels):
    names = ["=cmd()", "-$(id), <i>", "</script>`y`"]
    rows = [(index, -999 if index == 2 else index % 3, [*labels, "z"][index % 3]) for index in range(12)]
    pd.DataFrame(rows, columns=names).to_csv(tmp_path / "<u>.csv", index=False)
    client = start_playground("<u>.csv", "--keep-sentinels")
    view, page = client.solve(), client.get("/").text
    check_against_fit(view)
    assert not re.search("(^|,)=", view["csv"], re.M) and "--classes" in client.stderr
    assert [view["chart"][axis]["label"] for axis in "xy"] == names[:2]
    assert {series["label"] for series in view["chart"]["series"]} >= set(labels)
    assert page.count("</script>") == 2 and not re.search("<[biu]>", page + view["table"] + view["summary"])


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"kernel": "linear"}, "separa"),
        ({"points": [[0, 0, 1], [1, 1, 1]]}, "a point of each class"),
        ({"points": [], "machine": 1, "parameters": {}}, "two points"),
        ({"parameters": {"C": "-1"}}, "-C must be a positive number"),
        ({"parameters": {"C": "nan"}}, "-C must be a positive number"),
        ({"parameters": {"gamma": "__import__('os')"}}, "--gamma must be a number"),
        ({"parameters": {"degree": "2.5"}}, "--degree must be an integer"),
        ({"parameters": {"degree": "100", "gamma": "1e100"}}, "too large"),
        ({"machine": 2}, "needs a finite C"),
    ],
)
def test_state_without_a_solution_keeps_its_points(start_playground, changes, reason):
    client = start_playground()
    view, point_count = client.solve(1, **changes), len(changes.get("points", range(4)))
    assert reason in view["error"] and "summary" not in view and "kernel_matrix" not in view
    assert len(view["chart"]["rows"]) == view["csv"].count("\n") - 1 == point_count


def test_time_limit_ends_a_solve(start_playground, monkeypatch):
    monkeypatch.setattr(solution, "TIME_LIMIT_SECONDS", 0)
    assert "limit of 0 s" in start_playground().solve()["error"]


@pytest.mark.parametrize(
    "changes",
    [
        {"points": [[0, 0, 0]] * (MAX_POINT_COUNT + 1)},
        {"points": [[0, 1e300, 0]]},
        {"points": [[0, 0, 2]]},
        {"points": [["0", 0, 1]]},
        {"machine": 3},
        {"machine": -1},
        {"preset": 5},
        {"kernel": "precomputed"},
        {"parameters": {"tol": "1"}},
        {"parameters": {"C": "1" * 101}},
        {"formulation": "machine.py"},
    ],
)
def test_invalid_field_is_rejected(start_playground, changes):
    client = start_playground()
    response = client.post("/solve", json=client.states[0] | changes)
    assert response.status_code == 400 and response.text.startswith("Invalid state")


def test_general_qp_shows_its_own_multipliers(start_playground, examples):
    client = start_playground("--formulation", examples / "../formulations/l1_svm.py")
    # Each row violates its margin at w = 0, so the multiplier of its hinge is C.
    reasons = client.solve(3)["reasons"]
    assert len(reasons) == 4 and all("=1/8" in re.sub("<.*?>", "", reason) for reason in reasons)


def test_page_cannot_pass_a_string_to_a_formulation(start_playground, examples):
    client = start_playground(
        "--formulation", examples / "../formulations/fair_svm.py", "--param", "column=y"
    )
    assert "error" not in client.solve(kernel="linear")
    assert "sets only numbers" in client.solve(parameters={"column": "x1"})["error"]


def test_foreign_origin_unknown_path_and_invalid_body_are_rejected(start_playground, tmp_path):
    client = start_playground()
    (tmp_path / "notes.txt").write_text("private")
    state = client.states[1]
    assert client.post("/solve", json=state, headers={"Origin": "http://localhost"}).status_code == 200
    for origin in ("http://example.test", "http://localhost:81", "https://localhost", "null"):
        assert client.post("/solve", json=state, headers={"Origin": origin}).status_code == 403
    for host in ("example.test", "localhost.example.test", "127.0.0.1.example.test:80"):
        assert client.get("/", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 400
    for path in ("/notes.txt", "/static/notes.txt", "/../notes.txt", "/playground.css"):
        assert client.get(path).status_code == 404
    assert client.post("/solve", data="{}", content_type="text/plain").status_code == 415
    for body, status in ((b"{", 400), (b'{"kernel": "\xff"}', 400), (b" " * (MAX_REQUEST_BYTES + 1), 413)):
        assert client.post("/solve", data=body, content_type="application/json").status_code == status


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("pima_train.csv", 1, "--features npreg,glu"),
        ("penguins.csv --target species --features island", 1, "None is a number"),
        ("synth_train.csv --target ys", 1, "over one numeric feature"),
        ("synth_test.csv", 1, f"1,000 points, and the playground takes 1 to {MAX_POINT_COUNT}"),
        ("xor.csv --classes 1,2", 2, "none of"),
        ("--kind rvm", 2, "not --kind rvm"),
        ("--kind one-class", 2, "not --kind one-class"),
        ("--target y", 2, "--target describes DATA"),
        ("--epsilon 1", 2, "--epsilon has no effect"),
    ],
)
def test_unsuitable_input_is_explained(svmcli, examples, monkeypatch, options, code, message):
    monkeypatch.chdir(examples)
    monkeypatch.setattr(server, "serve_workspace", None)
    assert message in svmcli("playground", *options.split(), code=code).stderr


def test_busy_port_is_an_error(svmcli):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = svmcli("playground", "--port", port, "--no-browser", code=1)
    assert f"cannot listen on 127.0.0.1:{port}" in result.stderr and not result.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_command_prints_its_url_listens_on_loopback_and_stops_on_interrupt():
    psutil = pytest.importorskip("psutil")
    command = [sys.executable, "-m", "svmcli", "playground", "--no-browser"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            url = process.stdout.readline().strip()
            listeners = [
                f"http://{c.laddr.ip}:{c.laddr.port}/" for c in psutil.Process(process.pid).net_connections()
            ]
            assert listeners == [url] and url.startswith("http://127.0.0.1:")
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
                assert "svmcli playground" in response.read().decode()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30) == ("", "Press Ctrl-C to stop the playground.\n")
        finally:
            process.kill()
    assert process.returncode == 130
