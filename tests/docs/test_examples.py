"""Every sh and python block of the manual runs, in order, and the lesson quotes what its commands print."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/*.md"))]
PAGES_THAT_QUOTE_OUTPUT = ("docs/lesson.md",)
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
# A command with its here-document, or with its continuation lines.
COMMAND = re.compile(r"^[^\n]*<<'?(\w+)'?[^\n]*\n.*?^\1$|^[^\s#](?:[\\|]\n|[^\n])*", re.M | re.S)


def run_command(svmcli, command):
    """Return the command's output. One that needs no shell runs in this process, which is quicker."""
    command = command.replace("\\\n", " ")
    if command.startswith("svmcli ") and not set(re.sub(r" #.*", "", command)) & set("|<>;&$*"):
        return svmcli(*shlex.split(command, comments=True)[1:]).stdout
    python = shlex.quote(sys.executable)
    functions = f'python() {{ {python} "$@"; }}; svmcli() {{ {python} -m svmcli "$@"; }}\n'
    result = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", functions + command], capture_output=True, encoding="utf-8"
    )
    # 141 is SIGPIPE, which `head` sends to `cat`.
    assert result.returncode in (0, 141), f"{command}\n{result.stderr}"
    return result.stdout


def collapse_whitespace(text):
    return " ".join(text.split())


def find_blocks(page):
    return CODE_BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(language in ("sh", "python") for language, _ in find_blocks(page))]
)
def test_examples_run(svmcli, page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copytree(ROOT / "formulations", tmp_path / "formulations")
    monkeypatch.chdir(tmp_path)
    namespace, output = {}, ""
    for language, block in find_blocks(page):
        if language == "python":
            exec(compile(block, page, "exec"), namespace)
        elif language == "sh" and "uv run" not in block:  # .ci/run runs the two commands that install.
            if "svm-predict" in block and not shutil.which("svm-predict"):
                pytest.skip("needs LIBSVM's programs")
            output = " ".join(run_command(svmcli, command[0]) for command in COMMAND.finditer(block))
        elif language == "text" and page in PAGES_THAT_QUOTE_OUTPUT:
            actual = collapse_whitespace(output)
            assert [line for line in block.splitlines() if collapse_whitespace(line) not in actual] == []


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_resolve(page):
    text = CODE_BLOCK.sub("", (ROOT / page).read_text(encoding="utf-8"))
    broken = []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = (ROOT / page).parent / target if target else ROOT / page
        if not path.exists() or (anchor and anchor not in find_anchors(path)):
            broken.append(f"{target}#{anchor}")
    assert broken == []


def find_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
