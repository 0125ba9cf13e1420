"""Input past a limit is refused while it is read."""

import gzip
import io
import os
import subprocess
import sys
import zipfile

import pandas as pd
import pytest

from svmcli.data import table
from svmcli.data.readers import xlsx
from svmcli.errors import LimitError

MAX_MEMORY_BYTES, MAX_CPU_SECONDS = 1_500_000_000, 20  # The memory is address space, libraries included.
ARFF_HEADER = b"@relation r\n@attribute u real\n@attribute y {a,b}\n@data\n"
# The first bytes, the repeated bytes, their count in millions, the fit's options, and the expected message.
OVERSIZED_FILES = {
    "rows": (b"u,y\n", b"1,a\n2,b\n", 50, {}, "rbf kernel's limit of 1,000,000"),
    "rows, linear kernel": (b"u,y\n", b"1,a\n2,b\n", 50, {"kernel": "linear"}, "limit of 20,000,000"),
    "LIBSVM rows": (b"", b"1 1:1\n", 50, {"kernel": "linear"}, "limit of 20,000,000"),
    "ARFF rows": (ARFF_HEADER, b"1,a\n", 50, {"kernel": "linear"}, "limit of 20,000,000"),
    "one line": (b"u,y\n", b"1234", 1000, {}, "limit of 32,000,000 characters"),
    "aligned columns": (b"", b"1 ", 15, {}, "limit is 100,000"),
    "columns": (b"", b"1,", 15, {}, "limit is 100,000"),
}
LOADER = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, ({MAX_MEMORY_BYTES},) * 2)
resource.setrlimit(resource.RLIMIT_CPU, ({MAX_CPU_SECONDS},) * 2)
from svmcli.data.dataset import load_dataset
from svmcli.errors import LimitError
from svmcli.options import ColumnOptions, FitOptions, ReadOptions
for path, kernel in zip(sys.argv[1::2], sys.argv[2::2]):
    try:
        load_dataset(path, ReadOptions(), ColumnOptions(), None, FitOptions(kernel=kernel))
    except LimitError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS is enforced only on Linux")
def test_oversized_files_are_rejected_within_resource_limits(tmp_path, pytestconfig):
    arguments = []
    for name, (start, repeated, count, options, _) in OVERSIZED_FILES.items():
        (tmp_path / name).write_bytes(gzip.compress(start) + gzip.compress(repeated * 10**6) * count)
        arguments += [tmp_path / name, options.get("kernel", "rbf")]
    # Thread pools and allocator arenas reserve address space that they do not use.
    environment = {
        "OPENBLAS_NUM_THREADS": "1",
        "MALLOC_ARENA_MAX": "1",
        "ARROW_DEFAULT_MEMORY_POOL": "system",
    }
    result = subprocess.run(
        [sys.executable, "-c", LOADER, *arguments],
        capture_output=True,
        text=True,
        cwd=pytestconfig.rootpath,
        env=os.environ | environment,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    for message, (*_, expected) in zip(result.stdout.splitlines(), OVERSIZED_FILES.values(), strict=True):
        assert expected in message


def test_fit_stops_reading_at_the_row_limit(svmcli, monkeypatch, small_blocks):
    monkeypatch.setattr(table, "MAX_ROWS", 100)
    text = "u,y\n" + "1,a\n2,b\n" * 50
    svmcli("fit", "-", stdin=text)
    assert "limit of 100." in svmcli("fit", "-", stdin=text * 9 + "a,ragged,row\n", code=1).stderr


@pytest.mark.parametrize("limit", ["MAX_LINEAR_ROWS", "MAX_DENSE_CELLS", "MAX_FILE_COLUMNS"])
@pytest.mark.parametrize("name", ["arff", "xlsx", "parquet"])
def test_limits_apply_to_every_format(load_text, monkeypatch, name, limit):
    frame, file = pd.DataFrame({"u": [1, 2], "y": ["a", "b"]}), io.BytesIO()
    if name == "arff":
        file.write(ARFF_HEADER + b"1,a\n2,b\n")
    else:
        (frame.to_excel if name == "xlsx" else frame.to_parquet)(file, index=False)
    monkeypatch.setattr(table, limit, 1)
    with pytest.raises(LimitError):
        load_text(file.getvalue())


def test_workbook_part_is_rejected_before_it_is_expanded(load_text, monkeypatch):
    monkeypatch.setattr(xlsx, "MAX_LOADED_PART_BYTES", 1000)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 1001)
    with pytest.raises(LimitError, match="sharedStrings.*1,001 bytes"):
        load_text(file.getvalue())
