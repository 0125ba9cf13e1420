from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from svmcli.data.dataset import build_dataset
from svmcli.errors import LimitError, NoSolutionError
from svmcli.options import FitOptions
from svmcli.training.context import build_training_context
from svmcli.training.pipeline import make_qp_trainer, make_trainer, train_model
from svmcli.training.trainer import WarmStartFitter
from svmcli.utils.runtime import Runtime

ROW_COUNT = 60


def make_context(class_count=2, **options):
    y = np.arange(ROW_COUNT) % class_count
    x = np.random.default_rng(0).normal(size=(ROW_COUNT, 2)) + y[:, None]
    dataset = build_dataset(x, y, None, "classification", classes=tuple("abc"))
    return build_training_context(dataset, FitOptions(**options), Runtime())


def test_only_hyperparameter_variants_share_the_gram_matrix():
    context = make_context()
    variant = context.with_hyperparameters(context.options.with_parameters(C=4))
    assert variant.gram is context.gram
    assert (context.parameters["C"], variant.parameters) == (1, {"C": 4, "lambda": 1 / (8 * ROW_COUNT)})
    assert replace(context, runtime=Runtime(jobs=2)).gram.runtime.jobs == 2


@pytest.mark.parametrize(
    ("kind", "name", "values"), [("svc", "C", [0.1, 1, 30]), ("nu-svc", "nu", [0.9, 0.7, 0.5])]
)
def test_warm_started_fits_match_independent_fits(kind, name, values):
    context = make_context(class_count=3, kind=kind)
    fitter = WarmStartFitter(partial(make_qp_trainer, is_search_step=True), context.subproblems)
    for index, value in enumerate(values):
        options = context.options.with_parameters(**{name: value})
        expected_results = train_model(context.dataset, options).subproblem_results
        results = fitter.iter_results(context.with_hyperparameters(options))
        for actual, expected in zip(results, expected_results, strict=True):
            assert actual.fitted == pytest.approx(expected.fitted, abs=1e-7)
            # Only a warm start sends so small a problem to the working-set route.
            assert actual.solution.route == ("working-set" if index else "whole")


def test_a_failed_fit_keeps_the_previous_warm_start():
    context = make_context(kind="nu-svc", class_weight={"a": 3.0})
    fitter = WarmStartFitter(make_qp_trainer, context.subproblems)

    def fit_nu(nu):
        return list(fitter.iter_results(context.with_hyperparameters(context.options.with_parameters(nu=nu))))

    fit_nu(0.4)
    with pytest.raises(NoSolutionError, match="nu=0.9 is infeasible .* largest feasible nu is 0.5"):
        fit_nu(0.9)
    assert fit_nu(0.45)[0].solution.route == "working-set"


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "nu-svc", "bias": False},
        {"kernel": "poly", "parameters": {"degree": 1, "coef0": -1e-30}},
        {"kind": "rvm"},
        {"kind": "bpm"},
        {"kind": "svc"},
    ],
    ids=str,
)
def test_estimate_memory_is_the_smallest_budget_that_trains(options):
    context = make_context(**options)

    (subproblem,) = context.subproblems
    required = make_trainer(context).estimate_memory(ROW_COUNT)
    trainer = make_trainer(replace(context, runtime=Runtime(memory_bytes=required)))
    trainer.check_limits(subproblem)
    assert np.mean(np.sign(trainer.train(subproblem).fitted) == subproblem.y) > 0.7
    trainer = make_trainer(replace(context, runtime=Runtime(memory_bytes=required - 1)))
    for method in (trainer.check_limits, trainer.train) if required else ():
        with pytest.raises(LimitError):
            method(subproblem)
