"""A natural language inference (NLI) model, which scores whether a premise entails or contradicts a hypothesis."""

import copy

from langchain_cove.local.loading import batch_calls, cache_loader, load_pretrained
from langchain_cove.runtime.errors import SetupError, require_extra

with require_extra("local"):
    import torch

_MAX_TOKENS = 512
_MAX_BATCH_SIZE = 8
_MAX_PADDING_RATIO = 1.15


class NLIModel:
    """`score_pairs(pairs)` returns the entailment and contradiction probabilities of each (premise, hypothesis)."""

    def __init__(self, name: str, device: str | None, int8: bool) -> None:
        self._tokenizer, self._model = load_pretrained(name, "AutoModelForSequenceClassification", device, int8)
        self._labels = {label.lower(): index for index, label in self._model.config.id2label.items()}
        if "entailment" not in self._labels:
            raise SetupError(f"{name} is not an NLI model: its labels are {sorted(self._labels)}")
        for layer in list(self._model.modules()):
            if getattr(layer, "share_att_key", False) and not isinstance(layer.key_proj, _CachedProjection):
                layer.query_proj = _CachedProjection(layer.query_proj, 2 * layer.pos_ebd_size)
                layer.key_proj = _CachedProjection(layer.key_proj, 2 * layer.pos_ebd_size)
        self._length_tokenizer = copy.deepcopy(self._tokenizer)  # truncation is tokenizer state, and not thread-safe
        self.score_pairs = batch_calls(self._score_pairs)

    def _score_pairs(self, pairs: list[tuple[str, str]]) -> list[tuple[float, float]]:
        options = {"truncation": "only_first", "max_length": _MAX_TOKENS, "split_special_tokens": True}
        encodings = [self._tokenizer(*pair, **options) for pair in pairs]
        scores: dict[int, tuple[float, float]] = {}
        for indices in _group_by_length([len(encoding["input_ids"]) for encoding in encodings]):
            inputs = self._tokenizer.pad([encodings[index] for index in indices], return_tensors="pt")
            rows = self._model(**inputs.to(self._model.device)).logits.float().softmax(dim=1).tolist()
            for index, row in zip(indices, rows, strict=True):
                contradiction = row[self._labels["contradiction"]] if "contradiction" in self._labels else 0.0
                scores[index] = row[self._labels["entailment"]], contradiction
        return [scores[index] for index in range(len(pairs))]

    def is_too_long(self, hypothesis: str) -> bool:
        """Return whether `hypothesis` exceeds half of the context window. Only premises are ever truncated."""
        return len(self._length_tokenizer.encode(hypothesis)) > _MAX_TOKENS // 2


class _CachedProjection(torch.nn.Module):
    """Caches DeBERTa's projection of its position embeddings, which otherwise takes a third of a pair's time."""

    def __init__(self, layer: torch.nn.Module, position_count: int) -> None:
        super().__init__()
        self.layer, self._position_count = layer, position_count
        self._cache: tuple[torch.Tensor, torch.Tensor] | None = None

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.shape[:2] != (1, self._position_count):
            return self.layer(inputs)  # type: ignore[no-any-return]
        if self._cache is None or not torch.equal(self._cache[0], inputs):  # a text can have the embeddings' shape
            self._cache = inputs, self.layer(inputs)
        return self._cache[1]


def _group_by_length(lengths: list[int]) -> list[list[int]]:
    """Group the indices of `lengths` into batches that need little padding."""
    groups: list[list[int]] = []
    for index, length in sorted(enumerate(lengths), key=lambda item: item[1]):
        if not groups or len(groups[-1]) == _MAX_BATCH_SIZE or length > _MAX_PADDING_RATIO * lengths[groups[-1][0]] + 8:
            groups.append([])
        groups[-1].append(index)
    return groups


get_nli_model = cache_loader(NLIModel)
