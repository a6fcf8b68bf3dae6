"""Totals of model calls and tokens, which distinguish a count of 0 from a count that was not stored."""

from collections import Counter
from dataclasses import dataclass, field

from langchain_cove.runtime.usage import Usage


@dataclass
class TokenTotals:
    """Plain integers, because adding `Usage` objects costs more than parsing a record."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int | None = 0  # None if any row was stored without this field
    unreported_row_count: int = 0  # rows with a model call but no token count
    by_stage: Counter[str] = field(default_factory=Counter)

    @property
    def total(self) -> int:
        return self.input_tokens + self.output_tokens

    def add_usage(self, usage: Usage) -> None:
        self.calls += usage.calls
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        self.unreported_row_count += usage.calls > 0 and not (usage.input_tokens or usage.output_tokens)
        if self.cached_input_tokens is not None and "cached_input_tokens" in usage.model_fields_set:
            self.cached_input_tokens += usage.cached_input_tokens
        else:
            self.cached_input_tokens = None
        for stage, stage_usage in usage.stages.items():
            self.by_stage[stage] += stage_usage.input_tokens + stage_usage.output_tokens
