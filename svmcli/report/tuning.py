"""The report of `tune`, as text and JSON."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from svmcli.model.scoring import ScoreReport
from svmcli.options import format_with_flags
from svmcli.registry import PARAMETER_KEY_PREFIX, PARAMETERS, get_parameter_spec
from svmcli.report.fit import build_fit_json, format_fit_report
from svmcli.report.layout import (
    format_field,
    format_number,
    format_parameters,
    format_table,
    format_truncated_list,
    round_significant,
)
from svmcli.training.folds import describe_split
from svmcli.tuning.grid import CHOICE_NAMES, ParameterSet
from svmcli.tuning.results import SearchResult
from svmcli.utils.formatting import format_count, quote_text

MAX_LISTED_CANDIDATES = 20
MAX_LISTED_FAILURES = 3
_CANDIDATE_KEYS = ("score", "deviation", "fold_scores", "failure", "threshold")


def build_tuning_json(result: SearchResult, scores: Mapping[str, ScoreReport]) -> dict[str, Any]:
    fit_report = build_fit_json(result.training_result, scores)
    for machine in fit_report["machines"]:
        machine["vectors"] = len(machine.pop("support_vectors"))
    return {
        "best": _label_parameters(result.best_candidate.parameters),
        "score": result.best_candidate.score,
        "metric": result.metric,
        "positive": result.positive_class,
        "threshold": result.training_result.model.threshold,
        "threshold_metric": result.threshold_metric,
        "threshold_score": result.best_candidate.threshold_score,
        "extended": _label_parameters(result.extensions),
        "folds": result.fold_count,
        "split": _describe_split(result),
        "seconds": result.seconds,
        "grid": [
            {
                **_label_parameters(candidate.parameters),
                "score": candidate.score,
                "deviation": candidate.score_std,
                "fold_scores": candidate.fold_scores,
                "failure": candidate.failure,
                **({"threshold": candidate.threshold} if result.threshold_metric else {}),
            }
            for candidate in result.candidates
        ],
        "fit": fit_report,
    }


def format_tuning_report(result: SearchResult, scores: Mapping[str, ScoreReport]) -> str:
    best, ranked = result.best_candidate, result.ranked_candidates
    used_names = dict.fromkeys(name for grid in result.grids for name in (*grid.choices, *grid.axes))
    names = [name for name in dict.fromkeys([*CHOICE_NAMES, *PARAMETERS, *used_names]) if name in used_names]
    threshold_header = ["threshold"] if result.threshold_metric else []
    header = [*(get_parameter_spec(name).label for name in names), *threshold_header, result.metric, "std"]
    rows = [
        [
            *map(candidate.parameters.get, names),
            *(round_significant(candidate.threshold, 3) for _ in threshold_header),
            candidate.score,
            None if math.isnan(candidate.score_std) else round_significant(candidate.score_std, 2),
        ]
        for candidate in ranked[:MAX_LISTED_CANDIDATES]
    ]
    lines = [
        f"Cross-validation of {format_count(len(result.candidates), 'candidate')} "
        f"in {result.fold_count} folds ({_describe_split(result)}), {result.seconds:.2f} s",
        "",
        *format_table(header, rows),
    ]
    if len(ranked) > len(rows):
        lines.append(f"  ... and {len(ranked) - len(rows):,} more (see --json)")
    lines += ["", *_format_failures(result)]
    if result.extensions:
        added = (
            f"{label} to {', '.join(map(format_number, values))}"
            for label, values in _label_parameters(result.extensions).items()
        )
        lines += format_field(
            "Extended", f"{'; '.join(added)} (the best value was at the end of the default list)"
        )
    lines += format_field("Best", format_candidate(best.parameters))
    score = f"{result.metric} {format_number(best.score)}"
    score += "" if result.positive_class is None else f" for class {quote_text(result.positive_class)}"
    score += ", the mean of the fold scores" if result.search.time_ordered else ""
    lines += format_field("CV score", f"{score} ({'lower' if result.is_loss else 'higher'} is better)")
    if result.threshold_metric:
        score = f"{result.threshold_metric} {format_number(best.threshold_score)}"
        lines += format_field(
            "Threshold",
            f"{format_number(best.threshold)}; {score} if each fold's threshold is chosen without that fold",
        )
    return "\n".join([*lines, "", format_fit_report(result.training_result, scores, with_vectors=False)])


def format_candidate(parameters: ParameterSet) -> str:
    return format_parameters(_label_parameters(parameters)) or "no tunable parameter"


def _format_failures(result: SearchResult) -> list[str]:
    candidates_by_error: dict[str, list[str]] = defaultdict(list)
    for candidate in result.candidates:
        if candidate.failure:
            message = format_with_flags(candidate.failure.message)
            candidates_by_error[message].append(f"({format_candidate(candidate.parameters)})")
    lines = []
    for message, candidates in list(candidates_by_error.items())[:MAX_LISTED_FAILURES]:
        lines += format_field(
            "Failed", f"{format_truncated_list(candidates, MAX_LISTED_FAILURES)}: {message}"
        )
    if omitted_count := sum(map(len, list(candidates_by_error.values())[MAX_LISTED_FAILURES:])):
        lines += format_field("Failed", f"{omitted_count:,} more (see --json)")
    return lines


def _label_parameters(parameters: ParameterSet) -> ParameterSet:
    """The prefix keeps a parameter of a user's formulation distinct from the keys of a candidate."""
    return {
        PARAMETER_KEY_PREFIX * (name in _CANDIDATE_KEYS) + get_parameter_spec(name).label: value
        for name, value in parameters.items()
    }


def _describe_split(result: SearchResult) -> str:
    return describe_split(result.training_result.context.dataset, result.search.time_ordered)
