"""The entry point of `svmcli explain`, which returns a document, a JSON report or a script."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from svmcli.data.dataset import Dataset
from svmcli.errors import Message
from svmcli.explain.document import MAX_ROW_COUNT, TABLE_ROW_COUNT, Block, Paragraph
from svmcli.explain.figure_files import FigureDirectory
from svmcli.explain.fit import ExplainedFit, select_subproblem
from svmcli.explain.json_report import encode_fit, encode_worksheet
from svmcli.explain.number_format import NumberFormatter
from svmcli.explain.outline import build_blocks, build_user_blocks
from svmcli.explain.rendering import render_document
from svmcli.explain.script import build_script
from svmcli.explain.sections.rows import explain_row
from svmcli.explain.sections.user_formulation import explain_user_row
from svmcli.explain.sections.worksheet import build_worksheet
from svmcli.explain.slider import render_formulation_page, render_slider_page
from svmcli.explain.user_fit import UserFit
from svmcli.options import FitOptions, format_with_flags
from svmcli.report.layout import format_json
from svmcli.training.context import build_training_context
from svmcli.utils.runtime import Runtime, limit_blas_threads


@dataclass(frozen=True)
class Explanation:
    text: str
    warnings: Sequence[Message]  # Of training; the dataset has its own.
    figures: dict[Path, bytes] = field(default_factory=dict)
    obsolete_paths: set[Path] = field(default_factory=set)  # Figures of the document's previous version.


def explain_fit(
    dataset: Dataset,
    options: FitOptions,
    runtime: Runtime,
    output_format: str,
    *,
    classes: Sequence[str] = (),
    row_numbers: Sequence[int] = (),
    all_rows: bool = False,
    is_worksheet: bool = False,
    verify_command: str = "svmcli verify DATA",
    figure_directory: FigureDirectory | None = None,
) -> Explanation:
    """Explain one machine, or only the rows with `row_numbers`. No file is written.

    `output_format` is text, markdown, latex, html, json or code. A worksheet prints `verify_command`.
    """
    with limit_blas_threads():
        options = replace(options, solver="osqp")
        context = build_training_context(_strip_source_directory(dataset), options, runtime)
        subproblem = select_subproblem(context, classes, row_numbers)
        fit = (UserFit if options.formulation else ExplainedFit).from_subproblem(context, subproblem)
        warnings = [*context.warnings, *fit.trainer.warnings]
        if output_format == "code" and isinstance(fit, ExplainedFit):
            return Explanation(build_script(fit), warnings)
        if output_format == "json":
            report = (
                encode_worksheet(fit, warnings) if is_worksheet else encode_fit(fit, row_numbers, warnings)
            )
            return Explanation(format_json(report) + "\n", warnings)
        max_row_count = MAX_ROW_COUNT if all_rows or output_format == "html" else TABLE_ROW_COUNT
        blocks: list[Block]
        if is_worksheet:
            blocks = list(build_worksheet(fit, max_row_count, verify_command))
        elif row_numbers:
            blocks = [_build_row_paragraph(fit, row_number) for row_number in row_numbers]
        elif output_format == "html":
            page = render_formulation_page(fit) if isinstance(fit, UserFit) else render_slider_page(fit)
            return Explanation(page, warnings)
        elif isinstance(fit, UserFit):
            blocks = build_user_blocks(fit, max_row_count)
        else:
            blocks = build_blocks(fit, max_row_count)
        if figure_directory is None:
            return Explanation(render_document(blocks, output_format), warnings)
        figure_format = "pdf" if output_format == "latex" else "png"
        figures = figure_directory.render_figures(blocks, figure_format)
        text = render_document(figure_directory.link_figures(blocks, figure_format), output_format)
        return Explanation(text, warnings, figures, figure_directory.find_existing_figures() - figures.keys())


def _build_row_paragraph(fit: ExplainedFit | UserFit, row_number: int) -> Paragraph:
    index = fit.row_numbers.tolist().index(row_number)
    if isinstance(fit, UserFit):
        return Paragraph(explain_user_row(fit, index))
    return Paragraph(explain_row(fit, NumberFormatter.from_fit(fit), index))


def _strip_source_directory(dataset: Dataset) -> Dataset:
    """An explanation is meant to be shared, so it must not reveal the data file's directory."""
    file_name = Path(dataset.source).name
    warnings = (format_with_flags(warning).replace(dataset.source, file_name) for warning in dataset.warnings)
    return replace(dataset, source=file_name, warnings=tuple(warnings))
