import html
import re
import shutil
import subprocess

import pytest


def test_names_are_literal_in_text_and_absent_from_the_script(svmcli, markup_csv, markup_names):
    text, script = svmcli("explain", markup_csv).stdout, svmcli("explain", markup_csv, "--code").stdout
    assert all(name in text and name not in script for name in markup_names)


def test_names_are_escaped_in_markdown(svmcli, markup_csv, markup_names):
    introduction = svmcli("explain", markup_csv, "--format", "markdown").stdout.split("\n\n")[1]
    prose = re.sub(r"(?<!\\)\$.*?\$", "", introduction)
    assert not re.search(r"[<>]|(?<!\\)[_|#*`]", prose)
    assert all(name in html.unescape(re.sub(r"\\(.)", r"\1", prose)) for name in markup_names)


def test_markdown_links_to_saved_figures(svmcli, cases, tmp_path):
    svmcli("explain", cases / "overlap.csv", "-o", tmp_path / "notes.md", "--figures", tmp_path / "figures")
    links = re.findall(r"!\[.*\]\((.*)\)", (tmp_path / "notes.md").read_text(encoding="utf-8"))
    assert [(tmp_path / link).read_bytes()[:4] for link in links] == [b"\x89PNG"] * 3


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("is_regression", [False, True])
def test_latex_compiles_within_its_margins(svmcli, markup_csv, small_csv, tmp_path, is_regression):
    spline_options = "--features u,v --target value --kind rn --operator thin-plate --loss epsilon"
    arguments = (
        [small_csv, *spline_options.split()]
        if is_regression
        else [markup_csv, "--figures", tmp_path / "my figures"]
    )
    svmcli("explain", *arguments, "-o", tmp_path / "notes.tex")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "notes.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert process.returncode == 0, process.stdout
    assert (tmp_path / "notes.tex").read_bytes().isascii()
    overflows = re.findall(r"Overfull .hbox \(([\d.]+)pt.*(?:alignment|detected)", process.stdout)
    assert all(float(points) < 20 for points in overflows)
    if not is_regression:
        source = (tmp_path / "notes.tex").read_text(encoding="utf-8")
        assert r"\_\$x\$\_5\%" in source and r"\textless{}i\textgreater{}a\&b" in source
        assert r"\_50\%\&\~{n}\allowbreak{}{[}U+65E5]" in source
