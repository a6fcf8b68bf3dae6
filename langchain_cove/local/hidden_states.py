"""The chat model's hidden states for a statement that follows its sources.

The hidden states show whether the sources support the statement, most clearly in the middle layers. So the upper
layers never run, and no token is generated. The sources are encoded once, as a shared prefix.
"""

import copy
from functools import lru_cache

import numpy as np
from langchain_core.utils.iter import batch_iterate
from numpy.typing import NDArray

from langchain_cove.local.attention import Generation, enable_ragged_attention, fill_cache, run_forward_pass
from langchain_cove.local.loading import batch_calls, cache_loader, load_pretrained

LAYER_COUNT = 16  # the signal appears in layers 15 and 16 of the default model
_SYSTEM_PROMPT = (
    "You are a strict fact checker. A statement is backed only if every detail of it is in the sources, or follows "
    "from them."
)
_BATCH_SIZE = 8


class HiddenStateEncoder:
    """`encode_statements` maps each (sources, query, preceding text, statement) to one state per statement token."""

    def __init__(self, name: str, device: str | None, int8: bool) -> None:
        self._tokenizer, model = load_pretrained(name, "AutoModelForCausalLM", device, int8)
        enable_ragged_attention(model)
        self._lower_layers = copy.copy(model.model)  # a shallow copy, which shares the chat model's weights
        self._lower_layers._modules = {**model.model._modules, "layers": model.model.layers[:LAYER_COUNT]}
        turns = [{"role": "system", "content": _SYSTEM_PROMPT}, {"role": "user", "content": "\0"}]
        template = self._tokenizer.apply_chat_template(turns, tokenize=False)
        self._system_tokens = self._tokenizer.encode(template.partition("\0")[0])
        self._last_prefix: Generation | None = None
        self._get_prefix = lru_cache(maxsize=4)(self._encode_prefix)
        self.encode_statements = batch_calls(self._encode_statements)

    def _encode_statements(self, inputs: list[tuple[str, str, str, str]]) -> list[NDArray[np.float32]]:
        states = []
        for chunk in batch_iterate(_BATCH_SIZE, inputs):
            batch, spans, length = [], [], 0
            for sources, query, preceding, statement in chunk:
                prefix, generation = self._get_prefix(sources, query), Generation([], updates_cache=False)
                generation.share_cache(prefix, len(prefix.tokens))
                label_tokens = self._tokenize_text(f"(After: {preceding})\nStatement:" if preceding else "Statement:")
                statement_tokens = self._tokenize_text(f" {statement}")
                batch.append((generation, label_tokens + statement_tokens))
                length += len(label_tokens) + len(statement_tokens)
                spans.append(slice(length - len(statement_tokens), length))
            hidden_states = run_forward_pass(self._lower_layers, batch).last_hidden_state[0].float().cpu()
            states += [hidden_states[span].numpy() for span in spans]
        return states

    def _encode_prefix(self, sources: str, query: str) -> Generation:
        text = f"Sources:\n{sources}\n\n" + (f"The statement is from an answer to: {query}\n" if query else "")
        prefix = Generation(self._system_tokens + self._tokenize_text(text))
        if self._last_prefix:
            prefix.share_cache(self._last_prefix, len(self._system_tokens))
        fill_cache(self._lower_layers, prefix)
        self._last_prefix = prefix
        return prefix

    def _tokenize_text(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))


get_encoder = cache_loader(HiddenStateEncoder)
