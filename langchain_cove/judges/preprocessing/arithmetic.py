"""Evaluation of a model's arithmetic expression over the figures of a text. Models calculate unreliably."""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Self

from langchain_cove.judges.preprocessing.case import Excerpt, PreprocessedCase
from langchain_cove.judges.preprocessing.numbers import NumericValue, find_numbers, mask_numbers
from langchain_cove.judges.preprocessing.plain_text import Line, format_lines

_MAX_EXPRESSION_CHARS, _MAX_NUMBER_COUNT, _MAX_COUNT = 120, 3, 9
_MAX_PRECEDING_CHARS, _MAX_FIGURES_CHARS = 200, 700
_OPERATORS: dict[type, Callable[[Decimal, Decimal], Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_CONSTANTS = frozenset(map(Decimal, [1, 2, 3, 4, 7, 12, 24, 52, 60, 100, 365, 1000]))  # counts and unit conversions
_PERCENT_OF = re.compile(r"% *(?:of|[*×])")
_UNITS = re.compile(r"[^\W\d]+|[$€£%,]")  # a scale word too, because `resolve_literal` restores a figure's scale


@dataclass
class Calculation:
    """The `numbers` of a statement that its sources lack, and the equations that derive them from `figures_text`."""

    case: PreprocessedCase
    figures_text: str
    numbers: list[NumericValue]
    _equations: list[str] = field(default_factory=list)
    _operands: set[NumericValue] = field(default_factory=set)

    @classmethod
    def from_case(cls, case: PreprocessedCase) -> Self | None:
        """Return None if the statement lacks no amount, or has a missing literal that arithmetic cannot give."""
        if not (case.has_sources and case.missing_numbers) or case.has_missing_code:
            return None
        # The request may give a quantity, as in "What do 5 nights cost?".
        query = f"\n{case.query}" if find_numbers(case.query, case.language) else ""
        # Beside a larger number, a count such as "two adults" is left to the NLI model.
        numbers = [number for number in case.new_numbers if not _is_count(number)] or case.new_numbers
        is_calculable = all(number.amounts for number in numbers) and 0 < len(numbers) <= _MAX_NUMBER_COUNT
        masked = (mask_numbers(case.statement, [number], case.language) for number in numbers)
        if not is_calculable or case.statement in masked:  # a number in words cannot be masked
            return None
        return cls(case, figures + query, numbers) if (figures := _select_figures(case)) else None

    @property
    def has_difference(self) -> bool:
        return any(sign in equation for equation in self._equations for sign in "-−")

    def mask_statement(self, numbers: Sequence[NumericValue]) -> str:
        """Return the statement with X for each of `numbers`."""
        return mask_numbers(self.case.statement, numbers, self.case.language)

    def add_preceding_text(self, statement: str) -> str:
        """Prepend the preceding sentence, which may name the operands."""
        return f"{self.case.before[-_MAX_PRECEDING_CHARS:]} {statement}".strip()

    def add_equation(self, expression: str, number: NumericValue) -> bool:
        """Record `expression` and return True if its value rounds to `number`. A difference may have either sign."""
        figures = find_numbers(self.figures_text, self.case.sources.language)
        if not (evaluated := evaluate_expression(expression, figures)):
            return False
        value, operands = evaluated
        if not number.is_match(replace(number, values=frozenset([value, abs(value)]), parts=frozenset())):
            return False
        amount = max(number.unscaled or number.amounts, key=abs)
        self._equations.append(f"{expression} = {amount:,f}.")
        self._operands |= operands
        return True

    def build_excerpt(self) -> Excerpt:
        """Return the source lines that hold the operands, with their neighbours and the request."""
        sources = self.case.sources
        values = {value for operand in self._operands for value in operand.values}
        lines = [
            line
            for line in sources.lines
            if line.text in self.figures_text
            and any(values & figure.values for figure in find_numbers(line.text, sources.language))
        ]
        query = [self.case.query] if self.case.query and self.figures_text.endswith(self.case.query) else []
        return Excerpt(" ".join([*query, sources.format_with_neighbours(lines)]), lines)

    def add_equations(self, excerpt: Excerpt) -> str:
        return " ".join([excerpt.text, *self._equations])


def _select_figures(case: PreprocessedCase) -> str:
    """Return short sources whole, and otherwise their top-ranked lines that have a number, to save time."""
    sources, selected = case.sources, list[Line]()
    if len(sources.text) <= _MAX_FIGURES_CHARS:
        return sources.text
    for line in sources.rank_lines(f"{case.before} {case.statement}"):
        if find_numbers(line.text, sources.language) and len(format_lines([*selected, line])) <= _MAX_FIGURES_CHARS:
            selected.append(line)
    return sources.format_with_neighbours(selected, _MAX_FIGURES_CHARS)


def _is_count(number: NumericValue) -> bool:
    return number.is_derivable and all(amount <= _MAX_COUNT for amount in number.amounts)


def evaluate_expression(expression: str, figures: Sequence[NumericValue]) -> tuple[Decimal, set[NumericValue]] | None:
    """Return the value of `expression`, and those of `figures` that are its operands.

    The expression is parsed, and never executed. Units are ignored. Return None if it has anything but `+ - * /`,
    parentheses, `figures` and `_CONSTANTS`, if it has no operator or no figure, or if it divides by zero.
    """
    operands = set[NumericValue]()

    def resolve_literal(literal: Decimal) -> Decimal:
        for figure in figures:
            if literal in figure.amounts or literal in figure.unscaled:  # 4.2 stands for "4.2 million"
                operands.add(figure)
                return literal if literal in figure.amounts else figure.amounts[0]
        for figure in figures:
            if figure.amounts and figure.parts & {100 * literal, 100 * abs(1 - literal)}:  # 15% as 0.15, 0.85 or 1.15
                operands.add(figure)
                return literal
        if literal not in _CONSTANTS:
            raise ValueError(f"{literal} is neither a figure nor a constant")
        return literal

    def evaluate_node(node: ast.expr) -> Decimal:
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            return _OPERATORS[type(node.op)](evaluate_node(node.left), evaluate_node(node.right))
        if isinstance(node, ast.Constant) and type(node.value) in (int, float):
            return resolve_literal(Decimal(str(node.value)))
        raise ValueError(f"{type(node).__name__} is not allowed")

    if len(expression) > _MAX_EXPRESSION_CHARS:
        return None
    try:
        operators_only = _UNITS.sub("", _PERCENT_OF.sub("/ 100 *", expression)).translate(str.maketrans("×÷−", "*/-"))
        tree = ast.parse(operators_only.strip(), mode="eval").body
        value = evaluate_node(tree)
    except (SyntaxError, ValueError, ArithmeticError):
        return None
    return (value, operands) if operands and isinstance(tree, ast.BinOp) else None
