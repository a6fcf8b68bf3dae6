"""Token estimates without a tokenizer, and the budget that shrinks an oversized prompt."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from langchain_cove.runtime.errors import PromptTooLong

T = TypeVar("T")

MIN_BUDGET_TOKENS = 200
MIN_WINDOW_TOKENS = 1024
UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_MIN_TOKEN_PATTERN = re.compile(
    rf"[{UNSPACED_SCRIPTS}]{{1,4}}|[^\W\d_{UNSPACED_SCRIPTS}][^\s\d{UNSPACED_SCRIPTS}]*|\d{{1,3}}"
)
_TRUNCATION_RATIO = 0.85


def estimate_tokens(text: str) -> int:
    """Return an estimate of the token count of `text` that is conservative (high) for any script."""
    return len(text.encode(errors="replace")) // 3 + 1


def exceeds_token_count(text: str, token_count: int) -> bool:
    """Return whether even a lower bound on the tokens of `text` is clearly above `token_count`. Zero means unknown."""
    if not token_count or estimate_tokens(text) <= max(token_count, MIN_WINDOW_TOKENS):
        return False
    matches = _MIN_TOKEN_PATTERN.finditer(text)
    return next(islice(matches, int(token_count / _TRUNCATION_RATIO), None), None) is not None


@dataclass
class TokenBudget:
    """The tokens that the variable part of a prompt may use. It shrinks when a provider rejects a prompt's length."""

    tokens: int

    def shrink_budget(self, error: PromptTooLong) -> None:
        """Lower the budget to a third of the rejected prompt, but not below `MIN_BUDGET_TOKENS`."""
        rejected_tokens = error.prompt_tokens or self.tokens
        self.tokens = min(self.tokens, max(MIN_BUDGET_TOKENS, rejected_tokens // 3))

    async def call_with_shrinking(self, call: Callable[[], Awaitable[T]]) -> T:
        """Await `call`, which builds its prompt from `tokens`, until the prompt fits or the budget cannot shrink."""
        while True:
            tokens = self.tokens
            try:
                return await call()
            except PromptTooLong as error:
                self.shrink_budget(error)
                if self.tokens >= tokens:
                    raise
