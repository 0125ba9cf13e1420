import pandas as pd
import pytest

from svmcli.data.batches import BatchReader
from svmcli.data.dataset import load_dataset
from svmcli.data.readers import source
from svmcli.options import ColumnOptions, ReadOptions, format_with_flags


@pytest.fixture(scope="session")
def write_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "data.csv"

    def write_file(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write_file


@pytest.fixture(scope="session")
def load_text(write_file):
    """Load `content` as a training file. Keywords are fields of `ReadOptions` or `ColumnOptions`."""

    def load_text(content, task=None, **options):
        read_options = {name: options.pop(name) for name in list(options) if hasattr(ReadOptions, name)}
        return load_dataset(write_file(content), ReadOptions(**read_options), ColumnOptions(**options), task)

    return load_text


@pytest.fixture(scope="session")
def load_column(load_text):
    """Load a table of the given column, a numeric column u and a two-class column y."""

    def load_column(name, cells, task=None, **options):
        rows = (f"{cell},{row * 7 % 11}.5,{'ab'[row % 2]}\n" for row, cell in enumerate(cells))
        return load_text(f"{name},u,y\n" + "".join(rows), task, **options)

    return load_column


@pytest.fixture(scope="session")
def read_batches(write_file):
    """Read `content` as new rows, and return the batches and the warnings."""

    def read_batches(content, schema, read_options=None, **options):
        reader = BatchReader(write_file(content), read_options or ReadOptions(), schema, **options)
        return list(reader), list(map(format_with_flags, reader.warnings))

    return read_batches


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 200)
    monkeypatch.setattr(source, "MAX_BLOCK_CHARACTERS", 200)


@pytest.fixture(scope="session")
def penguins(examples):
    return (examples / "penguins.csv").read_text()


@pytest.fixture
def penguin_frame(examples):
    return pd.read_csv(examples / "penguins.csv")
