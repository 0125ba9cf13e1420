"""The process executor, for work that threads cannot share: CVXPY and OSQP's factorization hold the GIL.

Each worker is a new interpreter that does not import the calling script, and lasts for one call.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from functools import partial
from itertools import islice
from typing import Any

from svmcli.errors import NotReachedError, Option, SvmcliError
from svmcli.utils.runtime import TIME_LIMIT_MESSAGE, Runtime, limit_blas_threads

# A worker takes about this long to import CVXPY, so workers must save at least as much.
WORKER_STARTUP_SECONDS = 1.5
# The first task includes one-time preparation, so a shorter sample overestimates the remaining time.
MIN_SAMPLE_SECONDS = 0.5
PARENT_POLL_SECONDS = 0.2

_worker_tasks: list[Callable[[], Any]] = []  # In a worker, the tasks of the call that started it.


class _MissingTasksError(Exception):
    """The worker has not received the tasks: it started late, or it replaced another."""


def map_in_processes[T, R](
    function: Callable[[T], R],
    items: Sequence[T],
    runtime: Runtime,
    description: str,
    *,
    start_immediately: bool = False,
) -> list[R]:
    """Apply `function` to `items` in up to `runtime.jobs` workers, and return the results in order.

    Unless `start_immediately`, items run in this process until workers would save their start-up time.
    """
    tasks = [partial(function, item) for item in items]
    results: list[R] = []
    start_time = time.monotonic()

    def report_progress(worker_result_count: int = 0) -> None:
        runtime.report_progress(f"{len(results) + worker_result_count:,} of {len(tasks):,} {description}")

    while remaining_count := len(tasks) - len(results):
        report_progress()
        worker_count, elapsed = min(runtime.jobs, remaining_count), time.monotonic() - start_time
        task_seconds = elapsed / len(results) if results and elapsed >= MIN_SAMPLE_SECONDS else 0.0
        saved_seconds = task_seconds * (remaining_count - remaining_count / worker_count)
        is_worthwhile = start_immediately or saved_seconds > WORKER_STARTUP_SECONDS
        if worker_count > 1 and is_worthwhile and _can_start_workers():
            return results + _run_in_workers(tasks[len(results) :], worker_count, runtime, report_progress)
        results.append(tasks[len(results)]())
    return results


def map_tasks_in_threads[T, R](
    function: Callable[[T], R], items: Sequence[T], runtime: Runtime, description: str
) -> list[R]:
    """The same as `map_in_processes`, for a single-threaded `function` that releases the GIL."""
    results = []
    for result in runtime.map_in_threads(function, items):
        results.append(result)
        runtime.report_progress(f"{len(results):,} of {len(items):,} {description}")
    return results


def run_interruptibly[R](function: Callable[[], R], runtime: Runtime) -> R:
    """Call `function` in a worker, so that Ctrl-C and the deadline can stop a long native call."""
    return _run_in_workers([function], 1, runtime, lambda _: None)[0] if _can_start_workers() else function()


def _can_start_workers() -> bool:
    """The cores of another thread, or of a worker, are already part of the caller's budget."""
    return threading.current_thread() is threading.main_thread() and multiprocessing.parent_process() is None


def _run_in_workers[R](
    tasks: Sequence[Callable[[], R]], worker_count: int, runtime: Runtime, on_result: Callable[[int], None]
) -> list[R]:
    import cloudpickle
    from loky import ProcessPoolExecutor

    # The tasks share their data, so a worker receives all of them once, and then only indices.
    payload, indices = cloudpickle.dumps(tasks), iter(range(len(tasks)))
    executor = ProcessPoolExecutor(worker_count, initializer=_initialize_worker, initargs=(os.getpid(),))
    results: dict[int, R] = {}
    try:
        running = {
            executor.submit(_run_task, index, payload): index for index in islice(indices, worker_count)
        }
        while running:
            timeout = min(runtime.deadline - time.time(), threading.TIMEOUT_MAX)
            future = next(as_completed(running, timeout))
            index = running.pop(future)
            if isinstance(future.exception(), _MissingTasksError):
                running[executor.submit(_run_task, index, payload)] = index
                continue
            results[index] = future.result()
            running |= {executor.submit(_run_task, index, None): index for index in islice(indices, 1)}
            on_result(len(results))
    except TimeoutError:
        raise NotReachedError(TIME_LIMIT_MESSAGE) from None
    except BrokenExecutor:
        raise SvmcliError(
            t"a worker process was killed, most likely for lack of memory. "
            t"Try a smaller {Option('memory')}, or {Option('jobs', 1)}."
        ) from None
    finally:
        executor.shutdown(kill_workers=True)
    return [results[index] for index in range(len(tasks))]


def _run_task(index: int, payload: bytes | None) -> Any:
    import cloudpickle

    if not _worker_tasks:
        if payload is None:
            raise _MissingTasksError
        _worker_tasks.extend(cloudpickle.loads(payload))
    with limit_blas_threads():
        return _worker_tasks[index]()


def _initialize_worker(parent_id: int) -> None:
    """Leave Ctrl-C to the parent, and exit when the parent does, even if it was killed."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_id:
            time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
