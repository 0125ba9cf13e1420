"""The process executor: results, serial execution, the deadline, signals and worker cleanup."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor

from svmcli.errors import DataError, NotReachedError, Option, SvmcliError
from svmcli.options import format_with_flags
from svmcli.utils import parallel
from svmcli.utils.parallel import map_in_processes, run_interruptibly
from svmcli.utils.runtime import Runtime

# A task that outlasts the test run unless its worker is terminated.
BLOCKING_SECONDS = 600


@pytest.fixture(autouse=True)
def check_no_worker_remains():
    existing = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= existing


def test_workers_start_after_the_first_item_and_results_are_ordered(monkeypatch):
    monkeypatch.setattr(parallel, "WORKER_STARTUP_SECONDS", 0)
    monkeypatch.setattr(parallel, "MIN_SAMPLE_SECONDS", 0)
    large, messages = np.arange(10**6), []
    runtime = Runtime(2, progress_callback=messages.append)
    results = map_in_processes(lambda index: (large[index], os.getpid()), range(6), runtime, "items")
    assert [value for value, _ in results] == list(range(6))
    assert [process_id == os.getpid() for _, process_id in results] == [True] + [False] * 5
    assert messages == [f"{count} of 6 items" for count in range(7)]


def test_one_job_short_work_and_other_threads_run_serially():
    def get_process_ids(jobs, **options):
        return set(map_in_processes(lambda _: os.getpid(), range(4), Runtime(jobs), "items", **options))

    assert get_process_ids(1, start_immediately=True) == get_process_ids(2) == {os.getpid()}
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(get_process_ids, 2, start_immediately=True).result() == {os.getpid()}


def test_worker_error_keeps_its_type_and_options():
    def raise_error():
        raise DataError(t"pass {Option('scale', False)}")

    with pytest.raises(DataError) as raised:
        run_interruptibly(raise_error, Runtime())
    assert format_with_flags(raised.value.message) == "pass --no-scale"


def test_deadline_stops_a_task_that_never_checks_it():
    with pytest.raises(NotReachedError, match="time limit"):
        run_interruptibly(lambda: time.sleep(BLOCKING_SECONDS), Runtime.from_limits(time_limit=0.5))


def test_killed_worker_is_an_error_while_another_is_running():
    def run_task(index):
        return os.kill(os.getpid(), signal.SIGKILL) if index else time.sleep(BLOCKING_SECONDS)

    with pytest.raises(SvmcliError, match="worker process was killed"):
        map_in_processes(run_task, range(2), Runtime(2), "items", start_immediately=True)


def test_an_open_joblib_pool_survives_the_workers():
    with joblib.Parallel(2) as pool:
        assert pool(joblib.delayed(abs)(value) for value in (-1, -2)) == [1, 2]
        assert run_interruptibly(os.getpid, Runtime()) != os.getpid()
        assert pool(joblib.delayed(abs)(value) for value in (-3, -4)) == [3, 4]
    get_reusable_executor().shutdown()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_workers_exit_with_a_script_that_has_no_main_guard(tmp_path, signal_number):
    script = tmp_path / "script.py"
    script.write_text(f"""
import os, signal, time
from svmcli.utils.parallel import map_in_processes
from svmcli.utils.runtime import Runtime

def run_task(index):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep({BLOCKING_SECONDS})

signal.signal(signal.SIGINT, signal.default_int_handler)
print("started", flush=True)
map_in_processes(run_task, range(2), Runtime(2), "items", start_immediately=True)
""")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, script], text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "started\n"
            worker_ids = {int(process.stdout.readline()) for _ in range(2)}
        finally:
            process.send_signal(signal_number)
        # The workers hold the pipes open, so this returns only after they have exited.
        output, _ = process.communicate(timeout=60)
    assert (process.returncode, output) == (-signal_number, "")
    assert len(worker_ids - {process.pid}) == 2
