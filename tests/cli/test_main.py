"""The command as a subprocess: pipes, signals, terminals and full disks."""

import json
import os
import select
import shlex
import signal
import subprocess
import sys

import numpy as np
import pytest

pty, resource = pytest.importorskip("pty"), pytest.importorskip("resource")
COMMAND = [sys.executable, "-m", "svmcli"]
SLOW_FIT_OPTIONS = ["--kind", "svr", "-C", "1e4", "--gamma", "2", "--tol", "1e-9"]


def run_command(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=60, **options
    )


@pytest.fixture(scope="module")
def large_csv(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "large.csv"
    values = np.random.default_rng(0).normal(size=(40_000, 5))
    np.savetxt(path, values, "%.4f", ",", header="a,b,c,d,y", comments="")
    return path


@pytest.fixture
def existing_model(tmp_path):
    """An output file that the test must leave unchanged, with no temporary file beside it."""
    path = tmp_path / "model.json"
    path.write_text("existing model")
    yield path
    assert path.read_text() == "existing model" and list(tmp_path.iterdir()) == [path]


def test_a_pipeline_ends_quietly_on_a_closed_pipe(large_csv):
    svmcli, data = shlex.join(COMMAND), shlex.quote(str(large_csv))
    pipeline = (
        f"head -50 {data} | {svmcli} fit - --kind svr -o - 2>/dev/null | {svmcli} predict - {data} | head -2"
    )
    result = subprocess.run(
        ["bash", "-o", "pipefail", "-c", pipeline], capture_output=True, text=True, timeout=120
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines()[0] == "prediction" and len(result.stdout.splitlines()) == 2


def test_stdout_holds_only_the_result(cases):
    """OSQP can print a message when no constraint is active."""
    result = run_command("fit", cases / "ridge.csv", "--kind", "rn", "--no-bias", "--json")
    assert json.loads(result.stdout)["kind"] == "rn" and not result.stderr


@pytest.mark.parametrize("route", [[], ["--form", "primal"]], ids=["blocks", "whole"])
def test_progress_shows_on_a_terminal_and_ctrl_c_exits_130(route, large_csv, existing_model):
    controller_fd, terminal_fd = pty.openpty()
    rows = "".join(large_csv.read_text().splitlines(keepends=True)[: 901 if route else None])
    arguments = [*COMMAND, "fit", "-", *SLOW_FIT_OPTIONS, *route, "-o", existing_model]
    with subprocess.Popen(
        arguments,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=terminal_fd,
        # A pytest that runs in the background ignores SIGINT, and the command would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            os.close(terminal_fd)
            process.stdin.write(rows.encode())
            process.stdin.close()
            output = b""
            while (b"OSQP" if route else b"violation") not in output:
                assert select.select([controller_fd], [], [], 60)[0], output
                output += os.read(controller_fd, 1000)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130 and not process.stdout.read()
        finally:
            process.kill()
            os.close(controller_fd)


def test_the_time_limit_exits_3(large_csv, existing_model):
    result = run_command("fit", large_csv, *SLOW_FIT_OPTIONS, "--time-limit", 1.5, "-o", existing_model)
    assert result.returncode == 3 and "--time-limit" in result.stderr and not result.stdout


def test_a_full_disk_preserves_the_existing_model(examples, existing_model):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    result = run_command(
        "fit", examples / "mcycle.csv", "-o", existing_model, preexec_fn=limit_file_size, env=environment
    )
    assert result.returncode == 1 and "cannot write" in result.stderr and "Traceback" not in result.stderr


def list_imported_modules(*arguments):
    result = run_command(*arguments, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0
    return {line.rsplit("|")[-1].strip() for line in result.stderr.splitlines()}


def test_help_and_predict_import_only_what_they_need(svmcli, examples, tmp_path):
    assert not list_imported_modules("--help") & {"numpy", "pandas"}
    svmcli("fit", examples / "penguins.csv", "-o", tmp_path / "model.json")
    modules = list_imported_modules("predict", tmp_path / "model.json", examples / "penguins.csv")
    assert "pandas" in modules and not modules & {"cvxpy", "osqp", "scipy", "matplotlib", "numba"}


def test_a_small_fit_does_not_import_numba(examples):
    modules = list_imported_modules("fit", examples / "penguins.csv", "--probability")
    assert "osqp" in modules and "numba" not in modules


def test_wildcards_are_not_expanded_on_windows(tmp_path):
    (tmp_path / "model.json").touch()
    script = (
        "import os, types, click.core; "
        "click.core.os = types.SimpleNamespace(**vars(os) | {'name': 'nt'}); "
        "import svmcli.__main__"
    )
    arguments = [sys.executable, "-c", script, "vectors", "*.json"]
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=60, cwd=tmp_path)
    assert result.returncode == 1 and "*.json" in result.stderr
