"""Call and token counts, and the call budget."""

import threading
from dataclasses import dataclass, field
from typing import Any, Self

from langchain_core.messages.ai import UsageMetadata

from langchain_cove.runtime.errors import BudgetExceeded, ErrorKind
from langchain_cove.runtime.stored import StoredModel


class StageUsage(StoredModel):
    """The model calls and tokens of one stage."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0

    def __add__(self, other: Self) -> Self:
        totals = {name: getattr(self, name) + getattr(other, name) for name in StageUsage.model_fields}
        return self.model_copy(update=totals)


class Usage(StageUsage):
    """The model calls and tokens of a result. Token counts are 0 if the model reports none.

    Attributes:
        calls: Model calls, excluding throttled requests.
        input_tokens: Prompt tokens.
        output_tokens: Reply tokens.
        cached_input_tokens: Prompt tokens that the provider read from its cache.
        stages: The same counts for each stage.
    """

    stages: dict[str, StageUsage] = {}

    @classmethod
    def for_stage(cls, stage: str, usage: StageUsage) -> Self:
        return cls(**usage.model_dump(), stages={stage: usage.model_copy()} if usage.calls else {})

    def __add__(self, other: Self) -> Self:
        total = super().__add__(other)
        total.stages = {
            stage: self.stages.get(stage, StageUsage()) + other.stages.get(stage, StageUsage())
            for stage in self.stages | other.stages
        }
        return total


def get_cached_tokens(metadata: UsageMetadata) -> int:
    """Return the cache reads. langchain-openai prefixes the key with the service tier, as in `flex_cache_read`."""
    details: dict[str, Any] = dict(metadata.get("input_token_details") or {})
    return sum(tokens or 0 for key, tokens in details.items() if key.endswith("cache_read"))


@dataclass
class UsageTracker:
    """Tracks the usage and call budget of one input. Nested calls update it from other threads."""

    max_calls: int
    stages: dict[str, StageUsage] = field(default_factory=dict)
    last_error_kind: ErrorKind = "unusable"
    lock: threading.Lock = field(default_factory=threading.Lock)

    def charge_call(self, stage: str) -> None:
        with self.lock:
            if sum(usage.calls for usage in self.stages.values()) >= self.max_calls:
                raise BudgetExceeded(f"the budget of {self.max_calls} model calls is spent: raise max_calls")
            self.stages.setdefault(stage, StageUsage()).calls += 1

    def refund_call(self, stage: str) -> None:
        with self.lock:
            self.stages[stage].calls -= 1

    def charge_tokens(self, stage: str, metadata: UsageMetadata) -> None:
        with self.lock:
            usage = self.stages.setdefault(stage, StageUsage())
            usage.input_tokens += metadata.get("input_tokens", 0)
            usage.output_tokens += metadata.get("output_tokens", 0)
            usage.cached_input_tokens += get_cached_tokens(metadata)
