"""Signal handling: Ctrl-C ends the process promptly, and no catchable termination leaves a temporary file.

While OSQP iterates it installs its own SIGINT handler, and can lose the signal. So every thread blocks
SIGINT, and one thread waits for it.
"""

import _thread
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from svmcli.cli.watchdog import exit_immediately, watchdog
from svmcli.utils.atomic_file import remove_temporary_files

INTERRUPT_EXIT_CODE = 130
UNWIND_TIMEOUT_SECONDS = 0.4  # After this, the main thread is assumed to be in a long native call.
TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGQUIT")]


def install_interrupt_handler() -> None:
    """Call this before any thread starts, because threads inherit the signal mask."""
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        # An inherited SIG_IGN still needs the mask, or OSQP's handler would receive the signal.
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            threading.Thread(target=_wait_for_interrupt, daemon=True).start()


def _wait_for_interrupt() -> None:
    signal.sigwait({signal.SIGINT})
    _thread.interrupt_main()
    time.sleep(UNWIND_TIMEOUT_SECONDS)
    exit_immediately(INTERRUPT_EXIT_CODE)


@contextmanager
def clean_up_on_termination() -> Iterator[None]:
    """Within the block, remove temporary files before a termination signal takes its default action.

    The handler is not permanent, because it would have to wait for a long native call to return.
    """
    watchdog.cancel()
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in TERMINATION_SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, _handle_termination))
        yield


def _handle_termination(number: int, frame: object) -> None:
    remove_temporary_files()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
