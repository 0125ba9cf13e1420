"""The output of `verbose=True`."""

import time
from collections.abc import Callable

from svmcli.errors import format_message
from svmcli.training.pipeline import TrainingResult
from svmcli.utils.formatting import format_count

PROGRESS_INTERVAL_SECONDS = 1.0


def make_progress_printer(name: str) -> Callable[[str], None]:
    last_time = time.monotonic()

    def print_progress(message: str) -> None:
        nonlocal last_time
        if (now := time.monotonic()) >= last_time + PROGRESS_INTERVAL_SECONDS:
            last_time = now
            print(f"[{name}] {message}", flush=True)

    return print_progress


def print_summary(name: str, result: TrainingResult) -> None:
    gaps = [machine.certificate.gap for machine in result.model.machines if machine.certificate]
    summary = f"{format_count(len(result.model.row_numbers), 'vector')} in {result.seconds:.2f} s"
    for message in [*result.warnings, summary + (f", relative gap {max(gaps):.2g}" if gaps else "")]:
        print(f"[{name}] {format_message(message)}")
