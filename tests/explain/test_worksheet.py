import re
import shlex
from pathlib import Path

import pytest

from svmcli.explain import fit

OPTIONS = ["--kernel", "linear", "--no-scale", "--worksheet"]


@pytest.mark.parametrize("suffix", ["txt", "md", "tex", "html", "json"])
@pytest.mark.parametrize("row_count", [6, 24])
def test_worksheet_is_independent_of_the_solution(
    svmcli, small_csv, tmp_path, monkeypatch, suffix, row_count
):
    """Replacing the solution by that of another C changes no byte, so that no answer can leak."""
    table, path = (
        "".join(small_csv.read_text().splitlines(True)[: row_count + 1]),
        tmp_path / f"sheet.{suffix}",
    )
    command = ["explain", "-", "--features", "u,v", "--worksheet", "-o", path]
    svmcli(*command, stdin=table)
    expected, solve_program, solutions = path.read_text(encoding="utf-8"), fit.solve_program, []

    def solve_other_problem(problem, *arguments, **options):
        changed = problem.arguments | {"c": problem.arguments["c"] / 100}
        other_problem = problem.from_formulation(problem.formulation, changed, problem.gram)
        solutions.append(solve_program(other_problem, *arguments, **options))
        return solutions[-1]

    monkeypatch.setattr(fit, "solve_program", solve_other_problem)
    svmcli(*command, stdin=table)
    assert solutions and path.read_text(encoding="utf-8") == expected
    assert not re.search("<script|<svg|<img|includegraphics", expected)


def test_worksheet_states_the_problem_and_omits_the_dual(svmcli, cases):
    text = " ".join(svmcli("explain", cases / "overlap.csv", *OPTIONS).stdout.split())
    assert "row x yᵢ 1 0 -1 2 1 1 3 2 -1 4 4 1" in text and "minimise ½‖w‖² + Σ cᵢξᵢ" in text
    assert "row fᵢ yᵢfᵢ αᵢ ξᵢ status 1 " + "________ " * 5 + "2" in text
    assert not re.search(r"βᵀKβ|Σ αᵢ|16|\d/\d", text)


@pytest.mark.parametrize("option", ["--code", "--row=1", "--figures=figures"])
def test_options_that_show_answers_are_rejected(svmcli, cases, option):
    assert "show answers" in svmcli("explain", cases / "overlap.csv", *OPTIONS, option, code=2).stderr


@pytest.mark.parametrize(
    "options",
    [
        "--target label --features u,v --no-scale --kernel poly --degree 2 --gamma 1e-3 -C 0.33333333333",
        "--target label --ignore value --weight s --class-weight high=3,low=0.5 --no-bias --all-rows",
        "--target value --features u --features v --lambda 0.01 --epsilon 0.25",
    ],
)
def test_printed_command_verifies_the_solution(svmcli, report, small_csv, options):
    data_path = Path("class data.csv")
    data_path.write_text(small_csv.read_text())
    arguments = ["explain", data_path.resolve(), *options.split()]
    worksheet = svmcli(*arguments, "--worksheet").stdout
    header = re.search(r"row,\w+", worksheet)[0]
    key = "alpha" if header == "row,alpha" else "beta"
    lines = [f"{row['row']},{row[key]!r}" for row in report(*arguments)["rows"]]
    program, *command = shlex.split(worksheet.splitlines()[-1])
    assert (program, *command[:2]) == ("svmcli", "verify", data_path.name)
    Path("answer.csv").write_text("\n".join([header, *lines]))
    svmcli(*command)
    Path("answer.csv").write_text(f"{header}\n1,0")
    svmcli(*command, code=1)
