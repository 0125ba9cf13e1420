"""The outputs of `export`, with warnings on how to use them and where LIBSVM's predictions differ."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from svmcli.data.batches import Batch, BatchReader
from svmcli.errors import DataError, Message, OptionError
from svmcli.model.libsvm_export import LibsvmExporter, is_exported_pair
from svmcli.model.multiclass import count_votes
from svmcli.model.predictor import Predictor
from svmcli.options import ReadOptions
from svmcli.utils.atomic_file import is_replaceable
from svmcli.utils.formatting import format_count, quote_text

_MAX_LISTED_NAMES = 12


@dataclass(frozen=True)
class ModelFiles:
    """An exported model and its range file, which holds the feature scaling for svm-scale."""

    exporter: LibsvmExporter
    output_path: str
    requested_range_path: str | None

    @property
    def default_range_path(self) -> Path | None:
        is_file = self.output_path != "-" and is_replaceable(self.output_path)
        return Path(f"{self.output_path}.range") if is_file else None

    @property
    def range_path(self) -> str | None:
        """None if no range file is written."""
        if self.requested_range_path:
            if self.exporter.model.kernel.name == "precomputed":
                raise OptionError("a precomputed kernel is never scaled; remove --range.")
            return self.requested_range_path
        if not self.exporter.needs_scaling:
            return None
        if self.default_range_path is None:
            raise OptionError(
                "this model scales its features, and LIBSVM keeps the scaling in a separate file. "
                "Name it with --range FILE, or pass -o FILE to get FILE.range as well."
            )
        return str(self.default_range_path)

    def save(self, write_outputs: Callable[[Mapping[str, Iterable[bytes]]], None]) -> list[str]:
        """Write both files through `write_outputs`, remove an obsolete range file, and return warnings."""
        range_path, obsolete_path = self.range_path, self._find_obsolete_range_file()
        contents = {self.output_path: self.exporter.iter_model_lines()}
        write_outputs(contents | ({range_path: self.exporter.iter_range_lines()} if range_path else {}))
        warnings = _build_model_warnings(self.exporter, range_path)
        if obsolete_path:
            obsolete_path.unlink()
            warnings.append(f"Removed {obsolete_path}, the scaling of the model that was replaced.")
        return warnings

    def _find_obsolete_range_file(self) -> Path | None:
        """Return the default range file if it must be removed; raise `OptionError` if it is unrelated.

        That file is not named on the command line, so it is replaced or removed only if it was exported
        with the model that is being replaced.
        """
        path = self.default_range_path
        if path is None or not path.exists():
            return None
        is_rewritten = self.range_path is not None and Path(self.range_path).resolve() == path.resolve()
        if is_exported_pair(Path(self.output_path), path):
            return None if is_rewritten else path
        if self.requested_range_path or (
            is_rewritten
            and path.is_file()
            and path.read_bytes() == b"".join(self.exporter.iter_range_lines())
        ):
            return None
        consequence = "be overwritten" if is_rewritten else "not match the new model"
        raise OptionError(
            f"{path} exists, was not exported with {self.output_path}, and would {consequence}. "
            "Move it, choose another -o, or name the range file with --range."
        )


def build_legend(exporter: LibsvmExporter) -> pd.DataFrame:
    labels = [("label", number, name) for name, number in exporter.labels.items()]
    indices = [("index", *feature) for feature in _number_features(exporter)]
    return pd.DataFrame([*labels, *indices], columns=["part", "number", "name"])


def _number_features(exporter: LibsvmExporter) -> list[tuple[int, str]]:
    return sorted(zip(exporter.column_indices.tolist(), exporter.model.schema.encoded_names, strict=True))


def _build_model_warnings(exporter: LibsvmExporter, range_path: str | None) -> list[str]:
    model, warnings = exporter.model, []
    if any(name != str(number) for name, number in exporter.labels.items()):
        labels = [(number, name) for name, number in exporter.labels.items()]
        warnings.append(f"Labels: {_format_numbered_names(labels)}.")
    if model.kernel.name == "precomputed":
        warnings.append(
            "Each line needs 0:ROW and then every kernel value, zeros too; --data writes such lines."
        )
    else:
        warnings.append(f"Indices: {_format_numbered_names(_number_features(exporter))}.")
        warnings.append(
            f"The model takes scaled rows: scale them with svm-scale -r {shlex.quote(range_path)}, "
            "or write them with --data."
            if exporter.needs_scaling and range_path
            else "The model takes rows in the file's own units, so svm-scale is not needed."
        )
    if model.schema.missing == "mean":
        warnings.append("LIBSVM reads a missing number as 0; --data imputes the mean, as predict does.")
    if model.threshold and not model.has_probabilities:
        warnings.append(f"The exported f is the model's f minus its --threshold, {model.threshold:g}.")
    if exporter.has_shifted_labels:
        warnings.append(_format_shifted_label_warning(exporter))
    elif len(model.machines) > 1:
        warnings.append(
            "Run svm-predict -b 1 to get the most probable class, as predict does."
            if model.has_probabilities
            else "Where votes tie, LIBSVM predicts the last tied class in sorted order; predict may not."
        )
    return warnings


def _format_numbered_names(names: Sequence[tuple[int, str]]) -> str:
    listed = ", ".join(f"{number} is {quote_text(name)}" for number, name in names[:_MAX_LISTED_NAMES])
    return listed if len(names) <= _MAX_LISTED_NAMES else f"{listed}; --legend lists all {len(names):,}"


def _format_shifted_label_warning(exporter: LibsvmExporter) -> str:
    class_weights = exporter.model.class_weights
    ignored = "the class weights" if exporter.model.threshold is None else "--threshold"
    warning = f"svm-predict -b 1 gives predict's probabilities, but its labels ignore {ignored}. "
    if len(exporter.labels) == 2:
        return warning + "Run it without -b 1 to get predict's labels."
    assert class_weights is not None
    factors = ", ".join(
        f"{weight:.6g} for {number}"
        for number, weight in zip(exporter.labels.values(), class_weights, strict=True)
    )
    return warning + f"predict's label has the largest probability × weight: {factors}."


def write_rows(
    exporter: LibsvmExporter,
    data_path: str,
    read_options: ReadOptions,
    stream: BinaryIO,
    with_target: bool,
    missing: str | None,
) -> list[Message]:
    """Write the rows of `data_path` as input for svm-predict, and return warnings.

    A row is dropped only if `missing` is "drop", because that shifts every later prediction by a line.
    """
    schema, predictor = exporter.model.schema, Predictor(exporter.model)
    policy = missing or ("mean" if schema.missing == "mean" else "error")
    reader = BatchReader(data_path, read_options, schema, with_target=with_target, missing=policy)
    mismatched_rows: list[int] = []
    for batch in reader:
        if policy != "drop" and not batch.is_usable.all():
            raise DataError(
                f"{data_path}, row {batch.row_numbers[batch.is_usable.argmin()]}: a category was never seen "
                "in training, or the target is missing. Correct it, or pass --missing drop to omit such rows."
            )
        stream.writelines(exporter.iter_data_lines(batch))
        mismatched_rows += _find_tie_break_mismatches(predictor, batch)
    warnings = list(reader.warnings)
    if exporter.needs_scaling:
        warnings.append("These rows are scaled already: give them to svm-predict without svm-scale.")
    if not with_target:
        warnings.append(
            "Every label is 0, so ignore svm-predict's score; --with-target writes the true labels."
        )
    if mismatched_rows:
        warnings.append(
            f"In {format_count(len(mismatched_rows), 'row')} (first: row {mismatched_rows[0]}) "
            "the votes tie, and svm-predict will give a different class than predict."
        )
    return warnings


def _find_tie_break_mismatches(predictor: Predictor, batch: Batch) -> list[int]:
    """Return the numbers of the rows whose votes tie, and for which LIBSVM selects a different class."""
    class_count = len(predictor.model.schema.classes)
    if class_count < 3 or predictor.model.has_probabilities:
        return []
    row_numbers, mismatches = batch.row_numbers[batch.is_usable], []
    for chunk in predictor.split_rows(len(row_numbers)):
        decisions = predictor.compute_decisions(batch.x[chunk])
        votes, _ = count_votes(decisions, class_count)
        libsvm_classes = class_count - 1 - votes[::-1].argmax(axis=0)
        mismatches += row_numbers[chunk][
            libsvm_classes != predictor.predict_class_indices(decisions)
        ].tolist()
    return mismatches
