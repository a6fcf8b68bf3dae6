"""Batched attention without padding: the new tokens of all prompts are concatenated into one row.

The weights are then read once per step. Only attention is computed per prompt, over that prompt's own KV cache.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langchain_cove.runtime.errors import require_extra

with require_extra("local"):
    import torch
    import transformers
    from torch.nn import functional as F


@dataclass(eq=False)
class Generation:
    """A prompt and its reply so far. `cache[layer]` holds the keys and values of the first `cached_length` tokens."""

    tokens: list[int]
    cached_length: int = 0
    cache: dict[int, torch.Tensor] = field(default_factory=dict)
    transformers_cache: Any = None
    updates_cache: bool = True

    def share_cache(self, other: "Generation", length: int) -> None:
        """Reuse the cache of `other`'s first `length` tokens. The views have no spare capacity, so a write copies."""
        self.cache = {layer: cache[:, :, :, :length] for layer, cache in other.cache.items()}
        self.cached_length = length


def enable_ragged_attention(model: Any) -> None:
    transformers.AttentionInterface.register("cove_ragged", _compute_attention)
    model.set_attn_implementation("cove_ragged")


def run_forward_pass(model: Any, batch: Sequence[tuple[Generation, list[int]]], **options: Any) -> Any:
    """Run `model` on the tokens that follow each generation's cache. The caller advances `cached_length`."""
    tokens = [token for _, new_tokens in batch for token in new_tokens]
    positions = [generation.cached_length + index for generation, new in batch for index in range(len(new))]
    input_ids, position_ids = (torch.tensor([row], device=model.device) for row in (tokens, positions))
    return model(input_ids, position_ids=position_ids, use_cache=False, batch=batch, **options)


class _CacheFilled(Exception):
    """Ends a forward pass whose output is not needed."""


def fill_cache(model: Any, generation: Generation) -> None:
    """Cache the keys and values of `generation`'s remaining tokens. The rest of the last layer does not run."""
    batch = [(generation, generation.tokens[generation.cached_length :])]
    with suppress(_CacheFilled):
        run_forward_pass(model, batch, stop_layer=len(model.layers) - 1)


def _compute_attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    outputs, offset = [], 0
    for generation, tokens in options["batch"]:
        span = slice(offset, offset + len(tokens))
        start, end = generation.cached_length, generation.cached_length + len(tokens)
        cache = generation.cache.get(module.layer_idx)
        if cache is None or cache.shape[3] < end:
            old_cache, cache = cache, key.new_empty(2, 1, key.shape[1], end + 64, key.shape[3])
            if old_cache is not None:
                cache[:, :, :, :start] = old_cache[:, :, :, :start]
            if generation.updates_cache:
                generation.cache[module.layer_idx] = cache
        cache[0, :, :, start:end], cache[1, :, :, start:end] = key[:, :, span], value[:, :, span]
        if module.layer_idx == options.get("stop_layer"):
            raise _CacheFilled
        outputs.append(_attend_causally(query[:, :, span], cache[:, :, :, :end], options.get("scaling")))
        offset += len(tokens)
    return torch.cat(outputs, dim=2).transpose(1, 2), None


def _attend_causally(query: torch.Tensor, cache: torch.Tensor, scale: float | None) -> torch.Tensor:
    """Compute the attention of `query`, whose tokens are the last ones in `cache`."""
    attend = partial(F.scaled_dot_product_attention, key=cache[0], value=cache[1], scale=scale, enable_gqa=True)
    count, start = query.shape[2], cache.shape[3] - query.shape[2]
    if start < count / 2:  # `is_causal` skips the masked blocks, but needs one query per key
        return attend(F.pad(query, (0, 0, start, 0)), is_causal=True)[:, :, start:]
    mask = None if count == 1 else query.new_ones(count, start + count, dtype=torch.bool).tril_(start)
    return attend(query, attn_mask=mask)
