"""The HTML page with a slider: one whole document for each value of C, or of ν for a machine without C."""

import base64
import contextlib
import gzip
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import numpy as np
from markupsafe import Markup

from svmcli.errors import NoSolutionError, NotReachedError
from svmcli.explain.document import MAX_ROW_COUNT, Block, Figure, Math
from svmcli.explain.fit import ExplainedFit
from svmcli.explain.number_format import format_exact
from svmcli.explain.outline import build_blocks, build_user_blocks
from svmcli.explain.overview import Overview, render_plot
from svmcli.explain.rendering import get_environment, get_html_components
from svmcli.explain.sections.user_formulation import explain_user_row
from svmcli.explain.user_fit import UserFit
from svmcli.registry import PARAMETERS, POSITIVE
from svmcli.report.layout import format_number
from svmcli.report.plots.chart import render_charts
from svmcli.report.plots.duality import build_objective_chart
from svmcli.training.pipeline import make_qp_trainer
from svmcli.training.trainer import WarmStartFitter

COST_FACTORS = 2.0 ** np.arange(-8, 9)  # Powers of two keep the fractions of a tiny problem simple.
NU_VALUES = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
# A value of C with more digits than the first is rounded to the second before it is solved.
MAX_EXACT_DIGITS, ROUNDED_DIGITS = 8, 4
# With more rows, only the initial frame solves the primal and the dual separately, which is slow.
MAX_COMPARED_ROW_COUNT = 50


def render_slider_page(fit: ExplainedFit) -> str:
    name = "C" if "C" in fit.context.parameters else "nu"
    initial_value = fit.context.parameters[name]
    symbol = PARAMETERS[name].symbol
    fits = dict(sorted(_solve_along_parameter(fit, name).items()))
    objectives = np.array(
        [
            (value, frame_fit.certificate.primal, frame_fit.certificate.dual)
            for value, frame_fit in fits.items()
        ]
    )
    documents, frames = {}, {}
    for value, frame_fit in fits.items():
        fit.context.runtime.report_progress(f"explaining {name} = {value:g}")
        solves_separately = value == initial_value or fit.row_count <= MAX_COMPARED_ROW_COUNT
        try:
            documents[value] = blocks = build_blocks(frame_fit, MAX_ROW_COUNT, solves_separately)
            chart = build_objective_chart(symbol, objectives, value)
            frames[value] = _render_frame(frame_fit, value, blocks, partial(render_charts, [chart], height=3))
        except NoSolutionError, NotReachedError:  # Of the separate solve of the primal.
            if value == initial_value:
                raise
    return _render_page(
        documents[initial_value], list(frames.values()), list(frames).index(initial_value), symbol
    )


def render_formulation_page(fit: UserFit) -> str:
    """Return a page of one frame, without a slider."""
    blocks = build_user_blocks(fit, MAX_ROW_COUNT)
    reasons = [explain_user_row(fit, index) for index in range(fit.row_count)]
    return _render_page(blocks, [_render_blocks(blocks) | render_plot(fit.plot_data, reasons)], 0, "")


def _render_page(blocks: list[Block], frames: list[dict[str, Any]], initial_index: int, symbol: str) -> str:
    compressed = gzip.compress(msgspec.json.encode(frames), compresslevel=6, mtime=0)
    slider = {
        "symbol": (Math(symbol),) if symbol else (),
        "frame": frames[initial_index],
        "frame_count": len(frames),
        "initial_index": initial_index,
        "compressed_frames": Markup(base64.b64encode(compressed).decode()),
    }
    return get_environment("html").get_template("page.html.jinja").render(blocks=blocks, slider=slider)


def _render_frame(
    fit: ExplainedFit, value: float, blocks: list[Block], render_objectives: Callable[[str], bytes]
) -> dict[str, Any]:
    frame = _render_blocks(blocks) | Overview.from_fit(fit).render_components()
    objectives = Figure("objectives", ("The optimum at each value of the slider.",), render_objectives)
    overview = get_html_components().render_overview(
        Markup(frame.pop("summary")), Markup(frame.pop("table")), objectives
    )
    return frame | {"value": str(format_exact(value)), "sections": str(overview) + frame["sections"]}


def _render_blocks(blocks: list[Block]) -> dict[str, Any]:
    """The first figure is that of the machine, which the interactive plot replaces."""
    components = get_html_components()
    index, figure = next((index, block) for index, block in enumerate(blocks) if isinstance(block, Figure))
    return {
        "value": "",
        "introduction": str(components.render_blocks(blocks[:index])),
        "caption": str(components.render_text(figure.caption)),
        "sections": str(components.render_blocks(blocks[index + 1 :])),
    }


def _solve_along_parameter(fit: ExplainedFit, name: str) -> dict[float, ExplainedFit]:
    """Solve outwards from `fit`, with warm starts. Skip values without a certified optimum."""
    initial_value = fit.context.parameters[name]
    values = _select_costs(fit) if name == "C" else NU_VALUES
    make_trainer = partial(make_qp_trainer, is_search_step=True, always_polish=True)
    fitter = WarmStartFitter(make_trainer, [fit.subproblem])
    fits = {initial_value: fit}
    smaller = [value for value in reversed(values) if value < initial_value]
    for sequence in (smaller, [value for value in values if value > initial_value]):
        fitter.start_from(fit.context, [fit.result])
        for value in sequence:
            fit.context.runtime.report_progress(f"solving at {name} = {value:g}")
            options = fit.context.options.with_parameters(lam=None, **{name: value})
            with contextlib.suppress(NoSolutionError, NotReachedError):
                context = fit.context.with_hyperparameters(options)
                (result,) = fitter.iter_results(context)
                fits[value] = ExplainedFit(make_trainer(context), result)
    return fits


def _select_costs(fit: ExplainedFit) -> tuple[float, ...]:
    """Return the values of C other than the fit's own."""
    cost = fit.context.parameters["C"]
    if np.isinf(cost):
        # For C above the largest multiplier, the soft margin equals the hard margin. Three frames show that.
        max_multiplier = np.max(np.abs(fit.certificate.beta) / fit.weights)
        costs = 2.0 ** np.ceil(np.log2(max_multiplier) - 1e-9) / COST_FACTORS[-3] * COST_FACTORS
    else:
        costs = cost * COST_FACTORS[COST_FACTORS != 1]
    return tuple(filter(POSITIVE.contains, map(_shorten_value, costs.tolist())))


def _shorten_value(value: float) -> float:
    is_short = float(format_number(value, MAX_EXACT_DIGITS)) == value
    return value if is_short else float(format_number(value, ROUNDED_DIGITS))
