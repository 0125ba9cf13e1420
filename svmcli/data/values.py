"""Reading of a number, date or time column under its format, and the errors for its invalid cells."""

import copy
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from svmcli.data.amounts import CURRENCY, Amount, parse_amounts, select_decimal_mark, split_amount
from svmcli.data.cells import OTHER_MARK, PLACEHOLDER, SECONDS_PER_DAY, SECONDS_PER_HOUR, Texts, match_texts
from svmcli.data.dates import (
    DAY_FIRST,
    FISCAL_YEAR,
    MONTH_FIRST,
    NUMERIC_MONTH,
    AmbiguousDateError,
    DateParser,
    parse_serial_date,
    parse_times,
    parse_utc_offset,
)
from svmcli.data.schema import Feature
from svmcli.data.table import Table
from svmcli.errors import DataError, Message, Option, join_messages
from svmcli.utils.arrays import Floats, Mask
from svmcli.utils.formatting import format_count, format_list, quote_text

# The formats of a time column, in which a cell such as 55:38 may be h:mm or m:ss. Model files store them.
_HOURS_MINUTES = "h:mm"
_HOURS_MINUTES_SECONDS = "h:mm:ss"
_TIME_OF_DAY = "h:mm[:ss]"
_MINUTES_SECONDS = "[h:]mm:ss"
_MAX_DURATION = 5 * SECONDS_PER_HOUR  # A column whose median h:mm:ss cell is below this may hold durations.
_MAX_ADVISED_SPELLINGS = 8
_BOOLEANS = {"true": 1.0, "false": 0.0, "": np.nan}


def read_values(table: Table, column: int) -> Floats:
    """Return a column of numbers in any one format, NaN where missing."""
    return ColumnReader(table, column, Feature(table.names[column], "number"), is_training=True).read_values()


