"""A cross-encoder that scores the probability that a passage answers a query."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_MAX_QUERY_TOKENS = 128
_WINDOW_TOKENS, _OVERLAP_TOKENS = 128, 48  # the model was trained on short passages, and misses answers in long ones


@dataclass(frozen=True)
class CrossEncoder:
    """Loads `model` onto `device` on first use."""

    model: str = "cross-encoder/ms-marco-MiniLM-L6-v2"
    device: str | None = None

    def score_relevance(self, query: str, texts: Sequence[str]) -> list[float]:
        """Score each text from 0 to 1. A long text gets the maximum score of its overlapping windows."""
        if not texts:
            return []
        from langchain_cove.local.loading import load_pretrained, run_inference

        tokenizer, model = load_pretrained(self.model, "AutoModelForSequenceClassification", self.device, False)
        scores = {text: run_inference(_score_text, tokenizer, model, query, text) for text in dict.fromkeys(texts)}
        return [scores[text] for text in texts]


def _score_text(tokenizer: Any, model: Any, query: str, text: str) -> float:
    options = {"add_special_tokens": False, "return_offsets_mapping": True, "split_special_tokens": True}
    query_spans, text_spans = tokenizer([query, text], verbose=False, **options)["offset_mapping"]
    query = query[: query_spans[:_MAX_QUERY_TOKENS][-1][1]] if query_spans else ""
    scores = []
    for start in range(0, max(1, len(text_spans) - _OVERLAP_TOKENS), _WINDOW_TOKENS - _OVERLAP_TOKENS):
        spans = text_spans[start : start + _WINDOW_TOKENS]
        window = text[spans[0][0] : spans[-1][1]] if spans else ""
        inputs = tokenizer([query], [window], truncation=True, max_length=512, split_special_tokens=True)
        logits = model(**inputs.convert_to_tensors("pt").to(model.device)).logits
        scores.append(float(logits.cpu().double().sigmoid()))  # on the CPU, because Apple's GPU has no float64
    return max(scores)
