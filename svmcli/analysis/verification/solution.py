"""Verifies a solution file against the problem that a dataset and fit options define."""

import itertools
import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from svmcli.analysis.verification.answer import Answer, verify_answer
from svmcli.analysis.verification.conditions import ConditionChecker
from svmcli.analysis.verification.result import MachineVerification, Verification, Violation
from svmcli.data.categories import match_label
from svmcli.data.dataset import Dataset
from svmcli.data.solution_file import SolutionEntry, SolutionFile, WrittenNumber
from svmcli.errors import DataError, Message, Option, OptionError, SvmcliError, join_messages
from svmcli.options import FitOptions
from svmcli.training.context import TrainingContext, build_training_context
from svmcli.training.pipeline import make_qp_trainer
from svmcli.training.user_trainer import UserTrainer
from svmcli.utils.formatting import format_count, quote_text
from svmcli.utils.runtime import Runtime, limit_blas_threads

MAX_RELATIVE_ROUNDING = 0.1  # To the largest multiplier. A coarser answer says too little to be accepted.
MAX_HINT_ROWS = 500  # Each hint repeats the verification under other options.


def verify_solution(
    dataset: Dataset, options: FitOptions, runtime: Runtime, solution: SolutionFile, b: WrittenNumber | None
) -> Verification:
    spec = options.get_machine_spec(dataset.schema.task)
    if not spec.formulation:
        raise OptionError(
            t"{Option('kind', spec.kind)} has no dual problem, and so no multipliers to verify."
        )
    if b and not options.bias:
        if b.value:
            raise OptionError(t"{Option('bias', False)} fixes b = 0; remove it or --b.")
        b = None
    if b and len(dataset.schema.classes) > 2:
        raise OptionError("each pair of classes has its own b; remove --b.")
    with limit_blas_threads():
        result = _verify_in_context(build_training_context(dataset, options, runtime), solution, b)
        if result.is_optimal or len(dataset.y) > MAX_HINT_ROWS:
            return result
        return replace(result, hints=[*result.hints, *_find_hints(result.context, solution, b)])


def _verify_in_context(
    context: TrainingContext, solution: SolutionFile, b: WrittenNumber | None
) -> Verification:
    trainer, entries_by_pair = make_qp_trainer(context), _group_entries(context, solution)
    if isinstance(trainer, UserTrainer) and not trainer.standard_trainer:
        raise OptionError(
            t"this {Option('formulation')} is a general QP, without one multiplier for each row. "
            t"Save its fit, and verify that with --model."
        )
    machines, hints, rounding_error = list[MachineVerification](), list[Message](), 0.0
    for subproblem in context.subproblems:
        context.runtime.report_progress(f"{len(machines):,} of {len(context.subproblems):,} machines")
        checker, entries = ConditionChecker(trainer, subproblem), entries_by_pair.get(subproblem.classes, [])
        answer, column_violations = _build_answer(checker, solution, entries, b)
        machine, factor = verify_answer(checker, answer)
        machines.append(replace(machine, violations=[*column_violations, *machine.violations]))
        rounding_error = max(rounding_error, float(answer.errors.max()))
        if factor != 1 and len(context.subproblems) == 1:
            hints.append(
                f"The multipliers and b were multiplied by {factor:.6g}, to the scaling in which the bound "
                "on alpha is the row's weight."
            )
    return Verification(context, machines, context.options.tol, rounding_error, hints=hints)


def _group_entries(
    context: TrainingContext, solution: SolutionFile
) -> dict[tuple[int, int] | None, list[SolutionEntry]]:
    classes = context.dataset.schema.classes
    if len(classes) <= 2:
        return {context.subproblems[0].classes: solution.entries}
    if not {"negative", "positive"} <= set(solution.columns):
        raise DataError(
            f"{context.dataset.source} has {len(classes):,} classes, and each pair has its own multipliers. "
            f"Name each line's pair in the columns negative and positive of {solution.source}."
        )
    pairs: dict[tuple[str, ...], tuple[int | None, ...]] = {}
    groups: dict[tuple[int, int] | None, list[SolutionEntry]] = {}
    for entry in solution.entries:
        labels = entry.classes or ("", "")
        if labels not in pairs:
            pairs[labels] = tuple(match_label(label, classes) for label in labels)
        negative, positive = pairs[labels]
        if negative is None or positive is None or negative >= positive:
            raise DataError(
                f"{entry.location}: {' and '.join(map(quote_text, labels))} are not a sorted pair of classes."
            )
        groups.setdefault((negative, positive), []).append(entry)
    return groups


