"""Evaluation of a model's expression over a source's figures."""

from decimal import Decimal

import pytest

from langchain_cove.judges.preprocessing.arithmetic import evaluate_expression
from langchain_cove.judges.preprocessing.numbers import find_numbers

FIGURES = find_numbers("It costs $1,280, less 15%. Sales were 4.2 million and 3.1 million, in five shops.", "en")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("$1,280 × 12", 15360),
        ("1280 * 15 / 100", 192),
        ("1280 * 0.85", 1088),
        ("1280 * (1 + 0.15)", 1472),
        ("4.2 - 3.1", 1_100_000),
        ("1280 / 5", 256),
        ("4.2 million / 5 shops", 840_000),
        ("15% of $1,280", 192),
    ],
)
def test_expression_over_figures_and_constants_is_evaluated(expression, expected):
    assert evaluate_expression(expression, FIGURES)[0] == Decimal(expected)


@pytest.mark.parametrize(
    "expression",
    ["", "1280", "1280 + 99", "12 * 7", "1280 ** 1280", "1280 / (5 - 5)", "len('a') + 1280", "1280 +", "5+" * 99 + "5"],
)
def test_any_other_expression_is_rejected(expression):
    assert evaluate_expression(expression, FIGURES) is None
