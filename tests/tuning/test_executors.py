"""Searches that run in other processes: local workers, and a Dask cluster on loopback."""

import contextlib
import importlib.metadata
import json
import os
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pandas as pd
import psutil
import pytest

from svmcli.data.dataset import build_dataset
from svmcli.errors import LimitError
from svmcli.options import FitOptions
from svmcli.training.context import build_training_context
from svmcli.tuning import executors
from svmcli.tuning.evaluation import SearchPlan
from svmcli.utils.runtime import Runtime, get_core_count

requires_two_cores = pytest.mark.skipif(get_core_count() < 2, reason="one core starts no workers")
GRID = ("-C", "1,10", "--gamma", "0.1,0.3,1", "--folds", "4", "--metric", "auc", "--solver", "osqp", "--json")
TIMEOUT_SECONDS = 60


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Enough rows for workers, and for fits that stop at a tolerance, where any difference would show."""
    x = np.random.default_rng(0).normal(size=(executors.MIN_ROWS_FOR_WORKERS, 4))
    path = tmp_path_factory.mktemp("executors") / "data.csv"
    pd.DataFrame(x[:, :3]).add_prefix("x").assign(y=x[:, 0] * x[:, 1] > x[:, 3] / 9).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def serial_report(svmcli, data):
    return parse_without_timings(svmcli("tune", data, *GRID, "--jobs", 1).stdout)


def parse_without_timings(text):
    report = json.loads(text)
    del report["seconds"], report["fit"]["seconds"]
    return report


@contextlib.contextmanager
def start_module(module, *arguments):
    """Run a Python module in its own process group, as a shell would."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    pipes = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE if module == "svmcli" else subprocess.DEVNULL,
    }
    # A test run in the background ignores SIGINT, and the child would inherit that.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, text=True, start_new_session=True, preexec_fn=restore_sigint, **pipes
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def start_cluster(directory, worker_count):
    distributed = pytest.importorskip("distributed")
    scheduler_file = directory / "scheduler.json"
    loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    common = (*loopback, "--scheduler-file", scheduler_file)
    worker = ("dask", "worker", *common, "--no-nanny", "--nthreads", 1, "--local-directory", directory)
    with contextlib.ExitStack() as stack:
        scheduler = stack.enter_context(start_module("dask", "scheduler", *common, "--port", 0))
        workers = [
            stack.enter_context(start_module(*worker, "--name", f"w{index}")) for index in range(worker_count)
        ]
        client = stack.enter_context(
            distributed.Client(
                scheduler_file=str(scheduler_file), set_as_default=False, timeout=TIMEOUT_SECONDS
            )
        )
        client.wait_for_workers(worker_count, timeout=TIMEOUT_SECONDS)
        yield client, scheduler, workers


def wait_until(get_value):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := get_value()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def wait_for_two_workers(process):
    """Return all children of `process` once two have used CPU time."""

    def find_children():
        children = psutil.Process(process.pid).children()
        workers = [child for child in children if "--process-name" in child.cmdline()]
        return children if sum(worker.cpu_times().user > 0.3 for worker in workers) == 2 else []

    return wait_until(find_children)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@requires_two_cores
def test_result_does_not_depend_on_jobs(data, serial_report):
    with start_module("svmcli", "tune", data, *GRID, "--jobs", 2) as process:
        wait_for_two_workers(process)
        assert parse_without_timings(process.communicate(timeout=TIMEOUT_SECONDS)[0]) == serial_report


@requires_two_cores
@pytest.mark.parametrize(
    ("send_signal", "signal_number", "expected_code"),
    [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGTERM, -signal.SIGTERM)],
)
def test_signal_prints_no_error_and_leaves_no_worker(
    data, tmp_path, send_signal, signal_number, expected_code
):
    with start_module(
        "svmcli", "tune", data, "--folds", 500, "--solver", "osqp", "--jobs", 2, "-o", tmp_path / "m.json"
    ) as process:
        children = wait_for_two_workers(process)
        send_signal(process.pid, signal_number)
        output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        assert (process.returncode, output, os.listdir(tmp_path)) == (expected_code, "", [])
        assert all(line.startswith("Note:") for line in errors.splitlines())
        wait_until(lambda: all(map(has_exited, children)))


def test_task_memory_grows_until_the_trainer_accepts_it():
    x = np.random.default_rng(0).normal(size=(400, 2))
    dataset = build_dataset(x, x[:, 0], None, "regression")

    def compute_memory(memory_mb, jobs=1, **options):
        context = build_training_context(dataset, FitOptions(**options), Runtime(jobs, memory_mb * 10**6))
        return executors.compute_task_memory(context)

    assert compute_memory(6) == compute_memory(6, jobs=8) == 3 * 10**6
    assert compute_memory(6, kind="rn", operator="ridge") == 6 * 10**6
    with pytest.raises(LimitError):
        compute_memory(1, kind="rn", operator="ridge")


