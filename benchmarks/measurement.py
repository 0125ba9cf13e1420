"""Timing, peak memory, process isolation and Markdown output, for every benchmark."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

# Child processes inherit this. The first two pin OpenBLAS to an older kernel, which slows every side.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(_name, None)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title: str, *column_names: str) -> None:
    print(f"\n### {title}\n")
    print_row(*column_names)
    print_row(*["---"] * len(column_names))


def time_call(function: Callable[[], object], time_budget: float = 5.0, max_run_count: int = 3) -> float:
    """Return the shortest time of several calls, of which none starts after `time_budget` seconds."""
    times: list[float] = []
    while len(times) < max_run_count and (not times or sum(times) < time_budget):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def run_python(*arguments: object) -> bytes:
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True).stdout


def time_python(*arguments: object, time_budget: float = 6.0) -> float:
    return time_call(lambda: run_python(*arguments), time_budget, max_run_count=5)


def get_peak_memory_mb() -> float:
    # Linux inherits ru_maxrss from the parent process, but not VmHWM.
    if sys.platform == "linux":
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def run_isolated(
    prepare: Callable[..., Callable[[], Any]], *arguments: Any, timeout: float | None = None
) -> Any:
    """Return `prepare(*arguments)()` from a new process; None if the second call exceeds `timeout`."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run_child, args=(sender, prepare, arguments))
    process.start()
    sender.close()
    try:
        receiver.recv()
        return receiver.recv() if receiver.poll(timeout) else None
    finally:
        process.kill()
        process.join()


def _run_child(
    sender: Connection, prepare: Callable[..., Callable[[], Any]], arguments: tuple[Any, ...]
) -> None:
    function = prepare(*arguments)
    sender.send("prepared")
    sender.send(function())
