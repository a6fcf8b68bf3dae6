import asyncio

import pytest

from langchain_cove.providers.base import ModelState, get_adapter_by_name
from langchain_cove.runtime.concurrency import gather
from langchain_cove.runtime.context_window import MIN_BUDGET_TOKENS, TokenBudget
from langchain_cove.runtime.errors import PromptTooLong
from langchain_cove.runtime.retry import Endpoint

PROSE = "The river runs past the old mill. " * 1000  # 8,000 tokens


def make_usage(input_tokens, cached_tokens=0):
    return {"input_tokens": input_tokens, "input_token_details": {"cache_read": cached_tokens}}


@pytest.mark.parametrize(
    ("text", "usage", "is_ollama", "expected"),
    [
        (PROSE, make_usage(8000), True, False),
        (PROSE, make_usage(4096), False, True),
        (PROSE, make_usage(2050), True, True),
        (PROSE[:8700], make_usage(2050), True, False),  # too short for the window that would truncate to this count
        ("120500 " * 700, make_usage(2050), True, True),
        (PROSE, make_usage(25), True, True),  # Ollama dropped a whole message
        (PROSE[:1000], make_usage(25), True, False),  # the prompt fits any context window
        (PROSE, make_usage(25), False, False),  # the remaining tokens may be cached
        (PROSE, make_usage(2000, cached_tokens=6000), False, False),
        (PROSE, make_usage(0), True, False),
        (" " * 50_000 + "-" * 50_000, make_usage(1500), False, False),
        ("河水流过古老的磨坊。" * 2000, make_usage(12_000), True, False),
        ("河水流过古老的磨坊。" * 2000, make_usage(4000), False, True),
    ],
    ids=lambda value: str(value)[:12],
)
def test_truncation_is_detected_from_reported_input_tokens(text, usage, is_ollama, expected):
    adapter = get_adapter_by_name("ollama" if is_ollama else "openai")
    assert adapter.is_prompt_truncated(text, usage, ModelState(Endpoint(is_remote=True))) == expected


@pytest.mark.parametrize(("counts", "expected"), [((1100, 1024), [False, False]), ((1024, 1100), [True, False])])
def test_false_truncation_match_does_not_permanently_shrink_the_window(counts, expected):
    adapter, state = get_adapter_by_name("ollama"), ModelState(Endpoint(is_remote=True))
    assert [
        adapter.is_prompt_truncated(PROSE[: 4 * input_tokens], make_usage(input_tokens), state)
        for input_tokens in counts
    ] == expected
    assert state.context_window is None


def make_model_call(budget, max_tokens, sent_sizes):
    """Return a call that sends `budget.tokens` tokens, and is rejected above `max_tokens`."""

    async def call_model():
        sent_sizes.append(tokens := budget.tokens)
        await asyncio.sleep(0)
        if tokens > max_tokens:
            error = PromptTooLong()
            error.prompt_tokens = tokens
            raise error
        return tokens

    return call_model


async def test_budget_shrinks_until_the_prompt_fits():
    budget, sent_sizes = TokenBudget(9000), []
    assert await budget.call_with_shrinking(make_model_call(budget, 1500, sent_sizes)) == 1000
    assert sent_sizes == [9000, 3000, 1000]


async def test_budget_raises_when_the_minimum_prompt_is_rejected():
    budget, sent_sizes = TokenBudget(900), []
    with pytest.raises(PromptTooLong):
        await budget.call_with_shrinking(make_model_call(budget, 0, sent_sizes))
    assert sent_sizes == [900, 300, MIN_BUDGET_TOKENS]


async def test_concurrent_rejections_shrink_the_budget_once():
    budget = TokenBudget(9000)
    assert await gather(budget.call_with_shrinking(make_model_call(budget, 4000, [])) for _ in range(5)) == [3000] * 5


@pytest.mark.parametrize(("prompt_tokens", "expected"), [(None, 3000), (1500, 500), (90_000, 9000)])
def test_shrink_uses_the_rejected_prompt_size_and_never_grows_the_budget(prompt_tokens, expected):
    budget, error = TokenBudget(9000), PromptTooLong()
    error.prompt_tokens = prompt_tokens
    budget.shrink_budget(error)
    assert budget.tokens == expected
