"""The description of the training table that a model file records.

msgspec validates the field types when it decodes a model file, and `__post_init__` validates the rest.
"""

from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import Annotated, Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svmcli.data.calendar import CYCLE_COLUMN_NAMES, Cycle, encode_cycle
from svmcli.data.cells import FORMATTERS, ColumnType
from svmcli.data.stored_columns import StoredColumns, expand_columns
from svmcli.errors import DataError, ModelError, Option
from svmcli.options import MISSING_POLICIES, THOUSANDS_MARKS
from svmcli.registry import Task
from svmcli.utils.arrays import Floats, Indices, Mask, Matrix
from svmcli.utils.linalg import to_dense


class Feature(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """How the cells of one column are read and encoded."""

    name: str
    type: ColumnType
    categories: tuple[str, ...] = msgspec.field(default=(), name="levels")
    # Of a date or a time: the order of its fields. Of a number: a decimal mark other than the file's.
    format: str | None = None
    unit: str | None = None  # Of a number, such as $ or %.
    min_year: Annotated[int, msgspec.Meta(ge=1800, le=2100)] | None = None  # Of two-digit years.
    log: bool = False
    calendar: tuple[Cycle, ...] = ()

    @property
    def encoded_names(self) -> list[str]:
        if self.type == "text":
            return [f"{self.name}={category}" for category in self.categories]
        derived = [f"{self.name}.{name}" for cycle in self.calendar for name in CYCLE_COLUMN_NAMES[cycle]]
        return [f"log({self.name})" if self.log else self.name, *derived]

    @property
    def encoded_width(self) -> int:
        return len(self.encoded_names) if self.calendar else len(self.categories) or 1

    def encode_values(self, values: NDArray[Any], utc_offsets: Floats | float = 0.0) -> Floats:
        """Return the encoded columns of numbers in the file's units, Unix times or category codes."""
        if self.type == "text":
            return np.equal.outer(values, range(self.encoded_width)) * 1.0
        cycles = (encode_cycle(cycle, values + utc_offsets) for cycle in self.calendar)
        return np.column_stack([np.log(values) if self.log else values, *cycles])

    def decode_values(self, block: Matrix) -> NDArray[Any]:
        """Invert `encode_values`. A row with no category indicator has the code -1."""
        if self.type == "text":
            codes = np.full(block.shape[0], -1)
            rows, columns = block.nonzero()
            codes[rows] = columns
            return codes
        values = to_dense(block)[:, 0]
        return _invert_log(values) if self.log else values


def _invert_log(values: Floats) -> Floats:
    """Return exp(values), as the decimal of 12 digits if that has the same logarithm: 3, not 3.0000...04."""
    with np.errstate(all="ignore"):
        exact = np.exp(values)
        factor = 10.0 ** (11 - np.floor(np.log10(exact)))
        rounded = np.round(exact * factor) / factor
        return np.where(np.log(rounded) == values, rounded, exact)


class FileFormat(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The conventions of the training file, which are the defaults for reading new rows."""

    decimal: str | None = "."  # None if the file had only integers.
    thousands: str | None = None
    separator: str | None = None  # None unless an option or an unambiguous cell confirmed `decimal`.
    index_base: Annotated[int, msgspec.Meta(ge=0, le=1)] | None = None  # Only for a LIBSVM file.
    stored_columns: StoredColumns | None = None  # Only for sparse input whose columns are mostly empty.
    sheet: str | None = None  # The worksheet of an .xlsx file.
    columns: tuple[str, ...] = ()  # The training file's columns, which name those of new rows with no header.
    has_serial_numbers: bool = False  # Whether LIBSVM index 0 is the number of a precomputed kernel's row.

    def __post_init__(self) -> None:
        thousands_marks = set(THOUSANDS_MARKS) - {self.decimal}
        if self.decimal not in (None, ".", ",") or self.thousands not in (None, *thousands_marks):
            raise ModelError(f"invalid marks: decimal={self.decimal!r}, thousands={self.thousands!r}")


class Schema(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, dict=True
):
    features: tuple[Feature, ...]
    target: str | None
    task: Task
    classes: tuple[str, ...]
    weight: str | None
    missing: str
    is_sparse: bool = msgspec.field(name="sparse")
    na: tuple[str, ...]  # The `na` option of training, which also applies to new rows.
    file_format: FileFormat | None = None  # None in a version 1 model.
    target_format: Feature | None = None  # Of a regression target that is not a plain number.
    date_format: str | None = None  # The option of training. Each date feature has its own format.

    def __post_init__(self) -> None:
        types = {(feature.type, bool(feature.categories)) for feature in self.features}
        name_lists = [self.feature_names, self.classes, self.na]
        name_lists += [feature.categories for feature in self.features if feature.categories]
        invariants = {
            "features must not be empty": bool(self.features),
            "feature names, levels, classes and na must have no duplicates": all(
                len(set(names)) == len(names) for names in name_lists
            ),
            "text features, and no others, must have levels": all(
                (column_type == "text") == has_categories for column_type, has_categories in types
            ),
            f"{len(self.classes)} classes are invalid for task={self.task!r}": (
                len(self.classes) >= 2 if self.task == "classification" else not self.classes
            ),
            f"target={self.target!r} is invalid for task={self.task!r}": (
                (self.target is None) == (self.task == "unsupervised")
            ),
            f"missing={self.missing!r} is not a policy": self.missing in MISSING_POLICIES,
            "log requires a number, and calendar a date": all(
                (f.type == "number" or not f.log) and (f.type == "date" or not f.calendar)
                for f in (*self.features, self.target_feature)
            ),
            "target_format requires a regression": not self.target_format or self.task == "regression",
            "features must be among the stored columns": not self._stored_columns
            or set(self.input_indices.tolist()) <= set(self._stored_columns.indices),
        }
        for message, holds in invariants.items():
            if not holds:
                raise ModelError(message)

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @cached_property
    def encoded_names(self) -> tuple[str, ...]:
        return tuple(name for feature in self.features for name in feature.encoded_names)

    @cached_property
    def encoded_slices(self) -> dict[str, slice]:
        """The encoded columns of each feature, by name."""
        offsets = accumulate((feature.encoded_width for feature in self.features), initial=0)
        return dict(zip(self.feature_names, starmap(slice, pairwise(offsets)), strict=True))

    @cached_property
    def numeric_mask(self) -> Mask:
        """For each encoded column, whether it is not an indicator of a category or a weekday."""
        mask = np.repeat([f.type != "text" for f in self.features], [f.encoded_width for f in self.features])
        for feature in self.features:
            if feature.calendar:
                names = feature.encoded_names
                mask[self.encoded_slices[feature.name]] = ["=" not in n[len(feature.name) :] for n in names]
        return mask

    @property
    def encoded_width(self) -> int:
        return len(self.numeric_mask)

    @cached_property
    def is_plain_numeric(self) -> bool:
        """Whether a matrix of numbers is its own encoding."""
        return all(feature.type == "number" and not feature.log for feature in self.features)

    @property
    def has_sparse_input(self) -> bool:
        """Whether the training rows were sparse before encoding, and not because of many categories."""
        return self.is_sparse and self.is_plain_numeric

    @property
    def target_feature(self) -> Feature:
        return self.target_format or Feature(self.target or "", "number")

    @property
    def has_log_target(self) -> bool:
        return self.target_feature.log

    def encode_target(self, y: Floats) -> Floats:
        return np.log(y) if self.has_log_target else y

    def decode_target(self, values: Floats) -> Floats:
        """Convert f(x) or encoded targets to the file's units."""
        if not self.has_log_target:
            return values
        if np.isinf(decoded := _invert_log(values)).any():
            raise DataError(
                t"a row's prediction overflows under {Option('log')}; compare it with the training data."
            )
        return decoded

    def decode_rows(self, x: Matrix) -> pd.DataFrame:
        """Convert encoded, unscaled rows back to the table's columns, in the file's units."""
        if self.is_plain_numeric:
            return pd.DataFrame(to_dense(x), columns=list(self.feature_names))
        columns = {}
        for feature in self.features:
            values = feature.decode_values(x[:, self.encoded_slices[feature.name]])
            if feature.type == "text":
                columns[feature.name] = np.array([*feature.categories, ""], dtype=object)[values]
            else:
                columns[feature.name] = FORMATTERS.get(feature.type, np.asarray)(values)
        return pd.DataFrame(columns)

    @property
    def _stored_columns(self) -> StoredColumns | None:
        return self.file_format.stored_columns if self.file_format else None

    @property
    def input_column_count(self) -> int:
        return self._stored_columns.column_count if self._stored_columns else len(self.features)

    @cached_property
    def input_indices(self) -> Indices:
        """The index of each encoded column in the result of `expand_columns`."""
        if not (self.file_format and self._stored_columns):
            return np.arange(self.encoded_width)
        base = 1 if self.file_format.index_base is None else self.file_format.index_base
        return np.array([int(name[1:]) - base for name in self.feature_names])

    def compact_columns(self, x: Matrix) -> Matrix:
        """Convert sparse input of `input_column_count` columns to the model's columns."""
        if not (stored := self._stored_columns):
            return x
        return stored.compact(x)[:, np.searchsorted(stored.indices, self.input_indices)]

    def expand_columns(self, x: Matrix) -> Matrix:
        """Return `x` with the empty columns of the training matrix restored."""
        return expand_columns(x, self.input_indices, self.input_column_count) if self._stored_columns else x
