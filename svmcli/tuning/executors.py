"""Run a search's tasks in local worker processes or on a Dask cluster."""

import logging
import pickle
import threading
import time
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from svmcli.errors import Option, OptionError, SvmcliError
from svmcli.training.context import TrainingContext
from svmcli.training.pipeline import make_trainer
from svmcli.tuning.evaluation import FoldOutcome, SearchPlan, evaluate_task
from svmcli.utils.parallel import map_in_processes, map_tasks_in_threads
from svmcli.utils.runtime import Runtime, limit_blas_threads

MIN_TASK_BYTES = 20 * 10**6
# A task's memory is capped at this, or at an eighth of the total if that is more.
TASK_BYTES_CAP = 500 * 10**6
# Six float64 copies of the kernel matrix are more than any solver uses.
TASK_BYTES_PER_ENTRY = 48
# With fewer rows the search may be too short to pay for workers, so its first tasks are timed.
MIN_ROWS_FOR_WORKERS = 2000

CONNECT_TIMEOUT_SECONDS = 3
# The search fails if no task runs for this long, as when the cluster has lost its workers.
IDLE_TIMEOUT_SECONDS = 30
POLL_SECONDS = 0.5

# CVXPY's state and the BLAS thread count are process-wide, so a Dask worker runs one task at a time.
_task_lock = threading.Lock()


def compute_task_memory(context: TrainingContext) -> int:
    """Return the bytes for one task. They affect the solver's steps, so they must not depend on `jobs`."""
    trainer, total_bytes = make_trainer(context), context.runtime.memory_bytes
    largest_subproblem = max(context.subproblems, key=lambda subproblem: len(subproblem.y))
    with limit_blas_threads():
        trainer.check_limits(largest_subproblem)
        required_bytes = min(trainer.estimate_memory(len(largest_subproblem.y)), total_bytes)
    useful_bytes = max(MIN_TASK_BYTES, TASK_BYTES_PER_ENTRY * len(context.weights) ** 2)
    task_bytes = min(useful_bytes, max(TASK_BYTES_CAP, total_bytes // 8), total_bytes // 2)
    while task_bytes < required_bytes:
        task_bytes = min(2 * task_bytes + 1, total_bytes)
    return task_bytes


def run_locally(plan: SearchPlan, runtime: Runtime, uses_threads: bool) -> list[list[FoldOutcome]]:
    """Return the outcomes of `plan.task_indices`. The workers together stay within the memory limit."""
    memory_slot_count = runtime.memory_bytes // max(plan.task_memory_bytes, 1)
    worker_count = max(min(runtime.jobs, memory_slot_count, len(plan.task_indices)), 1)
    if uses_threads and worker_count > 1:
        return map_tasks_in_threads(
            partial(evaluate_task, plan), plan.task_indices, replace(runtime, jobs=worker_count), "tasks"
        )
    return map_in_processes(
        partial(evaluate_task, plan, thread_count=runtime.jobs // worker_count),
        plan.task_indices,
        replace(runtime, jobs=worker_count),
        "tasks",
        start_immediately=len(plan.dataset.y) >= MIN_ROWS_FOR_WORKERS,
    )


def run_on_cluster(plan: SearchPlan, runtime: Runtime, address: str) -> list[list[FoldOutcome]]:
    """Return the outcomes of `plan.task_indices`, from the workers of the Dask scheduler at `address`."""
    with _connect_client(address) as client, client.as_current():
        monitor = _ClusterMonitor(client, runtime)
        try:
            monitor.check_scheduler_version()
            monitor.check_worker_versions()
            futures, outcomes = _submit_tasks(client, plan), []
            for index, future in enumerate(futures):
                runtime.report_progress(f"{index:,} of {len(futures):,} tasks")
                outcomes.append(monitor.wait_for_result(future))
            return outcomes
        except SvmcliError:
            raise
        except Exception as error:
            monitor.check_connection()
            with suppress(OSError):
                monitor.check_worker_versions()
            raise SvmcliError(f"the cluster failed: {' '.join(str(error).split()) or repr(error)}") from None


def _connect_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise OptionError(
            t"{Option('scheduler')} requires Dask. In a clone of svmcli, run uv sync --extra cluster "
            t"or pip install '.[cluster]'."
        ) from None
    # Dask logs a traceback for failures that are reported here in one line.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        return Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (ValueError, TypeError, RuntimeError) as error:
        raise OptionError(t"{Option('scheduler', address)}: {error}") from None
    except OSError:
        raise SvmcliError(
            f"no Dask scheduler answered at {address} within {CONNECT_TIMEOUT_SECONDS} s. "
            "Check the address that `dask scheduler` printed."
        ) from None


class _ClusterMonitor:
    """Turns the states in which Dask would wait indefinitely into errors."""

    def __init__(self, client: Any, runtime: Runtime) -> None:
        self._client, self._runtime = client, runtime

    def check_connection(self) -> None:
        if self._client.status != "running":
            raise SvmcliError("the connection to the Dask scheduler was lost.")

    def check_scheduler_version(self) -> None:
        try:
            remote_version = self._client.run_on_scheduler(version, "svmcli")
        except PackageNotFoundError as error:
            remote_version = error
        _check_version(f"scheduler at {self._client.scheduler.address}", remote_version)

    def check_worker_versions(self) -> None:
        for worker, remote_version in self._client.run(version, "svmcli", on_error="return").items():
            _check_version(f"worker at {worker}", remote_version)

    def wait_for_result(self, future: Any) -> list[FoldOutcome]:
        from distributed import wait

        last_busy_time = time.monotonic()
        while time.monotonic() - last_busy_time < IDLE_TIMEOUT_SECONDS:
            self._runtime.check_deadline()
            self.check_connection()
            with suppress(TimeoutError):
                wait([future], timeout=POLL_SECONDS)
                return future.result(timeout=IDLE_TIMEOUT_SECONDS)
            if any(self._client.processing().values()):
                last_busy_time = time.monotonic()
        raise SvmcliError(
            t"the cluster has run no task for {IDLE_TIMEOUT_SECONDS} s: it has no workers, or they crash. "
            t"See their logs; if they run out of memory, pass a smaller {Option('memory')}."
        )


def _check_version(node: str, remote_version: str | Exception) -> None:
    """Any other exception is from a worker that has just left, and Dask reassigns its tasks."""
    local_version = version("svmcli")
    if isinstance(remote_version, str | PackageNotFoundError) and remote_version != local_version:
        installed = f"svmcli {remote_version}" if isinstance(remote_version, str) else "no svmcli"
        raise SvmcliError(f"the Dask {node} has {installed}; install svmcli {local_version} there.")


def _submit_tasks(client: Any, plan: SearchPlan) -> list[Any]:
    local_version = version("svmcli")

    # A worker that joins during the search is unchecked, and exits if it cannot unpickle a task.
    # A nested function is pickled by value, so it loads without svmcli if it names nothing from svmcli.
    def run_task(payload: bytes, task_index: int) -> Any:
        if (worker_version := version("svmcli")) != local_version:
            raise ImportError(f"a worker has svmcli {worker_version}, not {local_version}.")
        return pickle.loads(payload)(task_index)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # Scattered data is lost with its workers, but the scheduler keeps a task's argument.
        payload = client.submit(bytes, pickle.dumps(partial(_run_cluster_task, plan)), pure=False)
    return [client.submit(run_task, payload, index) for index in plan.task_indices]


def _run_cluster_task(plan: SearchPlan, task_index: int) -> list[FoldOutcome]:
    with _task_lock:
        return evaluate_task(plan, task_index)
