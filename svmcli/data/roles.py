"""Assignment of columns to roles: target, weight, group and candidate features."""

from collections.abc import Sequence
from dataclasses import dataclass

from svmcli.data.dates import check_date_format
from svmcli.data.problems import ErrorCollector
from svmcli.data.table import Header
from svmcli.errors import DataError, Option, OptionError
from svmcli.options import ColumnOptions
from svmcli.registry import Task
from svmcli.utils.formatting import quote_text

_EXCLUSIVE_OPTIONS = ("target", "weight", "group", "features", "ignore")


@dataclass(frozen=True)
class Roles:
    target: int | None
    weight: int | None
    group: int | None
    features: Sequence[int]
    categorical: frozenset[int]
    screens_features: bool  # Whether identifier and constant columns are excluded.
    key_candidates: Sequence[int]  # The columns to test for repeated keys.
    log: frozenset[int]
    calendar: frozenset[int]
    date_format: str | None


def assign_roles(
    header: Header, options: ColumnOptions, task: Task | None, date_format: str | None = None
) -> Roles:
    errors, columns_by_option = ErrorCollector(), {}
    for option in (*_EXCLUSIVE_OPTIONS, "categorical", "log", "calendar"):
        value = getattr(options, option)
        with errors.collect_errors():
            names = [value] if isinstance(value, str) else value or ()
            columns_by_option[option] = header.require_columns(names, Option(option))
    errors.raise_errors()
    named = {option: columns_by_option[option] for option in _EXCLUSIVE_OPTIONS}
    assigned: dict[int, str] = {}
    for option, columns in named.items():
        for column in columns:
            previous = assigned.setdefault(column, option)
            if previous != option and (option != "ignore" or previous in ("target", "features")):
                raise OptionError(
                    t"{Option(previous)} and {Option(option)} both name {quote_text(header.names[column])}. "
                    t"Remove it from one."
                )
    unassigned = [column for column in range(len(header.names)) if column not in assigned]
    target, weight, group = (next(iter(named[option]), None) for option in ("target", "weight", "group"))
    if task == "unsupervised":
        target = None  # A named target is still excluded from the features.
    elif target is None:
        if not unassigned or max(named["features"], default=-1) > unassigned[-1]:
            raise OptionError(
                t"The last column is a feature, so it cannot be the target. Pass {Option('target')}."
            )
        target = unassigned.pop()
    features = list(dict.fromkeys(named["features"])) or unassigned
    if not features:
        raise DataError(
            t"{header.source} has no feature column. If the separator was misdetected, pass {Option('sep')}."
        )
    if len(set(header.names)) < len(header.names):
        for column in features:
            header.find_column(header.names[column])  # Raises for a duplicate name.
    categorical, log, calendar = (
        frozenset(columns_by_option[name]) for name in ("categorical", "log", "calendar")
    )
    for option, transformed in (("log", log - {target}), ("calendar", calendar)):
        if transformed and (unused := transformed.difference(features)):
            name = header.names[next(iter(unused))]
            raise OptionError(t"{Option(option)} names {quote_text(name)}, which is not a feature.")
    if date_format is not None:
        check_date_format(date_format)
    reserved = {target, weight, group, *named["target"], *named["features"], *categorical, *log, *calendar}
    return Roles(
        target,
        weight,
        group,
        features,
        categorical,
        screens_features=not (options.keep_all or options.features),
        key_candidates=() if options.keep_all else [c for c in range(len(header.names)) if c not in reserved],
        log=log,
        calendar=calendar,
        date_format=date_format,
    )
