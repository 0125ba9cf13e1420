"""Verifies a saved model: the options that it records, its training data, and each machine."""

import math
from dataclasses import replace

import numpy as np

from svmcli.analysis.verification.conditions import ConditionChecker
from svmcli.analysis.verification.result import MachineVerification, Verification
from svmcli.analysis.verification.saved_data import (
    find_data_violations,
    find_scaling_violations,
    rebuild_context,
)
from svmcli.analysis.verification.saved_machine import verify_machine
from svmcli.data.dataset import Dataset
from svmcli.errors import Message, ModelError, Option, OptionError
from svmcli.model.model import Model
from svmcli.options import FitOptions
from svmcli.training.context import TrainingContext
from svmcli.training.pipeline import make_qp_trainer, select_runtime
from svmcli.utils.runtime import Runtime, limit_blas_threads

OPTION_TOLERANCE = 1e-5  # Reports print parameters to six digits.


def check_verifiable(model: Model, given: FitOptions) -> None:
    """Raise an error if the model has no certificate, or if an option in `given` contradicts the model."""
    if not all(machine.certificate for machine in model.machines):
        raise ModelError(
            t"a model of {Option('kind', model.kind)} has no certificate to verify: it is not the solution "
            t"of a convex program."
        )
    allows_w = model.kernel.name == "linear" or _get_options(model).operator_spec.null_space_degree
    if not allows_w and any(machine.w is not None for machine in model.machines):
        raise ModelError(f"the model has a w, which the {model.kernel.name} kernel does not allow.")
    formulation = model.options and model.options.formulation
    if formulation and not given.formulation:
        raise OptionError(
            t"the model was fitted with the formulation {formulation.name}, whose code it does not contain; "
            t"pass that file with {Option('formulation')}."
        )
    if given.formulation and not (formulation and formulation.task == given.formulation.task):
        raise OptionError(t"the model was not fitted with this {Option('formulation')}; remove the option.")
    values = model.parameters | vars(model.kernel)
    saved = vars(_get_options(model)) | values | {"kernel": model.kernel.name, "lam": values.get("lambda")}
    names = ["kind", "loss", "operator", "kernel", "bias", "scale", "rank"]
    names += ["class_weight"] if model.options and not isinstance(given.class_weight, dict) else []
    requested = {
        name: getattr(given, name) for name in names if getattr(given, name) != getattr(FitOptions, name)
    }
    for name, value in (requested | dict(given.parameters)).items():
        expected = saved.get(name)
        if isinstance(value, float) and isinstance(expected, float):
            expected = value if math.isclose(value, expected, rel_tol=OPTION_TOLERANCE) else expected
        if value != expected:
            raise OptionError(t"the model was not fitted with {Option(name, value)}; remove the option.")


def verify_model(model: Model, dataset: Dataset, given: FitOptions, runtime: Runtime) -> Verification:
    """Of `given`, only `formulation`, `tol` and, in format 1, `class_weight` have an effect."""
    options = replace(_get_options(model), formulation=given.formulation)
    options = options if given.tol == FitOptions.tol else replace(options, tol=given.tol)
    if model.options or not model.schema.classes:
        return _verify_with_options(model, dataset, options, runtime)
    # Format 1 did not record the class weights.
    results = []
    for class_weight in [given.class_weight] if given.class_weight else [None, "balanced"]:
        results.append(
            _verify_with_options(model, dataset, replace(options, class_weight=class_weight), runtime)
        )
        if results[-1].is_optimal:
            return results[-1]
    hint = t"A format 1 model does not record {Option('class_weight')}; pass it if the fit had it."
    return replace(results[0], hints=[*results[0].hints, hint])


def _get_options(model: Model) -> FitOptions:
    if model.options:
        return model.options
    errors = [
        max(certificate.gap, certificate.kkt_violation)
        for machine in model.machines
        if (certificate := machine.certificate)
    ]
    options = FitOptions(model.kind, model.loss, model.operator, bias=model.bias)
    return replace(
        options,
        kernel=None if options.operator_spec.kernel else model.kernel.name,
        scale=not model.scaling.is_identity,
        tol=max(FitOptions.tol, *errors),
    )


def _verify_with_options(
    model: Model, dataset: Dataset, options: FitOptions, runtime: Runtime
) -> Verification:
    with limit_blas_threads():
        context = rebuild_context(model, dataset, options, select_runtime(dataset, options, runtime))
        row_violations = find_data_violations(model, dataset)
        data_violations = [*row_violations, *find_scaling_violations(model, dataset)]
        machines = [] if row_violations else _verify_machines(model, context)
    hints: list[Message] = []
    if data_violations:
        hints.append("The data must be the training file, with its rows in the same order.")
    if model.is_low_rank:
        hints.append(f"The certificate is for the approximate kernel of rank {options.rank}.")
    return Verification(context, machines, options.tol, None, data_violations, hints)


def _verify_machines(model: Model, context: TrainingContext) -> list[MachineVerification]:
    trainer, results = make_qp_trainer(context), list[MachineVerification]()
    for machine, subproblem in zip(model.machines, context.subproblems, strict=True):
        context.runtime.report_progress(f"{len(results):,} of {len(model.machines):,} machines")
        # From here on, `support` indexes the dataset's rows.
        rows = np.searchsorted(context.dataset.row_numbers, model.row_numbers[machine.support])
        results.append(verify_machine(ConditionChecker(trainer, subproblem), replace(machine, support=rows)))
    return results
