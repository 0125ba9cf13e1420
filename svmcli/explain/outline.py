"""The order of an explanation's sections."""

import numpy as np

from svmcli.explain.document import Block, Figure
from svmcli.explain.fit import ExplainedFit, ExplainedRows
from svmcli.explain.number_format import NumberFormatter
from svmcli.explain.primal_dual import PrimalDualComparison
from svmcli.explain.sections.bias import build_bias_section
from svmcli.explain.sections.data import build_data_section
from svmcli.explain.sections.derivation import build_derivation_section
from svmcli.explain.sections.duality import build_duality_section
from svmcli.explain.sections.function import build_function_blocks
from svmcli.explain.sections.introduction import build_introduction, describe_figure
from svmcli.explain.sections.losses import build_loss_section
from svmcli.explain.sections.rows import build_row_section, sample_rows
from svmcli.explain.sections.user_formulation import build_user_sections
from svmcli.explain.user_fit import UserFit
from svmcli.report.plots.model import render_model_figure, select_features
from svmcli.utils.arrays import Indices


def build_blocks(fit: ExplainedFit, max_row_count: int, solves_separately: bool = True) -> list[Block]:
    """`solves_separately` adds OSQP's independent solves of both problems, which take most of the time."""
    formatter = NumberFormatter.from_fit(fit)
    comparison = PrimalDualComparison(fit)
    return [
        *_build_opening(fit, np.sort(sample_rows(fit, max_row_count))),
        *build_derivation_section(comparison),
        *build_duality_section(comparison, formatter, solves_separately),
        *build_row_section(fit, formatter, max_row_count),
        *build_bias_section(fit, formatter, max_row_count),
        *build_function_blocks(fit, formatter),
        *build_loss_section(fit, formatter),
    ]


def build_user_blocks(fit: UserFit, max_row_count: int) -> list[Block]:
    indices = np.sort(np.random.default_rng(0).permutation(fit.row_count)[:max_row_count])
    return [*_build_opening(fit, indices), *build_user_sections(fit, indices)]


def _build_opening(fit: ExplainedRows, indices: Indices) -> list[Block]:
    """`indices` are the rows that the table of the data lists."""
    figure = Figure(
        "fit",
        describe_figure(fit),
        lambda figure_format: render_model_figure(fit.plot_data, select_features(fit.model), figure_format),
    )
    return [*build_introduction(fit, "primal and dual"), figure, *build_data_section(fit, indices)]
