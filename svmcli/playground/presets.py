"""The point sets that the playground offers: four built-in ones, and the rows of the user's file."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from svmcli.data.categories import sort_categories
from svmcli.data.dataset import Dataset
from svmcli.errors import DataError, LimitError, Message, Option
from svmcli.explain.fit import find_class_indices
from svmcli.playground.limits import MAX_POINT_COUNT
from svmcli.report.csv_output import write_csv
from svmcli.report.plots.chart import compute_padded_limits
from svmcli.utils.arrays import Floats
from svmcli.utils.formatting import format_count, format_list
from svmcli.utils.linalg import to_dense

type Point = tuple[float, float, int]  # The horizontal and vertical coordinates, and the class index.
type Limits = tuple[tuple[float, float], tuple[float, float]]


@dataclass(frozen=True)
class Preset:
    """A classifier takes both coordinates as features. A regression predicts the vertical one."""

    title: str
    points: Sequence[Point]
    limits: Limits
    kind: str = "svc"
    kernel: str = "rbf"
    parameters: Mapping[str, str] = field(default_factory=dict)
    # The target comes last. With only one feature before it, a classifier ignores the vertical coordinate.
    classification_columns: tuple[str, ...] = ("x1", "x2", "y")
    regression_columns: tuple[str, ...] = ("x", "y")
    classes: tuple[str, ...] = ("-1", "1")

    def get_columns(self, task: str | None) -> tuple[str, ...]:
        return self.classification_columns if task == "classification" else self.regression_columns


def build_presets() -> list[Preset]:
    generator = np.random.default_rng(3)
    labels = np.repeat([0, 1], 25)
    clusters = generator.normal(0, 0.8, (50, 2)) + np.outer(2 * labels - 1, [0.85, 0.45])
    x = np.linspace(-10, 10, 41)
    y = np.sinc(x / np.pi) + generator.normal(0, 0.07, len(x))
    plane: Limits = ((-4, 4), (-3, 3))
    return [
        Preset(
            "Overlap",
            _make_points(np.clip(clusters, -2.9, 2.9).round(2), labels),
            plane,
            parameters={"C": "1", "gamma": "0.5"},
        ),
        Preset(
            "XOR",
            [(-1, -1, 0), (-1, 1, 1), (1, -1, 1), (1, 1, 0)],
            plane,
            kernel="poly",
            parameters={"C": "inf", "gamma": "1", "degree": "2"},
        ),
        Preset(
            "Sinc",
            _make_points(np.c_[x, y].round(3), y > np.median(y)),
            ((-11, 11), (-0.6, 1.4)),
            "svr",
            parameters={"C": "1", "gamma": "0.1", "epsilon": "0.1"},
        ),
        Preset(
            "No free vector",
            [(-1, -1, 0), (-1, 1, 0), (1, -1, 1), (1, 1, 1)],
            plane,
            kernel="linear",
            parameters={"C": "0.125"},
        ),
        Preset("Empty", [], plane, kernel="linear", parameters={"C": "1"}),
    ]


def convert_dataset(dataset: Dataset, class_names: Sequence[str]) -> tuple[Preset, list[Message]]:
    """Return the rows of `dataset`, or those of two of its classes, and warnings about the difference."""
    _check_features(dataset)
    schema, warnings = dataset.schema, []
    pair = find_class_indices(schema.classes, class_names) or ([0, 1] if schema.classes else [])
    if len(schema.classes) > 2:
        dataset = dataset.take(np.isin(dataset.y, pair))
        names = format_list([schema.classes[index] for index in pair])
        warnings.append(t"Showing the classes {names}; {Option('classes')} selects another pair.")
    is_complete = ~np.isnan(to_dense(dataset.x)).any(axis=1)
    if not is_complete.all():
        dataset = dataset.take(is_complete)
        warnings.append(t"Rows with a missing coordinate are not shown: {int((~is_complete).sum())}.")
    if not 0 < len(dataset.y) <= MAX_POINT_COUNT:
        raise LimitError(
            f"{dataset.source} gives {format_count(len(dataset.y), 'point')}, and the playground takes 1 to "
            f"{MAX_POINT_COUNT}. Open a sample of the rows; fit and plot take any number."
        )
    x = to_dense(dataset.x)
    columns = (*schema.feature_names, schema.target or "")
    if pair:
        pair = _sort_as_exported(pair, schema.classes)
        labels = dataset.y == pair[1]
        # One feature has the label as its vertical coordinate, for a regression on it.
        coordinates = np.c_[x, 2.0 * labels - 1][:, :2]
        kind = "svc"
        classification_columns = columns
        classes = tuple(schema.classes[i] for i in pair)
    else:
        coordinates = np.c_[x, dataset.y]
        labels = dataset.y > np.median(dataset.y)
        class_column = next(name for name in ("class", "label", "group") if name not in columns)
        kind = "svr"
        classification_columns = (*columns, class_column)
        classes = Preset.classes
    x_limits, y_limits = (compute_padded_limits(values, 0.15) for values in coordinates.T)
    preset = Preset(
        Path(dataset.source).name,
        _make_points(coordinates, labels),
        (x_limits, y_limits),
        kind,
        classification_columns=classification_columns,
        regression_columns=columns[:2],
        classes=classes,
    )
    return preset, list(warnings)


def _check_features(dataset: Dataset) -> None:
    schema = dataset.schema
    max_count, expected = (2, "one or two numeric features") if schema.classes else (1, "one numeric feature")
    if len(schema.features) > max_count or not schema.is_plain_numeric:
        numeric_names = [feature.name for feature in schema.features if feature.type == "number"]
        example = Option("features", ",".join(numeric_names[:max_count]))
        advice = t"Select the columns, as with {example}." if numeric_names else t"None is a number."
        raise DataError(
            t"the playground draws a {schema.task} over {expected}, but {dataset.source} has "
            t"{format_list(schema.feature_names)}. {advice}"
        )


def _sort_as_exported(pair: Sequence[int], classes: Sequence[str]) -> list[int]:
    """Order `pair` as `fit` orders the exported labels, which determines the sign of f.

    The order changes if the export escapes a label as a formula, or if only these two classes are numbers.
    """
    stream = io.StringIO()
    write_csv(pd.DataFrame([classes[index] for index in pair], dtype=object), stream, header=False)
    labels = [record[0] for record in csv.reader(io.StringIO(stream.getvalue()))]
    return [pair[labels.index(label)] for label in sort_categories(labels)]


def _make_points(coordinates: Floats, labels: np.ndarray) -> list[Point]:
    return [(x, y, int(label)) for (x, y), label in zip(coordinates.tolist(), labels, strict=True)]
