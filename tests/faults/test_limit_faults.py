"""`--memory` and `--time-limit` hold on every route, or the command refuses at once."""

import resource
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

TIMEOUT_SECONDS = 60
MAX_DATA_BYTES = 3 * 10**9
# Replaces the fit by a native call that lasts for hours and never checks the deadline.
BLOCKED_FIT = """
import hashlib, sys
from svmcli.cli.main import main
from svmcli.training import pipeline
from svmcli.utils.atomic_file import open_atomic

def block_in_native_code(*arguments):
    with open_atomic(sys.argv[-1]):
        hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1, 6400)

pipeline.train_model = block_in_native_code
main()
"""


@pytest.fixture(scope="module")
def data_path(tmp_path_factory):
    path, x = tmp_path_factory.mktemp("limits") / "data.csv", np.random.default_rng(0).normal(size=2000)
    pd.DataFrame({"x": x, "y": np.sin(3 * x)}).to_csv(path, index=False)
    return path


def start_capped_process(*arguments):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MAX_DATA_BYTES, MAX_DATA_BYTES)),
    )


def check_time_limit_exit(process):
    with process:
        try:
            assert process.wait(TIMEOUT_SECONDS) == 3
        finally:
            process.kill()
        assert process.stdout.read() == ""
        assert process.stderr.read().count("the time limit expired") == 1


@pytest.mark.parametrize(
    "command",
    [
        "fit --form primal",
        "fit --route whole",
        "fit --kind rn --operator ridge",
        "fit --kind nu-svr --no-bias",
        "path",
        "equivalence",
    ],
)
def test_a_route_that_exceeds_the_memory_limit_is_refused(svmcli, data_path, command):
    assert "--memory" in svmcli(*command.split(), data_path, "--memory", 50, code=1).stderr


@pytest.mark.parametrize(
    "command",
    [
        "fit --kind rn --operator ridge",
        "fit --kind rn --operator cubic-spline",
        "fit --kind nu-svr --no-bias",
        "fit --kind rvm",
        "path --kind rn",
        "equivalence",
    ],
)
def test_each_route_checks_the_deadline_without_the_watchdog(svmcli, data_path, command):
    assert "time limit" in svmcli(*command.split(), data_path, "--time-limit", 1e-6, code=3).stderr


def test_the_time_limit_ends_a_native_call_and_leaves_no_file(data_path, tmp_path):
    arguments = "fit", data_path, "--time-limit", 1, "-o", tmp_path / "model.json"
    check_time_limit_exit(start_capped_process("-c", BLOCKED_FIT, *arguments))
    assert not list(tmp_path.iterdir())


def test_the_time_limit_ends_a_wait_for_input():
    check_time_limit_exit(start_capped_process("-m", "svmcli", "fit", "-", "--time-limit", 0.1))
