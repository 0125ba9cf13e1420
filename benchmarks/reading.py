"""Time and peak memory of reading a CSV file, beside pandas.read_csv.

    python -m benchmarks.reading [FILE ...]

Each figure comes from a new process: seconds exclude imports, and peak memory includes them. pandas and
svmcli both parse on several threads, so CPU time is given beside the elapsed time.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measurement import get_peak_memory_mb, print_header, print_row, run_isolated, time_call
from svmcli.data.batches import BatchReader
from svmcli.data.dataset import load_dataset
from svmcli.data.schema import Schema
from svmcli.options import ColumnOptions, ReadOptions
from svmcli.report.csv_output import write_csv

type Reader = Callable[[Path, Schema], None]

DISTINCT_ROW_COUNT = 100_000  # Longer files repeat these rows.
MAX_LOADED_ROW_COUNT = 1_000_000  # Longer files are only streamed, once.
# The content, row count and column count of each file.
FILES = {
    "100k": ("numbers", 100_000, 10),
    "1m": ("numbers", 1_000_000, 10),
    "1m-text": ("half text", 1_000_000, 10),
    "wide": ("pixels", 12_000, 784),
    "10m": ("numbers", 10_000_000, 10),
}


def write_file(path: Path, content: str, row_count: int, column_count: int) -> Schema:
    random = np.random.default_rng(0)
    shape = min(row_count, DISTINCT_ROW_COUNT), column_count
    values = random.integers(0, 256, shape) if content == "pixels" else random.normal(size=shape).round(5)
    frame = pd.DataFrame(values).add_prefix("v")
    if content == "half text":
        for name in frame.columns[::2]:
            frame[name] = random.choice(["north", "south", "east", "west"], len(frame))
    frame["label"] = random.choice(["no", "yes"], len(frame))
    frame.to_csv(path, index=False)
    schema = load_dataset(str(path), ReadOptions(), ColumnOptions(), None).schema
    body = path.read_bytes().partition(b"\n")[2]
    with path.open("ab") as file:
        for _ in range(row_count // len(frame) - 1):
            file.write(body)
    return schema


def read_with_pandas(path: Path, schema: Schema) -> None:
    pd.read_csv(path)


def read_for_training(path: Path, schema: Schema) -> None:
    load_dataset(str(path), ReadOptions(), ColumnOptions(), None)


def read_for_prediction(path: Path, schema: Schema) -> None:
    """Do what `predict` does except the kernel: read, encode, and write a label for each row."""
    labels = np.array(schema.classes, dtype=object)
    with open(os.devnull, "w") as output:
        for batch in BatchReader(str(path), ReadOptions(), schema):
            write_csv(pd.DataFrame({"prediction": labels[(batch.x[:, -1] > 0).astype(int)]}), output, False)


def prepare_reading(read: Reader, path: Path, schema: Schema) -> Callable[[], tuple[float, float, float]]:
    def measure_reading() -> tuple[float, float, float]:
        start = time.process_time()
        seconds = time_call(lambda: read(path, schema), max_run_count=1)
        return seconds, time.process_time() - start, get_peak_memory_mb()

    return measure_reading


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", choices=list(FILES), help="default: all")
    names = parser.parse_args().files or FILES
    print_header("reading", "File", "Size", "`pandas.read_csv`", "For training", "Streamed")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "data.csv"
        for content, row_count, column_count in map(FILES.get, names):
            schema, cells = write_file(path, content, row_count, column_count), []
            for read in (read_with_pandas, read_for_training, read_for_prediction):
                run_count = 3 if row_count <= MAX_LOADED_ROW_COUNT else int(read is read_for_prediction)
                results = [run_isolated(prepare_reading, read, path, schema) for _ in range(run_count)]
                cells.append("{:.2f} s ({:.2f} s CPU), {:.0f} MB".format(*min(results)) if results else "")
            print_row(
                f"{row_count:,} × {column_count}, {content}", f"{path.stat().st_size / 1e6:.0f} MB", *cells
            )


if __name__ == "__main__":
    main()
