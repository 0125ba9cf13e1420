import re

import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager
from matplotlib.contour import ContourSet

from svmcli.report.plots import fonts, model, plot_data


@pytest.fixture
def plot_model(svmcli, tmp_path, monkeypatch):
    """Fit and plot, and return the unrendered figure. `plot_model.stderr` holds the last plot's warnings."""
    figures, model_path = [], tmp_path / "model.json"
    monkeypatch.setattr(model, "render_figure", lambda figure, _: figures.append(figure) or b"")

    def run(training_path, fit_options="", plot_options="", plot_path=None):
        svmcli("fit", training_path, "-o", model_path, *fit_options.split())
        arguments = [model_path, plot_path or training_path, "-o", tmp_path / "a.png", *plot_options.split()]
        run.stderr = svmcli("plot", *arguments).stderr
        return figures[-1]

    return run


def find_collection(axes, label):
    return next(collection for collection in axes.collections if collection.get_label() == label)


def get_points(axes, label):
    return np.asarray(find_collection(axes, label).get_offsets())


def get_legend_labels(figure):
    return {text.get_text() for legend in figure.legends for text in legend.texts}


def test_boundary_margins_and_vectors_use_the_file_units(plot_model, report, small_csv):
    options = "--features u,v --kernel linear"
    machine = report("fit", small_csv, *options.split())["machines"][0]
    x = pd.read_csv(small_csv)[["u", "v"]].to_numpy()
    axes = plot_model(small_csv, options).axes[0]
    for status in ("free", "bounded"):
        indices = [vector["row"] - 1 for vector in machine["support_vectors"] if vector["status"] == status]
        assert get_points(axes, f"{status} vector") == pytest.approx(x[indices])
    contours = [item for item in axes.collections if isinstance(item, ContourSet) and not item.filled]
    assert [level for contour in contours for level in contour.levels] == [0, -1, 1]
    for contour in contours:
        for level, path in zip(contour.levels, contour.get_paths(), strict=True):
            assert path.vertices @ machine["w"] + machine["intercept"] == pytest.approx(level, abs=1e-9)


def test_free_vectors_lie_on_the_tube_edge(plot_model, examples):
    axes = plot_model(examples / "mcycle.csv", "--epsilon 15").axes[0]
    curve = axes.lines[0].get_data()
    x, y = get_points(axes, "free vector").T
    assert np.abs(y - np.interp(x, *curve)) == pytest.approx(15, abs=0.02)
    x, y = find_collection(axes, "ε-tube").get_paths()[0].vertices.T
    assert np.abs(y - np.interp(x, *curve)) == pytest.approx(15)


def test_multiplier_view_plots_alpha_against_margin(plot_model, examples):
    axes = plot_model(examples / "pima_train.csv", "-C 2").axes[1]
    assert get_points(axes, "free vector")[:, 0] == pytest.approx(1)
    assert get_points(axes, "bounded vector")[:, 1] == pytest.approx(2)


def test_new_rows_are_not_marked_as_vectors(plot_model, examples):
    figure = plot_model(examples / "synth_train.csv", plot_path=examples / "synth_test.csv")
    assert "free vector" not in get_legend_labels(figure) and "not the training rows" in plot_model.stderr


@pytest.mark.parametrize(
    ("file_name", "fit_options", "plot_options", "expected_labels"),
    [
        ("sinc.csv", "--kind rvm", "", {"±2 predictive standard deviations", "relevance vector"}),
        ("sinc.csv", "--kind nu-svr", "", {"ε-tube", "free vector"}),
        ("mcycle.csv", "--kind rn --operator cubic-spline", "", {"f(x)"}),
        ("xor.csv", "--kind bpm", "", {"boundary", "-1", "1"}),
        ("xor.csv", "--kind one-class --ignore y", "", {"boundary", "free vector"}),
        ("penguins.csv", "", "", {"Adelie", "Chinstrap", "Gentoo", "margin"}),
        ("penguins.csv", "", "--features island,body_mass_g", {"Gentoo", "boundary"}),
        ("penguins.csv", "--features sex", "", {"predicted class"}),
        ("penguins.csv", "--target body_mass_g", "", {"ε-tube", "y = f(x)"}),
        (
            "penguins.csv",
            "--target body_mass_g --missing mean",
            "--features bill_depth_mm,sex",
            {"free vector"},
        ),
    ],
)
def test_every_kind_is_plotted(plot_model, examples, file_name, fit_options, plot_options, expected_labels):
    assert expected_labels <= get_legend_labels(plot_model(examples / file_name, fit_options, plot_options))


def test_date_axis_has_date_labels(plot_model, tmp_path):
    dates = pd.date_range("2021-01-01", periods=40, freq="9D").strftime("%Y-%m-%d")
    pd.DataFrame({"day": dates, "y": np.sin(np.arange(40) / 5)}).to_csv(tmp_path / "dates.csv", index=False)
    axes = plot_model(tmp_path / "dates.csv").axes[0]
    labels = pd.to_datetime([label.get_text() for label in axes.get_xticklabels()])
    assert len(labels) > 1 and [label.timestamp() for label in labels] == axes.get_xticks().tolist()


