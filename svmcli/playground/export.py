"""The points as a training set and as CSV, and the `svmcli fit` command that gives the same solution."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from svmcli.data.dataset import Dataset, build_dataset
from svmcli.errors import DataError
from svmcli.explain.command_line import format_command
from svmcli.options import FitOptions
from svmcli.playground.presets import Point, Preset
from svmcli.playground.workspace import get_formulation_keyword
from svmcli.registry import Task
from svmcli.report.csv_output import write_csv
from svmcli.utils.arrays import Floats

FILE_NAME = "points.csv"


@dataclass(frozen=True)
class PointTable:
    preset: Preset
    points: Sequence[Point]
    machine: FitOptions

    @property
    def task(self) -> Task:
        assert self.machine.task
        return self.machine.task

    @property
    def columns(self) -> tuple[str, ...]:
        return self.preset.get_columns(self.task)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.preset.classes if self.task == "classification" else ()

    @cached_property
    def array(self) -> Floats:
        return np.array(self.points, float).reshape(-1, 3)

    @cached_property
    def features(self) -> pd.DataFrame:
        return pd.DataFrame(self.array[:, : len(self.columns) - 1], columns=self.columns[:-1])

    @property
    def y(self) -> Floats:
        return self.array[:, 2 if self.classes else 1]

    @cached_property
    def frame(self) -> pd.DataFrame:
        frame = self.features.copy()
        frame[self.columns[-1]] = (
            np.array(self.classes, object)[self.y.astype(int)] if self.classes else self.y
        )
        return frame

    @cached_property
    def csv(self) -> str:
        stream = io.StringIO()
        write_csv(self.frame, stream)
        return stream.getvalue()

    @cached_property
    def dataset(self) -> Dataset:
        """Raise `DataError` if there are too few points to train on."""
        if self.classes and len(set(self.y)) < 2:
            raise DataError("a classifier needs a point of each class. Add or relabel a point.")
        if len(self.points) < 2:
            raise DataError("a regression needs two points. Add one.")
        try:
            return self._build_dataset(keep_sentinels=False)
        except DataError:  # A coordinate such as -999 is a position here.
            return self._build_dataset(keep_sentinels=True)

    def _build_dataset(self, keep_sentinels: bool) -> Dataset:
        return build_dataset(
            self.features,
            self.y,
            None,
            self.task,
            classes=self.classes,
            target=self.columns[-1],
            keep_sentinels=keep_sentinels,
            keep_columns=bool(self.machine.formulation),
        )

    def format_command(self, options: FitOptions) -> str:
        """The command names the columns as `csv` spells them, so that `fit` excludes none."""
        *features, target = next(csv.reader(io.StringIO(self.csv)))
        formulation = options.formulation
        declared_names = formulation.parameter_names if formulation else ()
        parameters = options.parameters.items()
        switches = {
            "scale": not options.scale,
            "bias": not options.bias,
            "keep_sentinels": self.dataset.keep_sentinels,
        }
        values = {
            "features": tuple(features),
            "target": target,
            "categorical": (target,) if self.classes and self.classes != Preset.classes else None,
            "formulation": formulation.declaration.path if formulation else None,
            **{name: getattr(options, name) for name in ("kind", "loss", "kernel")},
            **{name: value for name, value in parameters if name not in declared_names},
            "param": {
                get_formulation_keyword(name): value for name, value in parameters if name in declared_names
            },
            **{name: True for name, is_given in switches.items() if is_given},
        }
        return format_command(["fit", FILE_NAME], values)
