"""Output that must never be altered, lost, left stale or carry a local path."""

import csv
import io
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.image import imread

from svmcli.report.plots import model as model_plots

DATA_DIRECTORY = Path(__file__).parent / "data"
COMMAND = [sys.executable, "-m", "svmcli"]
EXPORT = ("export", "model.json", "--to", "libsvm")
TUNE = "tune data.csv -C 1,10 --gamma 1 --folds 2"
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc and POSIX signals")


@pytest.fixture(autouse=True)
def working_directory(svmcli, tmp_path, monkeypatch):
    """Holds data.csv, whose constant `phone` column causes a warning, and model.json."""
    monkeypatch.chdir(tmp_path)
    pd.read_csv(DATA_DIRECTORY / "signed_labels.csv").assign(phone="none").to_csv("data.csv", index=False)
    svmcli("fit", "data.csv", "-o", "model.json")


def run_shell(arguments, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    command = ["bash", "-c", f"{shlex.join(COMMAND)} {arguments}"]
    return subprocess.run(command, text=True, timeout=120, **streams)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def parse_csv(result):
    return list(csv.reader(io.StringIO(result.stdout)))


def test_signed_labels_and_phone_numbers_are_written_as_typed(svmcli):
    result = svmcli("predict", "model.json", DATA_DIRECTORY / "signed_labels.csv", "--keep", "phone")
    assert {tuple(row) for row in parse_csv(result)[1:]} == {("+ve", "+44 20 7946"), ("-ve", "+44 20 7946")}
    assert "spreadsheet" not in result.stderr


@pytest.mark.parametrize(
    "arguments, expected_count",
    [
        (("predict", "model.json", "data.csv", "--keep", "=x"), 4),
        (("vectors", "model.json"), 1),
        ((*EXPORT, "--legend"), 2),
    ],
)
def test_a_warning_counts_escaped_cells_and_headers(svmcli, arguments, expected_count):
    Path("data.csv").write_text("=x,y\n-3,=a\n-2,=a\n-1,=a\n1,-b\n2,-b\n3,-b\n")
    svmcli("fit", "data.csv", "-o", "model.json")
    result = svmcli(*arguments)
    cells = [cell for row in parse_csv(result) for cell in row]
    assert sum(cell.startswith("'=") for cell in cells) == expected_count
    assert not any(cell.startswith(("=", "'-")) for cell in cells)
    assert f"to {expected_count} cell" in result.stderr


@needs_linux
@pytest.mark.parametrize(
    "arguments, expected_files",
    [
        (f"{TUNE} -o out.json --plot out.png", ["out.json", "out.png"]),
        (f"{TUNE} -o - --plot out.png", ["out.png"]),
        ("export model.json --to libsvm --range out.range", ["out.range"]),
        ("explain data.csv --figures .", ["fit.png", "bracket.png", "losses.png"]),
        ("fit data.csv -o out.json <&- >&- 2>&-", ["out.json"]),
        ("fit --help", []),
    ],
)
def test_closed_streams_lose_no_file(closed_pipe, arguments, expected_files):
    assert run_shell(arguments, stdout=closed_pipe, stderr=closed_pipe).returncode == 0
    assert all(Path(name).stat().st_size for name in expected_files)


@needs_linux
def test_an_unwritten_output_is_an_error(closed_pipe):
    result = run_shell(f"vectors model.json -o /dev/fd/{closed_pipe}", pass_fds=[closed_pipe])
    assert result.returncode == 1 and "Broken pipe" in result.stderr
    result = run_shell("vectors model.json >&-")
    assert result.returncode == 1 and "standard output is closed" in result.stderr
    assert run_shell("vectors model.json -o /dev/full", stderr=closed_pipe).returncode == 1


@needs_linux
@pytest.mark.parametrize(
    "redirection",
    ["/dev/stdout >>", "/dev/stderr 2>>", "/dev/fd/7 7>>", "/proc/self/fd/7 7>>", "link >>"],
)
def test_a_descriptor_path_appends(svmcli, redirection):
    Path("link").symlink_to("/dev/stdout")
    Path("log").write_text("earlier\n")
    assert run_shell(f"predict model.json data.csv -o {redirection} log").returncode == 0
    assert Path("log").read_text() == "earlier\n" + svmcli("predict", "model.json", "data.csv").stdout


@needs_linux
def test_a_model_sent_to_dev_stdout_is_not_mixed_with_the_report():
    assert run_shell("fit data.csv -o /dev/stdout > out.json").returncode == 0
    assert json.loads(Path("out.json").read_text())["model"]["kind"] == "svc"


@needs_linux
@pytest.mark.parametrize(
    "arguments",
    [
        "predict model.json data.csv >> data.csv",
        "predict model.json - < data.csv >> data.csv",
        "predict model.json data.csv -o /dev/fd/7 7>> model.json",
        "path data.csv --csv >> data.csv",
        "fit data.csv -o model.json >> model.json",
        f"{TUNE} -o out.png --plot ./out.png",
        f"{TUNE} -o link --plot out.png",
        "export model.json --to libsvm -o link --range out.png",
        "export model.json --to libsvm --range /dev/stdout",
        "explain data.csv --format markdown -o fit.png --figures .",
    ],
)
def test_two_names_of_one_file_are_rejected(arguments):
    Path("link").symlink_to("out.png")
    expected_files = read_files()
    result = run_shell(arguments)
    assert result.returncode == 2 and any(
        word in result.stderr for word in ("same file", "redirected", "overwrite")
    )
    assert read_files() == expected_files


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("content", ["notes\n", "x\n0 1\n1 -2.0030000000000001 3\n"])
def test_export_keeps_an_unrelated_range_file(svmcli, kernel, content):
    svmcli("fit", "data.csv", "-o", "model.json", "--kernel", kernel)
    Path("out").write_text("svm_type c_svc\n")
    Path("out.range").write_text(content)
    expected_files = read_files()
    assert "--range" in svmcli(*EXPORT, "-o", "out", code=2).stderr
    assert read_files() == expected_files
    svmcli(*EXPORT, "-o", "out", "--range", "out.range")
    assert Path("out.range").read_text() != content


def test_export_replaces_or_removes_its_own_range_file(svmcli):
    svmcli(*EXPORT, "-o", "out")
    Path("other.csv").write_text("x,y\n1,a\n1,a\n5,b\n5,b\n")
    svmcli("fit", "other.csv", "-o", "model.json")
    svmcli(*EXPORT, "-o", "out")
    assert Path("out.range").read_text() == "x\n0 1\n1 3.0 5.0\n"
    svmcli("fit", "other.csv", "-o", "model.json", "--no-scale")
    assert "Removed out.range" in svmcli(*EXPORT, "-o", "out").stderr
    assert not Path("out.range").exists()


def test_figures_of_other_documents_are_kept(svmcli):
    arguments = ("explain", "data.csv", "--figures", "figures", "-o")
    svmcli(*arguments, "first.md")
    expected_files = read_files()
    assert "fit.png" in svmcli(*arguments, "second.md", "-C", 5, code=2).stderr
    assert read_files() == expected_files
    svmcli("plot", "model.json", "data.csv", "-o", "figures/losses.png")
    expected_files = read_files()
    assert "losses.png" in svmcli(*arguments, "first.md", "-C", 5, code=2).stderr
    assert read_files() == expected_files


def test_a_rewritten_document_leaves_no_stale_figure(svmcli):
    arguments = ("explain", "data.csv", "--figures", "figures", "-o", "notes")
    svmcli(*arguments, "--format", "latex")
    svmcli(*arguments, "--format", "markdown")
    assert sorted(os.listdir("figures")) == ["bracket.png", "fit.png", "losses.png"]
    previous_image = imread("figures/fit.png")
    svmcli(*arguments, "--format", "markdown", "--kind", "one-class", "--features", "x")
    assert not np.array_equal(imread("figures/fit.png"), previous_image)
    assert all(name in Path("notes").read_text(encoding="utf-8") for name in os.listdir("figures"))


def test_no_artefact_holds_the_data_directory(svmcli):
    Path("confidential").mkdir()
    data = Path(shutil.move("data.csv", "confidential")).resolve()
    for suffix in ("html", "md", "tex", "txt", "json", "py"):
        svmcli("explain", data, "-o", f"page.{suffix}")
    svmcli("fit", data, "-o", "model.json")
    svmcli(*EXPORT, "-o", "model.libsvm")
    for suffix in ("svg", "png"):
        svmcli("plot", "model.json", data, "-o", f"plot.{suffix}")
    svmcli("path", data, "-C", "1,10", "--plot", "path.svg")
    assert [path for path, content in read_files().items() if b"confidential" in content] == []
    assert "data.csv: " in Path("page.html").read_text(encoding="utf-8")


@pytest.fixture
def draw_axes(svmcli, monkeypatch):
    figures = []
    monkeypatch.setattr(model_plots, "render_figure", lambda figure, _: figures.append(figure) or b"")

    def draw_plot(data):
        svmcli("plot", "model.json", data, "-o", "plot.png")
        return figures[-1].axes

    return draw_plot


def predict_labels(svmcli, rows):
    rows.to_csv("new.csv", index=False)
    return [label for (label,) in parse_csv(svmcli("predict", "model.json", "new.csv"))[1:]]


@pytest.mark.parametrize("options", [(), ("--class-weight", "balanced")])
def test_the_plotted_boundary_separates_the_predicted_labels(svmcli, report, draw_axes, options):
    data = DATA_DIRECTORY / "weights_probability.csv"
    options = ("--kernel", "linear", "--probability", "--class-weight", "1=8", *options)
    w = np.array(report("fit", data, "-o", "model.json", *options)["machines"][0]["w"])
    boundary = next(
        item for item in draw_axes(data)[0].collections if isinstance(item, ContourSet) and not item.filled
    )
    assert abs(boundary.levels[0]) > 0.01
    for sign, expected in ((-1, "0"), (1, "1")):
        points = boundary.get_paths()[0].vertices + sign * 1e-6 * w
        assert set(predict_labels(svmcli, pd.DataFrame(points, columns=["f1", "f2"]))) == {expected}


@pytest.mark.parametrize("columns", [["f1"], ["f1", "f2", "f3"]])
def test_other_views_draw_the_same_threshold(svmcli, draw_axes, columns):
    rows = pd.read_csv(DATA_DIRECTORY / "weights_probability.csv").eval("f3 = f1 * f2")
    rows[[*columns, "y"]].to_csv("data.csv", index=False)
    svmcli("fit", "data.csv", "-o", "model.json", "--probability", "--class-weight", "balanced")
    axes = draw_axes("data.csv")
    line = next(line for line in axes[0].lines if line.get_label().startswith("boundary, f = "))
    threshold = line.get_ydata()[0] if len(columns) == 1 else line.get_xdata()[0]
    predicted = pd.read_csv(io.StringIO(svmcli("predict", "model.json", "data.csv", "--decision").stdout))
    assert list(predicted.decision > threshold) == list(predicted.prediction == 1)
    assert list(predicted.decision > 0) != list(predicted.prediction == 1)
    for ax in axes[1:]:
        assert [line.get_xdata()[0] for line in ax.lines[:2]] == [-threshold, threshold]


@pytest.mark.skipif(not shutil.which("svm-predict"), reason="LIBSVM's tools are not on PATH")
@pytest.mark.parametrize("class_count, tolerance", [(2, 1e-6), (3, 5e-3)])
def test_export_of_a_weighted_probability_model(svmcli, class_count, tolerance):
    rows = pd.read_csv(DATA_DIRECTORY / "weights_probability.csv")
    rows.loc[rows.f2 < -1, "y"] = 2 if class_count == 3 else 0
    rows.to_csv("data.csv", index=False)
    svmcli("fit", "data.csv", "-o", "model.json", "--kind", "svc", "--probability", "--class-weight", "1=9")
    warnings = svmcli(*EXPORT, "-o", "out").stderr
    assert ("without -b 1" if class_count == 2 else "1 for 0, 9 for 1, 1 for 2") in warnings
    svmcli(*EXPORT, "--data", "data.csv", "-o", "rows")
    expected = pd.read_csv(io.StringIO(svmcli("predict", "model.json", "data.csv", "--probability").stdout))
    subprocess.run(["svm-predict", "-q", "-b", "1", "rows", "out", "probabilities"], check=True)
    actual = pd.read_csv("probabilities", sep=" ")
    for label in range(class_count):
        np.testing.assert_allclose(actual[str(label)], expected[f"p_{label}"], atol=tolerance)
    if class_count == 2:
        subprocess.run(["svm-predict", "-q", "rows", "out", "labels"], check=True)
        assert list(np.loadtxt("labels")) == list(expected.prediction) != list(actual["labels"])


def test_an_unseen_category_is_not_drawn_as_a_known_one(svmcli, draw_axes):
    Path("data.csv").write_text("colour,y\n" + "blue,a\nred,b\n" * 4)
    Path("new.csv").write_text("colour,y\nblue,a\ngreen,b\n")
    svmcli("fit", "data.csv", "-o", "model.json")
    (ax,) = draw_axes("new.csv")
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["blue", "red", "(other)"]
    artists = {collection.get_label(): collection for collection in ax.collections}
    assert [round(artists[label].get_offsets()[0, 0]) for label in "ab"] == [0, 2]
    assert [round(segment[0, 0]) for segment in artists["slack"].get_segments()] == [2]


@contextmanager
def start_blocked_prediction(**options):
    """Yield a `predict -o` process that has created its temporary file and waits for stdin."""
    arguments = [*COMMAND, "predict", "model.json", "-", "-o", "out.csv"]
    deadline = time.monotonic() + 60
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, **options) as process:
        try:
            while not list(Path().glob(".svmcli-*")):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
            yield process
        finally:
            process.kill()


@needs_linux
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_termination_leaves_no_temporary_file(name):
    number = getattr(signal, name)
    Path("out.csv").write_text("earlier")
    expected_files = read_files()
    with start_blocked_prediction(preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as process:
        process.send_signal(number)
        assert process.wait(30) == -number
    assert read_files() == expected_files


@needs_linux
@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP"])
def test_an_ignored_signal_stays_ignored(svmcli, name):
    number = getattr(signal, name)
    with start_blocked_prediction(preexec_fn=lambda: signal.signal(number, signal.SIG_IGN)) as process:
        process.send_signal(number)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        process.communicate(Path("data.csv").read_bytes(), 60)
    assert process.returncode == 0
    assert Path("out.csv").read_text() == svmcli("predict", "model.json", "data.csv").stdout
