import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from svmcli.cli.main import cli

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[1] / "examples" / "data"


@pytest.fixture(scope="session")
def cases():
    return Path(__file__).parent / "cases"


@pytest.fixture(scope="session")
def svmcli():
    """Runs a command in this process, and checks its exit code."""

    def run(*arguments, code=0, stdin=None):
        result = CliRunner().invoke(cli, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture(scope="session")
def report(svmcli):
    """A command's JSON report."""
    return lambda *arguments: json.loads(svmcli(*arguments, "--json").stdout)
