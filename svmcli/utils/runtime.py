"""A job's resource limits (cores, memory, deadline), its progress callback, and the BLAS thread limit."""

import functools
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

from svmcli.errors import NotReachedError, Option
from svmcli.options import DEFAULT_MEMORY_MB

TIME_LIMIT_MESSAGE = (
    t"the time limit expired before the optimum was reached. "
    t"Try a longer {Option('time_limit')} or fewer rows."
)


def get_core_count() -> int:
    return os.process_cpu_count() or 1


@dataclass(frozen=True)
class Runtime:
    jobs: int = 1
    memory_bytes: int = DEFAULT_MEMORY_MB * 10**6
    deadline: float = math.inf  # A value of `time.time()`, so that it is valid in other processes.
    progress_callback: Callable[[str], None] | None = None
    uses_numba: bool = False  # Whether the job is large enough to repay loading Numba.

    @classmethod
    def from_limits(
        cls,
        jobs: int | None = None,
        memory_mb: float | None = None,
        time_limit: float | None = None,
        progress_callback: Callable[[str], None] | None = None,
    ) -> Self:
        """The default is all cores and no time limit. `time_limit` is in seconds from now."""
        core_count = get_core_count()
        memory_bytes = int((DEFAULT_MEMORY_MB if memory_mb is None else memory_mb) * 10**6)
        deadline = math.inf if time_limit is None else time.time() + time_limit
        return cls(min(jobs or core_count, core_count), memory_bytes, deadline, progress_callback)

    @property
    def is_expired(self) -> bool:
        return time.time() > self.deadline

    def check_deadline(self) -> None:
        if self.is_expired:
            raise NotReachedError(TIME_LIMIT_MESSAGE)

    def report_progress(self, message: str) -> None:
        """Check the deadline, then pass `message` to the progress callback."""
        self.check_deadline()
        if self.progress_callback:
            self.progress_callback(message)

    def map_in_threads[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """Yield the results in order, so that sums do not depend on `jobs`."""
        is_threaded = self.jobs > 1 and len(items) > 1
        for result in (_get_thread_pool(self.jobs, os.getpid()).map if is_threaded else map)(function, items):
            self.check_deadline()
            yield result


@functools.cache
def _get_thread_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    # `process_id` is a cache key: the calling program may fork, and threads do not survive that.
    return ThreadPoolExecutor(thread_count)


class _BlasLimit:
    """BLAS thread counts are process-wide: the first caller limits them, and the last one restores them."""

    def __init__(self) -> None:
        self._lock, self._restore_callbacks = threading.Lock(), ExitStack()
        self._caller_count, self._controller = 0, None

    def acquire(self) -> None:
        with self._lock:
            controller = _get_blas_controller("scipy.linalg" in sys.modules)
            if controller is not self._controller:
                limiter = controller.limit(limits=1, user_api="blas")
                self._restore_callbacks.callback(limiter.restore_original_limits)
                _release_openblas_control()
                self._controller = controller
            self._caller_count += 1

    def release(self) -> None:
        with self._lock:
            self._caller_count -= 1
            if not self._caller_count:
                self._controller = None
                self._restore_callbacks.close()
                _release_openblas_control()


_blas_limit = _BlasLimit()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. `map_in_threads` splits the work, so rounding is independent of the cores."""
    _blas_limit.acquire()
    try:
        yield
    finally:
        _blas_limit.release()


def _release_openblas_control() -> None:
    """threadpoolctl ignores every thread but the last to set a limit, until that one releases control."""
    from threadpoolctl import OpenBLASController

    OpenBLASController.clear_controlling_thread()


@functools.cache
def _get_blas_controller(is_scipy_loaded: bool) -> Any:
    """The library scan takes milliseconds, so it is repeated only after SciPy has loaded its own BLAS."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
