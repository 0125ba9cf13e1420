"""Flags, help text and the errors for invalid options."""

import re
from pathlib import Path

import click
import pytest

from svmcli.cli import options as cli_options
from svmcli.cli.main import cli
from svmcli.registry import PARAMETERS, POSITIVE, ParameterSpec

COMMAND_NAMES = cli.list_commands(None)


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_every_command_has_help_with_an_example(name, svmcli):
    command = cli.get_command(None, name)
    assert command.get_short_help_str(1000).endswith(".")
    assert [
        option.name for option in command.params if isinstance(option, click.Option) and not option.help
    ] == []
    assert f"svmcli {name} " in svmcli(name, "--help").stdout.partition("Example:")[2]


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_every_command_is_in_the_manual(name):
    pages = (Path(__file__).parents[2] / "docs").glob("*.md")
    assert any(re.search(rf"\bsvmcli {name}\b", page.read_text(encoding="utf-8")) for page in pages)


def test_a_registered_parameter_gets_a_flag_with_its_type_and_help(monkeypatch):
    spec = ParameterSpec("knot_count", "m", "Number of knots.", POSITIVE, value_type=int, public_name="knots")
    monkeypatch.setitem(PARAMETERS, spec.name, spec)
    command = click.command("train")(cli_options.make_training_options()(lambda inputs: inputs.options))
    assert command(["data.csv", "--knots", "7"], standalone_mode=False).parameters == {"knot_count": 7}
    assert re.search(r"--knots N +Number of knots", command.get_help(click.Context(command)))


@pytest.mark.parametrize(
    "options, expected",
    [
        ("-C nan", "-C"),
        ("-C 0", "-C"),
        ("--gamma inf", "--gamma"),
        ("--tol nan", "--tol"),
        ("--time-limit nan", "--time-limit"),
        ("--memory -1", "--memory"),
        ("--degree 0 --kernel poly", "--degree"),
        ("-C 1 --lambda 1", "not both"),
        ("--epsilon 0.1", "--epsilon has no effect"),
        ("--kind rn --epsilon 0.1", "--epsilon has no effect"),
        ("--kernel linear --gamma 1", "--gamma has no effect"),
        ("--degree 2", "--degree has no effect"),
        ("--kind nu-svc -C 2", "-C has no effect"),
        ("--kind svr --class-weight balanced", "--class-weight has no effect"),
        ("--kind svc --loss huber", "--loss hinge or --loss squared-hinge"),
        ("--kind svr -C inf", "finite C"),
        ("--class-weight Yse=2", "'Yes'"),
        ("--class-weight Yes=nan", "positive"),
        ("--class-weight Yes", "a=2"),
    ],
)
def test_the_error_names_an_invalid_option(options, expected, svmcli, examples):
    result = svmcli("fit", examples / "pima_train.csv", *options.split(), code=2)
    assert expected in result.stderr and not result.stdout
