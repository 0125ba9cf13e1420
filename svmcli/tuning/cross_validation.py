"""`fit --cv`: the score report of one set of options, on the folds that `tune` would use."""

from dataclasses import dataclass, replace

from svmcli.data.dataset import Dataset
from svmcli.errors import Message, Option
from svmcli.model.decision_rule import resolve_positive_class
from svmcli.model.predictor import Predictor
from svmcli.model.scoring import Scorer, ScoreReport, build_score_report, build_score_warnings
from svmcli.options import FitOptions
from svmcli.training.folds import Fold, build_fold_warnings, describe_split
from svmcli.training.pipeline import select_runtime, train_model
from svmcli.tuning.evaluation import CANDIDATE_ERRORS
from svmcli.utils.runtime import Runtime


@dataclass(frozen=True)
class CrossValidationResult:
    report: ScoreReport
    warnings: list[Message]


def cross_validate(
    dataset: Dataset, options: FitOptions, folds: list[Fold], runtime: Runtime
) -> CrossValidationResult:
    """Each fold is an ordinary fit, so its scaling, imputation and defaults see only its training rows."""
    options = fix_positive_class(options, dataset)
    runtime = select_runtime(dataset, options, runtime, len(folds))
    target_offset = float(dataset.file_y.mean())
    scorers: list[Scorer] = []
    for number, fold in enumerate(folds, 1):
        runtime.report_progress(f"fold {number:,} of {len(folds):,}")
        try:
            model = train_model(dataset.take(fold.train_indices), options, runtime).model
            test_set = dataset.take(fold.test_indices)
            scorer = Scorer.from_dataset(Predictor(model, runtime), test_set, target_offset=target_offset)
        except CANDIDATE_ERRORS as error:
            raise type(error)(t"fold {number} of {Option('cv', len(folds))}: {error}") from None
        if scorers:  # The report needs one model, so memory does not grow with the fold count.
            scorer.predictor, scorer.model = scorers[0].predictor, scorers[0].model
        scorers.append(scorer)
    report = build_score_report(scorers, options.time_ordered)
    report |= {"folds": len(folds), "split": describe_split(dataset, options.time_ordered)}
    warnings = build_score_warnings(report, "In cross-validation, the model")
    return CrossValidationResult(report, [*build_fold_warnings(dataset, options.time_ordered), *warnings])


def fix_positive_class(options: FitOptions, dataset: Dataset) -> FitOptions:
    """Name the positive class of all rows, because a fold's own minority can be the other class."""
    index = resolve_positive_class(options, dataset)
    return options if index is None else replace(options, positive=dataset.schema.classes[index])
