"""What both HTML pages show of one solution: its chart, summary, row table and the reason for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from svmcli.explain.document import Cell, Math, Number, Table, Text
from svmcli.explain.fit import ExplainedFit, get_bias_interval
from svmcli.explain.notation import SYMBOLS
from svmcli.explain.number_format import ZERO_TOLERANCE, NumberFormatter, format_decimal
from svmcli.explain.primal_dual import compute_relative_gap
from svmcli.explain.rendering import get_html_components
from svmcli.explain.sections.rows import Column, explain_row, select_slack_symbols
from svmcli.report.plots.model_chart import build_model_chart
from svmcli.report.plots.plot_data import PlotData

OBJECTIVE_DIGITS = 8


@dataclass(frozen=True)
class Overview:
    plot_data: PlotData
    formatter: NumberFormatter
    columns: Sequence[Column]  # Of the row table, after the row number.
    reasons: Sequence[Text]
    statuses: Sequence[str]  # Empty for a machine that does not distinguish free and bounded vectors.

    @classmethod
    def from_fit(cls, fit: ExplainedFit) -> Self:
        formatter = NumberFormatter.from_fit(fit)
        measure = fit.formulas.measure[1]
        multiplier = "αᵢ" if fit.dual_symbols == ["αᵢ"] else "βᵢ"
        columns: list[Column] = [
            ((Math(measure),), list(map(formatter.format_decision, fit[measure]))),
            ((Math(multiplier),), list(map(formatter.format_multiplier, fit[multiplier]))),
        ]
        # At most one of a row's slack variables is positive.
        if slacks := select_slack_symbols(fit.formulas):
            total = " + ".join(slacks)
            columns.append(((Math(total),), list(map(formatter.format_decision, fit[total]))))
        reasons = [explain_row(fit, formatter, index) for index in range(fit.row_count)]
        return cls(fit.plot_data, formatter, columns, reasons, fit.statuses.tolist() if fit.is_sparse else [])

    def render_components(
        self, primal: float | None = None, limits: Sequence[tuple[float, float]] = ()
    ) -> dict[str, Any]:
        """Return `render_plot`'s result, and the HTML of the summary and of the table.

        `primal` is the optimum of a separately solved primal. `limits` is as in `build_model_chart`.
        """
        components = get_html_components()
        return render_plot(self.plot_data, self.reasons, limits) | {
            "summary": str(components.render_summary(self._build_summary(primal))),
            "table": str(components.render_table(self._build_table())),
        }

    def _build_table(self) -> Table:
        row_numbers = self.plot_data.row_numbers.tolist()
        columns = [(("row",), [Number(str(number)) for number in row_numbers]), *self.columns]
        if self.statuses:
            columns.append((("status",), [(status,) for status in self.statuses]))
        titles, cells = zip(*columns, strict=True)
        return Table(titles, list(zip(*cells, strict=True)), row_numbers)

    def _build_summary(self, primal: float | None) -> list[tuple[str, Cell]]:
        model = self.plot_data.model
        formatter = self.formatter
        scale = self.plot_data.decision_scale
        machine = model.machines[0]
        assert machine.certificate
        primal = machine.certificate.primal if primal is None else primal
        dual = machine.certificate.dual
        # An optimum of 0, as when a tube holds every row, has no relative gap.
        is_zero = not len(machine.support) and abs(primal) <= ZERO_TOLERANCE * formatter.decision_scale
        gap = 0.0 if is_zero else compute_relative_gap(primal, dual)
        entries: list[tuple[str, Cell]] = [
            ("primal", formatter(primal, OBJECTIVE_DIGITS)),
            ("dual", formatter(dual, OBJECTIVE_DIGITS)),
            ("relative gap", format_decimal(gap, 1)),
            ("b", formatter.format_decision(machine.b * scale)),
        ]
        if model.bias and (interval := get_bias_interval(machine)):
            lower, upper = (formatter.format_decision(value * scale) for value in interval)
            entries.append(("interval of b", Number(f"[{lower}, {upper}]")))
        if name := model.spec.multiplier_name:
            entries.append((SYMBOLS[name], formatter.format_decision(machine.diagnostics[name])))
        if self.statuses:
            free_count, bounded_count = map(self.statuses.count, ("free", "bounded"))
            entries.append(("support vectors", (f"{free_count} free, {bounded_count} bounded",)))
        return entries


def render_plot(
    data: PlotData, reasons: Sequence[Text], limits: Sequence[tuple[float, float]] = ()
) -> dict[str, Any]:
    """Return the input of `page.selection.js`."""
    render_text = get_html_components().render_text
    return {
        "chart": build_model_chart(data, limits).to_dict(),
        "row_numbers": data.row_numbers.tolist(),
        "reasons": [str(render_text(reason)) for reason in reasons],
    }
