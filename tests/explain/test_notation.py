import numpy as np
import pytest

from svmcli.explain.notation import convert_to_latex, evaluate_formula


def test_evaluation_follows_operator_precedence():
    values = {"aᵢ": np.array([1.0, -2.0]), "b": 3.0}
    assert evaluate_formula("−b² + ½b − Σ aᵢ²/(2b) + Σ |aᵢ − 1|", values) == pytest.approx(
        -9 + 1.5 - 5 / 6 + 3
    )
    assert evaluate_formula("max(0, 1 − yᵢfᵢ)", {"yᵢ": -1.0, "fᵢ": 0.5}) == 1.5


def test_unbalanced_parenthesis_is_rejected():
    with pytest.raises(ValueError, match="cannot parse"):
        evaluate_formula("b)", {"b": 3.0})


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("½‖w‖² + Σ cᵢξ*ᵢ", r"\tfrac{1}{2}\lVert w\rVert^2 + \sum_i c_i \xi^\ast_i"),
        ("βᵢ²/(4cᵢ) ≤ 2.5e-07", r"\frac{\beta_i^2}{4c_i} \le 2.5\cdot 10^{-7}"),
        ("max(0, |Kᵢⱼ| − 1e+12)", r"\max (0, \lvert K_{ij}\rvert - 10^{12})"),
    ],
)
def test_latex_conversion(formula, expected):
    assert convert_to_latex(formula) == expected
