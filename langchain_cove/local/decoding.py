"""Batched greedy decoding, with prefix caching and prompt lookup speculation."""

from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from typing import Any

from langchain_cove.local.attention import Generation, enable_ragged_attention, run_forward_pass
from langchain_cove.runtime.errors import require_extra

with require_extra("local"):
    import torch

_MAX_CACHED_TOKENS = 3000
_MAX_SPECULATIVE_TOKENS = 12


def supports_batching(config: Any) -> bool:
    """Return whether every layer of the model uses plain causal attention, which `BatchDecoder` requires."""
    return (
        config.model_type in ("llama", "qwen2", "qwen3", "mistral", "smollm3", "olmo2", "granite")
        and not getattr(config, "sliding_window", None)
        and getattr(config, "rope_parameters", {}).get("rope_type") != "dynamic"
    )


class BatchDecoder:
    """Decodes all generations in one forward pass per step."""

    def __init__(self, model: Any) -> None:
        enable_ragged_attention(model)
        self._model = model
        self._finished: list[Generation] = []

    def decode_step(self, generations: Sequence[Generation]) -> None:
        """Append to each generation one token, plus the speculative tokens that the model confirms."""
        logit_indices: list[int] = []
        batch, proposals, length = [], [], 0
        for generation in generations:
            if not generation.cached_length:
                self._reuse_prefix(generation, generations)
            proposal = _propose_tokens(generation.tokens, min(6, _MAX_SPECULATIVE_TOKENS // len(generations)))
            new_tokens = generation.tokens[generation.cached_length :] + proposal
            length += len(new_tokens)
            logit_indices += range(length - len(proposal) - 1, length)
            batch.append((generation, new_tokens))
            proposals.append(proposal)
        indices = torch.tensor(logit_indices, device=self._model.device)
        top_tokens = iter(run_forward_pass(self._model, batch, logits_to_keep=indices).logits[0].argmax(-1).tolist())
        for generation, proposal in zip(generations, proposals, strict=True):
            predicted = [next(top_tokens) for _ in range(len(proposal) + 1)]
            accepted_count = _count_common_prefix(proposal, predicted)
            generation.cached_length = len(generation.tokens) + accepted_count
            generation.tokens += predicted[: accepted_count + 1]

    def finish_generation(self, generation: Generation) -> None:
        """Keep the cache for later prompts. Evict the most similar first, so that each prompt template keeps one."""
        finished = self._finished
        while finished and sum(other.cached_length for other in [*finished, generation]) > _MAX_CACHED_TOKENS:
            finished.remove(max(finished, key=lambda other: _count_common_prefix(other.tokens, generation.tokens)))
        finished.append(generation)

    def _reuse_prefix(self, generation: Generation, running: Sequence[Generation]) -> None:
        def count_reusable_tokens(other: Generation) -> int:
            return min(other.cached_length, _count_common_prefix(other.tokens, generation.tokens[:-1]))

        best_match = max([*self._finished, *running], key=count_reusable_tokens)
        if length := count_reusable_tokens(best_match):
            generation.share_cache(best_match, length)


class SequentialDecoder:
    """Decodes one generation at a time with transformers' own cache, for all other architectures."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def decode_step(self, generations: Sequence[Generation]) -> None:
        for generation in generations:
            input_ids = torch.tensor([generation.tokens[generation.cached_length :]], device=self._model.device)
            output = self._model(input_ids, cache=generation.transformers_cache, use_cache=True)
            generation.transformers_cache = getattr(output, "cache", None)
            generation.cached_length = 0 if generation.transformers_cache is None else len(generation.tokens)
            generation.tokens.append(int(output.logits[0, -1].argmax()))

    def finish_generation(self, generation: Generation) -> None:
        generation.transformers_cache = None


def _count_common_prefix(first: list[int], second: list[int]) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def _propose_tokens(tokens: list[int], count: int) -> list[int]:
    """Return the `count` tokens after the previous occurrence of the last bigram: replies mostly copy the prompt."""
    for end in range(len(tokens) - 2, 0, -1):
        if tokens[end] == tokens[-1] and tokens[end - 1] == tokens[-2]:
            return tokens[end + 1 : end + 1 + count]
    return []
