"""Enforces `--time-limit` while the main thread is in a long native call, or waits for input.

It does nothing until `enable` is called, so a command that runs inside another program never ends it.
"""

import math
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

from svmcli.errors import NotReachedError
from svmcli.utils.atomic_file import remove_temporary_files
from svmcli.utils.runtime import TIME_LIMIT_MESSAGE

GRACE_SECONDS = 0.2  # For the command's own deadline check, which exits normally.


@dataclass
class Watchdog:
    _print_error: Callable[..., None] | None = None
    _is_cancelled: bool = False
    _exit_code: int | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def enable(self, print_error: Callable[..., None]) -> None:
        self._print_error = print_error

    def start(self, deadline: float) -> None:
        """`deadline` is a value of `time.time()`."""
        if self._print_error and math.isfinite(deadline):
            seconds = min(deadline + GRACE_SECONDS - time.time(), threading.TIMEOUT_MAX)
            timer = threading.Timer(seconds, self._exit_process, [self._print_error])
            timer.daemon = True
            timer.start()

    def cancel(self) -> None:
        """Call this before writing a result, so that no output is left incomplete."""
        with self._lock:
            self._is_cancelled = True

    def record_exit_code(self, exit_code: int) -> None:
        """Call this before printing an error. The interpreter may still have to wait for a busy thread."""
        with self._lock:
            self._exit_code = exit_code

    def _exit_process(self, print_error: Callable[..., None]) -> None:
        with self._lock:
            if self._is_cancelled:
                return
            if self._exit_code is None:
                print_error(t"Error: {TIME_LIMIT_MESSAGE}")
            exit_immediately(self._exit_code or NotReachedError.exit_code)


def exit_immediately(exit_code: int) -> NoReturn:
    """Exit without unwinding any thread's stack, and leave no temporary file or worker process."""
    import multiprocessing

    remove_temporary_files()
    # A worker in a native call would outlive this process, and keep its pipes open.
    for worker in multiprocessing.active_children():
        worker.terminate()
    os._exit(exit_code)


watchdog = Watchdog()
