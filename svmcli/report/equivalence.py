"""The report of `equivalence`, as text and JSON."""

from typing import Any

from svmcli.analysis.equivalence import EquivalenceResult, FitSummary, OperatorComparison
from svmcli.report.layout import (
    format_field,
    format_number,
    format_parameters,
    format_table,
    format_truncated_list,
    round_significant,
)
from svmcli.utils.formatting import escape_control_characters, format_count

_LEGEND = {
    "|D-K|": "Relative Frobenius distance of D, computed from the operator, from the Gram matrix K.",
    "difference": "Largest difference between the predictions of the network (dual in K D^-1 K) and the SVM "
    "(dual in K), in the target's units, at the rows and at test points between them.",
    "terms": "Kernel functions in each expansion. The network's coefficients are D^-1 K beta, which are as "
    "sparse as beta only where D = K.",
    "reproducing": "Largest error in <Pf, Pk(., z)> = f(z) at those points, for the SVM's f.",
    "expansion": "Sum of t^2 / kappa over the kernel's eigenfunctions, where f = sum of t * psi.",
}


def build_equivalence_json(result: EquivalenceResult) -> dict[str, Any]:
    context, dataset = result.context, result.context.dataset
    return {
        "target": dataset.schema.target,
        "features": dataset.schema.feature_names,
        "rows": len(dataset.y),
        "loss": context.spec.loss,
        **context.parameters,
        "notes": [*dataset.warnings, *result.warnings],
        "comparisons": list(map(_build_comparison_json, result.comparisons)),
    }


def _build_comparison_json(comparison: OperatorComparison) -> dict[str, Any]:
    return {
        "operator": comparison.name,
        "description": comparison.description,
        "matrix_distance": comparison.matrix_distance,
        "same_matrix": comparison.is_same_matrix,
        "prediction_difference": comparison.prediction_difference,
        "same_machine": comparison.is_same_function,
        "network": _build_summary_json(comparison.network),
        "svm": _build_summary_json(comparison.svm),
        "reproducing_error": comparison.reproducing_error,
        "squared_norm": comparison.squared_norm,
        "expansion_norm": comparison.expansion_norm,
        "eigenfunctions": len(comparison.partial_norms),
    }


def _build_summary_json(summary: FitSummary) -> dict[str, Any]:
    certificate = summary.certificate
    return {
        "terms": summary.term_count,
        "primal": certificate.primal,
        "dual": certificate.dual,
        "gap": certificate.gap,
    }


def format_equivalence_report(result: EquivalenceResult) -> str:
    context, dataset, comparisons = result.context, result.context.dataset, result.comparisons
    gaps = [fit.certificate.gap for comparison in comparisons for fit in (comparison.network, comparison.svm)]
    descriptions = [[comparison.name, comparison.description] for comparison in comparisons]
    header = ["operator", "|D-K|", "difference", "network terms", "SVM terms", "verdict"]
    lines = [
        escape_control_characters(f"Regularization networks against SVMs, on {dataset.schema.target}"),
        "",
        *format_field("Data", f"{dataset.source}: {format_count(len(dataset.y), 'row')}"),
        *format_field("Features", format_truncated_list(dataset.schema.feature_names)),
        *format_field("Parameters", format_parameters({"loss": context.spec.loss, **context.parameters})),
        *format_field("Certificate", f"{len(gaps)} fits; worst relative gap {format_number(max(gaps), 2)}"),
        "",
        *format_table(["operator", "penalty and kernel"], descriptions),
        "",
        "Network against SVM",
        *format_table(header, map(_build_comparison_row, comparisons)),
    ]
    if with_norms := [comparison for comparison in comparisons if comparison.reproducing_error is not None]:
        header = ["operator", "reproducing", "beta'K beta", "expansion", "eigenfunctions"]
        lines += ["", "The kernel's Hilbert space", *format_table(header, map(_build_norm_row, with_norms))]
    return "\n".join([*lines, "", *(line for entry in _LEGEND.items() for line in format_field(*entry))])


def format_verdict(comparison: OperatorComparison) -> str:
    matrices = "D = K" if comparison.is_same_matrix else "D is not K"
    return f"{matrices}, {'same machine' if comparison.is_same_function else 'different machines'}"


def _build_comparison_row(comparison: OperatorComparison) -> list[object]:
    return [
        comparison.name,
        round_significant(comparison.matrix_distance, 2),
        round_significant(comparison.prediction_difference, 2),
        comparison.network.term_count,
        comparison.svm.term_count,
        format_verdict(comparison),
    ]


def _build_norm_row(comparison: OperatorComparison) -> list[object]:
    return [
        comparison.name,
        round_significant(comparison.reproducing_error, 2),
        comparison.squared_norm,
        comparison.expansion_norm,
        len(comparison.partial_norms),
    ]
