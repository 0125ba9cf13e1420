"""The rows that a model's figure shows, and their positions along a feature's axis."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse
from matplotlib.axis import Axis
from matplotlib.dates import SEC_PER_DAY, AutoDateLocator
from matplotlib.ticker import LogLocator, MaxNLocator
from numpy.typing import NDArray

from svmcli.data.batches import Batch
from svmcli.data.cells import FORMATTERS
from svmcli.data.schema import Feature
from svmcli.errors import DataError, Message
from svmcli.model.model import GENERAL_ROUTE, Machine, Model
from svmcli.model.predictor import Predictor
from svmcli.report.plots.figure import escape_text, format_label, select_category_ticks
from svmcli.report.tables import get_vector_columns
from svmcli.utils.arrays import Floats, Indices, Matrix
from svmcli.utils.linalg import stack_rows, to_dense

MAX_POINT_COUNT = 4000
SYMMETRY_TOLERANCE = 1e-4  # Relative; a precomputed training kernel is symmetric up to its printed digits.
SLACK_TOLERANCE = 1e-6  # Relative to the height of the plotted rows.
MAX_EXPONENT = 600  # Its exponential is finite in float64.
CATEGORY_JITTER = 0.25  # Separates the markers of rows in one category.


@dataclass(frozen=True)
class PlotData:
    predictor: Predictor
    x: Matrix  # Encoded but not scaled.
    y: NDArray  # Encoded target values or class indices.
    row_numbers: Indices
    # Multiplies f and the coefficients. ρ turns the saved f of a ν-SVC into that of its declared problem.
    decision_scale: float = 1.0

    @property
    def model(self) -> Model:
        return self.predictor.model

    @cached_property
    def decisions(self) -> Floats:
        return self.decision_scale * self.predictor.compute_decisions(self.x)

    @property
    def distinguishes_vectors(self) -> bool:
        """Whether some rows are marked as vectors. A general QP has no bounds to tell free from bounded."""
        certificate = self.model.machines[0].certificate
        return self.model.spec.is_sparse and not (certificate and certificate.route == GENERAL_ROUTE)

    def compute_target_ticks(self, limits: tuple[float, float]) -> list[tuple[float, str]] | None:
        """Return ticks in the file's units for an axis of f or y, if the target is logarithmic."""
        return compute_logarithmic_ticks(limits) if self.model.schema.has_log_target else None

    @property
    def margin_levels(self) -> tuple[float, float]:
        return -self.decision_scale, self.decision_scale

    @property
    def margin_symbol(self) -> str:
        return "1" if self.decision_scale == 1 else "ρ"

    @property
    def epsilon(self) -> float:
        """The half-width of the tube, or 0 if the model has none."""
        return self.model.parameters.get("epsilon", self.model.machines[0].diagnostics.get("epsilon", 0.0))

    @property
    def slack_label(self) -> str:
        return "slack" if self.model.schema.classes or self.epsilon else "residual"

    def compute_slack_segments(self, points: Floats) -> Floats:
        """Return a vertical segment from each of `points` that violates its constraint to where it would not.

        The height of a point is its target in a regression, and otherwise f.
        """
        f, classes = self.decisions[:, 0], self.model.machines[0].classes
        if self.model.schema.task == "regression":
            heights = np.clip(self.y, f - self.epsilon, f + self.epsilon)
        elif classes:
            lower, upper = self.margin_levels
            heights = np.where(self.y == classes[1], np.maximum(f, upper), np.minimum(f, lower))
        else:
            heights = np.maximum(f, 0)
        is_violated = np.abs(heights - points[:, 1]) > SLACK_TOLERANCE * np.ptp([points[:, 1], heights])
        return np.stack([points, np.c_[points[:, 0], heights]], axis=1)[is_violated]

    def compute_multiplier_points(self, machine_index: int) -> Floats:
        """Return each row's residual and coefficient in a regression, otherwise its margin and multiplier."""
        machine = self.model.machines[machine_index]
        f = self.decisions[:, machine_index]
        coefficients = self.decision_scale * self.get_vector_values(machine, "coefficient", 0.0)
        if self.model.schema.task == "regression":
            return np.c_[self.y - f, coefficients]
        y = np.where(self.y == machine.classes[1], 1, -1) if machine.classes else 1
        return np.c_[y * f, y * coefficients]

    def get_multiplier_labels(self, machine_index: int) -> tuple[str, str]:
        """Return the names of the two coordinates of `compute_multiplier_points`."""
        machine = self.model.machines[machine_index]
        if self.model.schema.task == "regression":
            target = "ln y" if self.model.schema.has_log_target else "y"
            return f"residual {target} − f(x)", "coefficient β"
        return (
            "margin y·f(x)" if machine.classes else "f(x)",
            "multiplier α" if machine.certificate else "y·coefficient",
        )

    @cached_property
    def _vector_indices(self) -> Indices:
        """Each row's index among the model's vectors, or −1. All are −1 unless this is the training data."""
        model = self.model
        indices = pd.Index(model.row_numbers).get_indexer(pd.Index(self.row_numbers))
        matched_rows = np.flatnonzero(indices >= 0)
        scaled = model.scaling.apply(self.x[matched_rows])
        if model.kernel.name == "precomputed":
            block = to_dense(scaled[:, self.row_numbers[matched_rows] - 1])
            is_training_data = np.allclose(
                block, block.T, atol=SYMMETRY_TOLERANCE * np.abs(block).max(initial=0)
            )
        else:
            is_training_data = not abs(
                scaled - model.scaling.apply(model.vectors[indices[matched_rows]])
            ).sum()
        return indices if is_training_data else np.full_like(indices, -1)

    @property
    def has_vectors(self) -> bool:
        return bool((self._vector_indices >= 0).any()) or not len(self.model.row_numbers)

    def get_vector_values(self, machine: Machine, column: str, default: float | str) -> NDArray:
        """Return each row's `coefficient` or `status` in `machine`, or `default` if it is not a vector."""
        values = np.append(get_vector_columns(self.model, machine)[column], np.array([default]))
        return values[pd.Index(machine.support).get_indexer(pd.Index(self._vector_indices))]

    def evaluate_slice(self, x: Matrix) -> Floats:
        """Return f(x), or the predicted class indices if the model has several machines."""
        if len(self.model.machines) == 1:
            return self.decision_scale * self.predictor.compute_decisions(x)[:, 0]
        return self.predictor.map_decisions(self.predictor.predict_class_indices, x).astype(float)

    def build_slice(self, *coordinates: tuple[FeatureAxis, Floats]) -> Matrix:
        """Return encoded rows at `coordinates`, with the other features at their mean or mode."""
        typical_row, start = self.model.scaling.fill.copy(), 0
        for feature in self.model.schema.features:
            if feature.categories:
                frequencies = typical_row[start : start + feature.encoded_width]
                frequencies[:] = np.arange(feature.encoded_width) == frequencies.argmax()
            start += feature.encoded_width
        x = np.tile(typical_row, (len(coordinates[0][1]), 1))
        for axis, positions in coordinates:
            x[:, axis.columns] = axis.encode_positions(positions)
        return scipy.sparse.csr_array(x) if self.model.schema.is_sparse else x