def test_long_file_is_sampled(plot_model, examples, monkeypatch):
    monkeypatch.setattr(plot_data, "MAX_POINT_COUNT", 100)
    axes = plot_model(examples / "synth_train.csv").axes[0]
    counts = [len(get_points(axes, label)) for label in "01"]
    assert sum(counts) == 100 and min(counts) > 30 and "100 of the 250 rows" in plot_model.stderr


def test_output_is_deterministic_and_names_are_escaped(svmcli, markup_csv, tmp_path):
    svmcli("fit", markup_csv, "-o", tmp_path / "model.json")
    for name, signature in {
        "a.png": b"\x89PNG",
        "a.pdf": b"%PDF",
        "a.svg": b"<?xml",
        "b.svg": b"<?xml",
    }.items():
        svmcli("plot", tmp_path / "model.json", markup_csv, "-o", tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(signature)
    svg = (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert svg == (tmp_path / "b.svg").read_text(encoding="utf-8")
    # As mathematics, $x$ would be set in the oblique font.
    assert "<script>" not in svg and "<i>" not in svg and "Oblique" not in svg
    assert "_50%&amp;" in svg


@pytest.mark.parametrize(
    ("options", "message"), [("-o a.gif", "must end in"), ("-o a.png --features x1,x1", "two different")]
)
def test_invalid_arguments_are_rejected(svmcli, examples, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    svmcli("fit", examples / "xor.csv", "-o", "model.json")
    assert message in svmcli("plot", "model.json", examples / "xor.csv", *options.split(), code=2).stderr


def write_labelled_rows(path, labels, name="x"):
    pd.DataFrame({name: [0, 1, 3.5, 2.5, 5, 6], "y": np.repeat(labels, 3)}).to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    "labels",
    [
        ["boundary", "free vector"],
        [f"{'a' * 50}{end}" for end in "xy"],
        [f"{'a' * 30}{c}{'b' * 30}" for c in "xy"],
    ],
)
def test_classes_keep_their_own_legend_entries(plot_model, tmp_path, labels):
    figure = plot_model(write_labelled_rows(tmp_path / "rows.csv", labels))
    reference = plot_model(write_labelled_rows(tmp_path / "rows.csv", ["p", "q"]))
    texts = [text.get_text() for text in figure.legends[0].texts]
    for text in reference.legends[0].texts:
        if text.get_text() not in "pq":
            texts.remove(text.get_text())
    assert len(set(texts)) == len(texts) == 2


def test_one_feature_classifier_shows_each_slack(plot_model, report, tmp_path):
    path = write_labelled_rows(tmp_path / "rows.csv", ["p", "q"])
    vectors = report("fit", path, "--kernel", "linear")["machines"][0]["support_vectors"]
    segments = find_collection(plot_model(path, "--kernel linear").axes[0], "slack").get_segments()
    expected = sorted(vector["slack"] for vector in vectors if vector["slack"] > 1e-9)
    assert sorted(np.ptp(segment[:, 1]) for segment in segments) == pytest.approx(expected) and expected


def test_logarithmic_columns_are_labelled_in_the_file_units(plot_model, tmp_path):
    x = np.geomspace(1, 1e4, 30)
    pd.DataFrame({"x": x, "y": x**2}).to_csv(tmp_path / "rows.csv", index=False)
    axes = plot_model(tmp_path / "rows.csv", "--log x,y --kernel linear -C 100").axes[0]
    assert np.asarray(axes.collections[1].get_offsets()) == pytest.approx(np.log(np.c_[x, x**2]))
    for axis in (axes.xaxis, axes.yaxis):
        values = [float(label.get_text()) for label in axis.get_ticklabels()]
        assert len(values) > 2 and np.log(values) == pytest.approx(axis.get_ticklocs())


@pytest.mark.parametrize(("labels", "name"), [(["はい", "いいえ"], "長さ"), (["有", "無"], "身長")])
def test_japanese_names_use_a_font_that_has_them(svmcli, tmp_path, caplog, labels, name):
    if not any("CJK" in path for path in font_manager.findSystemFonts()):
        pytest.skip("needs fonts-noto-cjk")
    path = write_labelled_rows(tmp_path / "rows.csv", labels, name)
    svmcli("fit", path, "-o", tmp_path / "model.json")
    svmcli("plot", tmp_path / "model.json", path, "-o", tmp_path / "a.svg")
    svg = (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert len(set(re.findall(r'id="([^"]*CJK[^"]*)"', svg))) == len(set("".join(labels) + name))
    assert "LastResort" not in svg and not caplog.text


def test_characters_without_a_font_are_reported(svmcli, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(fonts, "_iter_candidate_families", lambda _: [])
    path = write_labelled_rows(tmp_path / "rows.csv", ["p", "q"], "長さ")
    svmcli("fit", path, "-o", tmp_path / "model.json")
    svmcli("plot", tmp_path / "model.json", path, "-o", tmp_path / "a.png")
    assert "No installed font has the characters 'さ長'" in caplog.text