def test_row_limit_of_the_final_fit_is_checked_before_the_search():
    x = np.random.default_rng(0).normal(size=(6001, 2))
    dataset, options = build_dataset(x, x[:, 0], None, "regression"), FitOptions(kind="rn", operator="ridge")
    with pytest.raises(LimitError, match="6,?000"):
        executors.compute_task_memory(build_training_context(dataset, options, Runtime()))


def test_cluster_gives_the_local_result_even_if_a_worker_is_killed(
    svmcli, data, serial_report, tmp_path, monkeypatch
):
    with start_cluster(tmp_path, 2) as (client, _, workers):
        command = ("tune", data, *GRID, "--scheduler", client.scheduler.address)
        with monkeypatch.context() as patch:
            pickle_calls = []
            patch.setattr(
                SearchPlan, "__getstate__", lambda plan: pickle_calls.append(1) or vars(plan), False
            )
            assert parse_without_timings(svmcli(*command).stdout) == serial_report
        assert len(pickle_calls) == 1

        def find_busy_worker_with_plan():
            holders = {
                worker for key, owners in client.who_has().items() if "bytes" in key for worker in owners
            }
            busy = [worker for worker in holders if client.processing().get(worker)]
            return busy and client.scheduler_info()["workers"][busy[0]]["name"]

        with start_module("svmcli", *command) as process:
            workers[int(wait_until(find_busy_worker_with_plan)[1])].kill()
            output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        assert process.returncode == 0, errors
        assert parse_without_timings(output) == serial_report and len(client.nthreads()) == 1
        assert parse_without_timings(svmcli(*command).stdout) == serial_report, "on the remaining worker"

        for worker in workers:
            worker.kill()
        wait_until(lambda: not client.nthreads())
        monkeypatch.setattr(executors, "IDLE_TIMEOUT_SECONDS", 0.5)
        assert "no workers" in svmcli(*command, code=1).stderr


def test_error_names_the_node_with_a_wrong_installation_or_the_lost_scheduler(svmcli, data, tmp_path):
    def set_installed_version(version):
        from importlib import metadata

        def find_distribution(name):
            if name != "svmcli":
                return metadata.Distribution.from_name(name)
            if version is None:
                raise metadata.PackageNotFoundError(name)
            return SimpleNamespace(version=version)

        metadata.distribution = find_distribution

    with start_cluster(tmp_path, 1) as (client, scheduler, _):
        address, (worker_address,) = client.scheduler.address, client.nthreads()
        command = ("tune", data, "--folds", 100, "--scheduler", address)

        def interrupt_search(interrupt):
            """Return the last line of stderr, after calling `interrupt` while a task is running."""
            wait_until(lambda: not any(client.processing().values()))
            with start_module("svmcli", *command) as process:
                wait_until(lambda: any(client.processing().values()))
                interrupt()
                _, errors = process.communicate(timeout=TIMEOUT_SECONDS)
            assert process.returncode == 1 and "Traceback" not in errors
            return errors.splitlines()[-1]

        installed_version = importlib.metadata.version("svmcli")
        error = interrupt_search(lambda: client.run(set_installed_version, "0.0.2"))
        assert f"worker at {worker_address} has svmcli 0.0.2" in error
        nodes = {
            f"worker at {worker_address}": client.run,
            f"scheduler at {address}": client.run_on_scheduler,
        }
        for node, run_remotely in nodes.items():
            for version, expected in (("0.0.1", "svmcli 0.0.1"), (None, "no svmcli")):
                run_remotely(set_installed_version, version)
                assert f"{node} has {expected}; install svmcli" in svmcli(*command, code=1).stderr
            run_remotely(set_installed_version, installed_version)
        assert "scheduler was lost" in interrupt_search(scheduler.kill)


def test_cluster_tasks_can_be_unpickled_without_svmcli(monkeypatch):
    client = SimpleNamespace(submit=lambda *call, **options: cloudpickle.dumps(call))
    (task,) = executors._submit_tasks(client, SimpleNamespace(task_indices=[0]))
    with monkeypatch.context() as patch:
        for name in [name for name in sys.modules if name.startswith("svmcli")]:
            patch.setitem(sys.modules, name, None)
        function, _, task_index = cloudpickle.loads(task)
    assert callable(function) and task_index == 0


def test_error_names_an_unreachable_scheduler(svmcli, data, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(executors, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unconnected:
        unconnected.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unconnected.getsockname()[1]}"
        errors = svmcli("tune", data, "--scheduler", address, code=1).stderr
    assert f"no Dask scheduler answered at {address}" in errors


def test_error_names_the_missing_extra(svmcli, data, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert ".[cluster]" in svmcli("tune", data, "--scheduler", "127.0.0.1:0", code=2).stderr