def _build_answer(
    checker: ConditionChecker, solution: SolutionFile, entries: list[SolutionEntry], b: WrittenNumber | None
) -> tuple[Answer, list[Violation]]:
    """Also return a violation for each row whose alpha and coefficient contradict each other."""
    if checker.task == "regression" and "coefficient" not in solution.columns:
        raise DataError(
            f"{solution.source}: a regression needs the column coefficient, which holds each row's signed "
            "multiplier (for svr, alpha* - alpha: positive where the target is above f)."
        )
    column = checker.symbol if checker.symbol in solution.columns else "coefficient"
    indices = {number: index for index, number in enumerate(checker.row_numbers.tolist())}
    values, errors, violations = np.zeros(len(indices)), np.zeros(len(indices)), []
    seen_rows: set[int] = set()
    for entry in entries:
        number, row_number = entry.values[column], entry.row_number
        if row_number in seen_rows:
            raise DataError(f"{entry.location}: row {row_number} is listed twice.")
        seen_rows.add(row_number)
        if (index := indices.get(row_number)) is None:
            _check_unused_row(checker.trainer.context.dataset, entry, number.value)
            continue
        values[index], errors[index] = number
        if len(entry.values) == 2:
            violations += _compare_columns(checker, index, entry.values["alpha"], entry.values["coefficient"])
    # A zero, written or not, is as precise as the most precise decimal in the file.
    errors[values == 0] = min(errors[(values != 0) & (errors > 0)], default=0.0)
    largest, tol = np.abs(values).max(), checker.trainer.context.options.tol
    errors = np.maximum(np.minimum(errors, MAX_RELATIVE_ROUNDING * largest), tol * largest)
    return Answer(values * (checker.signs if column == "alpha" else 1.0), errors, b), violations


def _check_unused_row(dataset: Dataset, entry: SolutionEntry, value: float) -> None:
    if entry.row_number > dataset.input_row_count:
        raise DataError(
            f"{entry.location}: there is no row {entry.row_number}; {dataset.source} has "
            f"{format_count(dataset.input_row_count, 'row')}, counted from 1 without the header."
        )
    if value:
        raise DataError(
            f"{entry.location}: row {entry.row_number} is not among this machine's training rows."
        )


def _compare_columns(
    checker: ConditionChecker, index: int, alpha: WrittenNumber, coefficient: WrittenNumber
) -> list[Violation]:
    expected = (
        abs(coefficient.value) if checker.task == "regression" else checker.signs[index] * coefficient.value
    )
    difference, tol = abs(alpha.value - expected), checker.trainer.context.options.tol
    if difference <= alpha.rounding_error + coefficient.rounding_error + tol * abs(expected):
        return []
    message = f"coefficient = {coefficient.value:.6g} implies alpha = {expected:.6g}, not {alpha.value:.6g}."
    return [checker.make_violation("stationarity", index, difference, message)]


def _find_hints(context: TrainingContext, solution: SolutionFile, b: WrittenNumber | None) -> list[Message]:
    """Find the fewest changes from the defaults to a textbook's settings that make the answer optimal."""
    options, classes = context.options, context.dataset.schema.classes

    def is_optimal(changed_context: TrainingContext, changed_b: WrittenNumber | None) -> bool:
        return _verify_in_context(changed_context, solution, changed_b).is_optimal

    if b and b.value and classes and is_optimal(context, b._replace(value=-b.value)):
        return [
            f"The answer is optimal with b = {-b.value:.6g}. Here f(x) = <w, x> + b, and y = +1 is the class "
            f"{quote_text(classes[1])}."
        ]
    changes = _list_textbook_options(context)
    subsets = (itertools.combinations(changes, count) for count in range(1, len(changes) + 1))
    for subset in itertools.chain.from_iterable(subsets):
        settings = {option.name: option.value for option in subset}
        parameters = {name: settings.pop(name) for name in ("C", "gamma") if name in settings}
        with suppress(SvmcliError):
            changed = replace(options, **settings).with_parameters(**parameters)  # type: ignore[arg-type]
            if is_optimal(build_training_context(context.dataset, changed, context.runtime), b):
                reason = " By default the features are standardised first." * ("scale" in settings)
                return [t"The answer is optimal with {join_messages(' ', subset)}.{reason}"]
        context.runtime.check_deadline()
    return []


def _list_textbook_options(context: TrainingContext) -> list[Option]:
    options, given = context.options, context.options.parameters
    is_applicable = {
        Option("kernel", "linear"): options.kernel is None and options.operator is None,
        Option("gamma", 1.0): context.kernel.gamma not in (None, 1.0) and "gamma" not in given,
        Option("C", math.inf): context.spec.has_hard_margin and given.keys().isdisjoint(("C", "lam")),
        Option("scale", False): options.scales_features and not context.scaling.is_identity,
    }
    return [option for option, applies in is_applicable.items() if applies]