@dataclass
class ColumnReader:
    """`read_values` completes `feature` with the format that it detects."""

    table: Table
    column: int
    feature: Feature
    is_training: bool = False
    date_format: str | None = None  # The option.
    advice: Message = ""  # Ends the error for an invalid cell of a file.

    def read_values(self) -> Floats:
        """Return numbers in the file's units, or seconds; NaN where missing."""
        table, column, key = self.table, self.column, (self.column, self.feature.type)
        if key not in table.value_cache:
            read_column = {"number": self._read_numbers, "date": self._read_dates, "time": self._read_times}
            values = read_column[self.feature.type]()
            table.value_cache[key] = self.feature, values
        detected, values = table.value_cache[key]
        if self.is_training:
            self._update_feature(format=detected.format, unit=detected.unit, min_year=detected.min_year)
        if self.feature.log and (is_invalid := values <= 0).any():
            row = is_invalid.argmax()
            raise DataError(
                t"{table.format_location(row, column)}: {values[row]:g} has no logarithm, which "
                t"{Option('log')} requires ({format_count(int(is_invalid.sum()), 'value')} of 0 or less). "
                t"Correct or remove such rows, or fit without {Option('log')} for this column."
            )
        return values

    def read_utc_offsets(self) -> Floats:
        """Return the seconds by which each local time of a date column is ahead of UTC."""
        codes, texts = self.table.factorize_column(self.column)
        return np.array(list(map(parse_utc_offset, texts)), dtype=float)[codes]

    def _update_feature(self, **fields: Any) -> None:
        self.feature = copy.replace(self.feature, **fields)

    def _get_texts(self) -> Texts:
        """Return the distinct texts, with '' for a placeholder such as NULL."""
        texts = self.table.factorize_column(self.column)[1]
        return np.where(match_texts(PLACEHOLDER, texts), "", texts)

    def _locate_first_cell(self, is_selected: Mask) -> tuple[str, int]:
        """Return the location and text of the first cell whose distinct text is selected, and its code."""
        codes, texts = self.table.factorize_column(self.column)
        row = is_selected[codes].argmax()
        return f"{self.table.format_location(row, self.column)}: {quote_text(texts[codes[row]])}", codes[row]

    def _expand_values(self, values: Floats, texts: Texts, fix: Message = "") -> Floats:
        """Return the value of each row from those of the distinct `texts`. Raise for an invalid cell."""
        table, codes = self.table, self.table.factorize_column(self.column)[0]
        if not (is_invalid := ~np.isfinite(values) & (texts != "")).any():
            return values[codes]
        spellings, rows = list(dict.fromkeys(texts[is_invalid])), np.flatnonzero(is_invalid[codes])
        others = f" (and {format_count(len(rows) - 1, 'more invalid cell')}" if len(rows) > 1 else ""
        others += f": {format_list(spellings[1:])})" if len(spellings) > 1 else ")" * bool(others)
        if not fix:
            is_first_or_last = len(rows) == 1 and (
                table.row_numbers[rows[0]] == 1 or rows[0] == len(table) - 1
            )
            fix = "Correct it" + " (if the row holds units or totals, delete it)" * bool(is_first_or_last)
            if self.feature.type == "date" and not np.isfinite(values).any():
                fix = t"{fix}, or describe the dates with {Option('date_format')}"
            elif len(spellings) <= _MAX_ADVISED_SPELLINGS and (
                np.isfinite(values).any() or not self.is_training
            ):
                options = join_messages(" ", [Option("na", text) for text in spellings])
                other = table.select_advice(t"pass {options} to read it as missing", "replace it with NaN")
                fix = t"{fix}, or {other}"
            fix = t"{fix}."
        raise DataError(
            t"{self._locate_first_cell(is_invalid)[0]} is not a {self.feature.type}{others}. "
            t"{fix}{table.select_advice(self.advice)}"
        )

    def _read_numbers(self) -> Floats:
        table, column = self.table, self.column
        values = table.read_numbers(column)
        if np.isinf(values).any() or (self.feature.format and column not in table.numeric_columns):
            values = self._read_amounts()
        else:
            self._check_percentages(values)
        if table.check_numbers:
            table.check_numbers(table, column, values)
        return values

    def _read_amounts(self) -> Floats:
        table, texts = self.table, self._get_texts()
        if not self.is_training and all(text.lower() in _BOOLEANS for text in texts):
            return self._expand_values(np.array([_BOOLEANS[text.lower()] for text in texts]), texts)
        amounts = list(map(split_amount, texts))
        is_dash = table.factorize_column(self.column)[1] == "-"
        if is_dash.any() and any(text.endswith(")") for text in texts):
            advice = table.select_advice(t"pass {Option('na', '-')}", "replace it with NaN")
            raise DataError(
                t"{self._locate_first_cell(is_dash)[0]} may be zero in a column of accounting numbers. "
                t"Write 0, or {advice} if it is missing."
            )
        if table.file_format.thousands in OTHER_MARK:
            decimal, values = table.decimal, parse_amounts(amounts, table.decimal)
        else:
            decimal, values = select_decimal_mark(amounts, self.feature.format or table.decimal)
        if decimal != table.decimal:
            self._update_feature(format=decimal)
        texts[np.isin(values, table.na_numbers)] = ""
        values[texts == ""] = np.nan
        self._check_units(amounts, values)
        fix: Message = ""
        is_present, other = texts != "", OTHER_MARK[decimal]
        is_other_valid = (
            np.isnan(values[is_present]).any()
            and np.isfinite(parse_amounts(amounts, other)[is_present]).all()
        )
        if is_other_valid and not any(amount.unit for amount in amounts):
            fix = table.select_advice(
                t"Correct it, or pass {Option('decimal', other)} if {other!r} is the decimal mark."
            )
        return self._expand_values(values, texts, fix)

    def _check_units(self, amounts: list[Amount], values: Floats) -> None:
        """Record the column's unit. Zero and, in a currency, any number may omit it."""
        table, recorded = self.table, self.feature.unit
        units, is_number = np.array([amount.unit for amount in amounts], dtype=object), np.isfinite(values)
        unit_counts = Counter(units[is_number & (units != "")])
        if not unit_counts:
            return self._check_percentages(values)
        unit = recorded or max(unit_counts, key=unit_counts.__getitem__)
        is_currency = bool(CURRENCY.fullmatch(unit))
        is_unitless = is_number & (units == "") & (values != 0)
        if not (recorded or is_currency) and (
            is_unitless.sum() > unit_counts.total() or not self.is_training
        ):
            values[units != ""] = np.nan  # These are the invalid cells of a column of plain numbers.
            return None
        is_other = is_number & (units != unit) & ((units != "") | (is_unitless & (not is_currency)))
        if is_other.any():
            raise DataError(
                t"{self._locate_first_cell(is_other)[0]} is not in {quote_text(unit)}, the unit of "
                t"{'the other cells' if self.is_training else 'the training column'}. Convert mixed units to "
                t"one.{table.select_advice(self.advice)}"
            )
        self._update_feature(unit=unit)
        return None

    def _check_percentages(self, values: Floats) -> None:
        """A spreadsheet stores 3.4% as 0.034, whereas the model reads it as 3.4."""
        if self.feature.unit == "%" and 0 < np.fmax.reduce(np.abs(values), initial=0) <= 1:
            raise DataError(
                f"{self.table.source}, column {quote_text(self.feature.name)}: the training cells were "
                "percentages, and these numbers may be percentages or fractions. Write them with a % sign."
            )

    def _read_dates(self) -> Floats:
        texts, recorded = self._get_texts(), self.feature.format
        texts = np.array([text.removesuffix(".0") if text[:-2].isdigit() else text for text in texts], object)
        parser = DateParser(texts)

        def count_invalid(date_format: str | None) -> int:
            return int(np.count_nonzero(np.isnan(parser.parse_dates(date_format, None)[0]) & (texts != "")))

        date_format = recorded
        if self.date_format and parser.find_matches(self.date_format).any():
            date_format = self.date_format
        elif self.is_training and parser.has_fiscal_years():
            date_format = FISCAL_YEAR
        elif self.is_training and parser.has_numeric_months():
            date_format = NUMERIC_MONTH
        seconds, min_year = parser.parse_dates(date_format, self.feature.min_year)
        fix: Message = ""
        if invalid_count := np.count_nonzero(np.isnan(seconds) & (texts != "")):
            # The option may describe another column, and new rows may be written in another way.
            detected = self._detect_date_format(parser, date_format)
            if detected and count_invalid(detected) < invalid_count:
                if {date_format, detected} == {DAY_FIRST, MONTH_FIRST} and not self.is_training:
                    fix = t"It is not {date_format}. Correct it, or pass {Option('date_format', detected)}."
                else:
                    date_format = detected
                    seconds, min_year = parser.parse_dates(date_format, self.feature.min_year)
        if not self.is_training:  # In training, such a column is a number.
            is_invalid = np.isnan(seconds)
            seconds[is_invalid] = list(map(parse_serial_date, texts[is_invalid]))
        self._update_feature(format=date_format, min_year=min_year)
        return self._expand_values(seconds, texts, fix)

    def _detect_date_format(self, parser: DateParser, current: str | None) -> str | None:
        try:
            return parser.detect_format()
        except AmbiguousDateError as error:
            if current in error.formats:
                return None
            options = join_messages(" or ", [Option("date_format", name) for name in error.formats])
            raise DataError(
                t"{self._locate_first_cell(error.is_ambiguous)[0]} is ambiguous, and no cell of the "
                t"column shows the order of day, month and year. Pass {options}."
            ) from None

    def _read_times(self) -> Floats:
        """A version 1 model has no format: two fields are h:mm."""
        texts = self._get_texts()
        seconds, field_counts = parse_times(texts)
        if self.is_training:
            codes = self.table.factorize_column(self.column)[0]
            self._update_feature(format=_detect_time_format(seconds[codes], field_counts[codes]))
        time_format, has_two_fields = self.feature.format, field_counts == 2
        is_ambiguous = np.zeros(len(texts), dtype=bool)
        if time_format == _MINUTES_SECONDS:
            seconds = np.where(has_two_fields, seconds / 60, seconds)
        elif time_format == _HOURS_MINUTES_SECONDS:
            is_ambiguous = has_two_fields
        elif time_format == _TIME_OF_DAY:
            is_ambiguous = has_two_fields & (seconds > SECONDS_PER_DAY)
        elif time_format == _HOURS_MINUTES:
            is_duration = (seconds >= SECONDS_PER_HOUR) & (seconds < _MAX_DURATION) & (seconds % 60 > 0)
            is_ambiguous = is_duration & (field_counts == 3)
        is_ambiguous &= seconds > 0  # Both readings of 0:00 are equal.
        if not is_ambiguous.any():
            return self._expand_values(seconds, texts)
        subject, code = self._locate_first_cell(is_ambiguous)
        reason = (
            "the training cells had two fields, read as h:mm. If they were m:ss, write them as h:mm:ss and "
            "fit again; otherwise omit the seconds."
            if time_format == _HOURS_MINUTES
            else f"in a column with h:mm:ss values it may be h:mm or m:ss. Write every cell as h:mm:ss, here "
            f"{texts[code]}:00 or 0:{texts[code]:0>5}."
        )
        raise DataError(f"{subject} is ambiguous: {reason}")


def _detect_time_format(seconds: Floats, field_counts: Floats) -> str:
    two_field, three_field = seconds[field_counts == 2], seconds[field_counts == 3]
    if (field_counts == 1).any() and not len(three_field):
        return _MINUTES_SECONDS
    if not len(three_field):
        return _HOURS_MINUTES if len(two_field) else _TIME_OF_DAY
    if np.median(three_field) >= _MAX_DURATION:
        return _TIME_OF_DAY
    # A duration may omit a zero hour: 55:38 is not a time of day, and 1:02:51 continues its range.
    exceeds_day = SECONDS_PER_DAY < two_field.max(initial=0) < 60 * SECONDS_PER_HOUR
    if exceeds_day and three_field.min() // SECONDS_PER_HOUR == 1:
        return _MINUTES_SECONDS
    return _HOURS_MINUTES_SECONDS