def sample_plot_data(
    predictor: Predictor, batches: Iterable[Batch], seed: int
) -> tuple[PlotData, list[Message]]:
    """Return a uniform sample of at most `MAX_POINT_COUNT` rows, and warnings, in bounded memory."""
    schema = predictor.model.schema
    classes, generator = schema.classes, np.random.default_rng(seed)
    x, row_count, unknown_class_count = None, 0, 0
    reservoir = np.empty((0, 3))  # Rows of (random key, y, row number).
    for batch in batches:
        y = np.zeros(batch.x.shape[0]) if batch.y is None else schema.encode_target(batch.y)
        y = pd.Index(classes).get_indexer(pd.Index(y)) if classes else y
        is_known = y >= 0 if classes else np.ones(len(y), bool)
        row_count += int(is_known.sum())
        unknown_class_count += int((~is_known).sum())
        x = batch.x[is_known] if x is None else stack_rows([x, batch.x[is_known]])
        entries = np.c_[generator.random(len(y)), y, batch.row_numbers[batch.is_usable]]
        reservoir = np.r_[reservoir, entries[is_known]]
        sample_indices = np.sort(np.argsort(reservoir[:, 0])[:MAX_POINT_COUNT])
        x, reservoir = x[sample_indices], reservoir[sample_indices]
    if not row_count:
        raise DataError("there is no row to draw: none has every feature and a target that the model knows.")
    _, y, row_numbers = reservoir.T
    data = PlotData(predictor, x, y.astype(np.intp if classes else float), row_numbers.astype(np.intp))
    warnings = {
        f"Rows of an unknown class are not drawn: {unknown_class_count:,}.": unknown_class_count,
        f"Drew a random {MAX_POINT_COUNT:,} of the {row_count:,} rows.": row_count > MAX_POINT_COUNT,
        "These are not the training rows, so no support vectors are marked.": not data.has_vectors,
    }
    return data, [warning for warning, applies in warnings.items() if applies]


@dataclass(frozen=True)
class FeatureAxis:
    """A numeric, date, time or categorical feature as a plot axis, labelled in the file's units.

    The positions of a logarithmic feature are its logarithms.
    """

    feature: Feature
    columns: slice  # Of the encoded rows.
    positions: Floats  # Of the plotted rows.
    limits: tuple[float, float]

    @classmethod
    def from_plot_data(cls, data: PlotData, feature_index: int) -> Self:
        features = data.model.schema.features
        feature = features[feature_index]
        width = features[feature_index].encoded_width
        start = sum(other.encoded_width for other in features[:feature_index])
        columns = slice(start, start + width)
        if feature.categories:
            jitter = np.random.default_rng(feature_index).uniform(
                -CATEGORY_JITTER, CATEGORY_JITTER, len(data.y)
            )
            # An unseen or missing category sets no indicator, and is drawn after the known ones.
            indicators = to_dense(data.x[:, columns])
            codes = np.where(indicators.any(axis=1), indicators.argmax(axis=1), width)
            return cls(feature, columns, codes + jitter, (-0.5, max(width - 1, codes.max()) + 0.5))
        positions = np.nan_to_num(to_dense(data.x[:, columns])[:, 0], nan=data.model.scaling.fill[start])
        padding = (
            (0.25 if len(positions) <= 12 else 0.05) * np.ptp(positions) or 0.05 * abs(positions[0]) or 1.0
        )
        return cls(feature, columns, positions, (positions.min() - padding, positions.max() + padding))

    def encode_positions(self, positions: Floats) -> Floats:
        if not self.feature.categories:
            return positions[:, None] if self.feature.log else self.feature.encode_values(positions)
        codes = np.clip(np.rint(positions), 0, self.limits[1] - 0.5)
        return (codes[:, None] == np.arange(self.feature.encoded_width)).astype(float)

    def configure_axis(self, axis: Axis) -> None:
        axis.set_label_text(format_label(self.feature.name))
        if (ticks := self.compute_ticks()) is not None:
            labels = [escape_text(label) for _, label in ticks]
            if self.feature.type == "date":
                labels = [label.replace("T", "\n") for label in labels]
            axis.set_ticks([position for position, _ in ticks], labels)

    def compute_ticks(self) -> list[tuple[float, str]] | None:
        """Return the position and label of each tick, or None for a plain number."""
        feature, (lower, upper) = self.feature, self.limits
        if categories := feature.categories:
            return select_category_ticks([*categories, "(other)"] if upper > len(categories) else categories)
        if feature.log:
            return compute_logarithmic_ticks(self.limits)
        if feature.type not in FORMATTERS:
            return None
        if feature.type == "date":
            dates = np.array([lower, upper]).astype("datetime64[s]").tolist()
            days = np.asarray(AutoDateLocator(minticks=2, maxticks=5).tick_values(*dates))
            ticks = np.round(days * SEC_PER_DAY)
        else:
            minutes = np.asarray(MaxNLocator(5, steps=[1, 3, 6, 10]).tick_values(lower / 60, upper / 60))
            ticks, lower = minutes * 60, max(lower, 0)
        ticks = ticks[(ticks >= lower) & (ticks <= upper)]
        return list(zip(ticks.tolist(), map(str, FORMATTERS[feature.type](ticks)), strict=True))


def compute_logarithmic_ticks(limits: tuple[float, float]) -> list[tuple[float, str]]:
    """Return round values, positioned at their logarithms, for an axis whose `limits` are logarithms."""
    lower, upper = np.exp(np.clip(limits, -MAX_EXPONENT, MAX_EXPONENT))
    decade_count = np.log10(upper) - np.log10(lower)
    subdivisions = (1, 2, 5) if decade_count < 3 else (1,)
    locator = MaxNLocator(5) if decade_count < 1 else LogLocator(subs=subdivisions, numticks=8)
    values = [value for value in locator.tick_values(lower, upper) if lower <= value <= upper]
    return [(float(np.log(value)), f"{value:.7g}") for value in values]
