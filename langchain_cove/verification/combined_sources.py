"""Joins a chain's `context` with the sources of one request, without indexing that context again."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from langchain_cove.evidence.passages import PassageIndex, SharedSources, get_passage_index
from langchain_cove.evidence.sources import Source
from langchain_cove.verification.context import interleave_sources


class CombinedSources(SharedSources):
    """The concatenation of `parts`. A `SharedSources` part keeps its index. Citation numbers continue across parts."""

    def __init__(self, *parts: list[Source]) -> None:
        last_numbers = (max((source.number or 0 for source in part), default=0) for part in parts[:-1])
        self._parts = list(zip(parts, accumulate(last_numbers, initial=0), strict=True))
        super().__init__(source for part, offset in self._parts for source in _shift_numbers(part, offset))

    def build_index(self) -> PassageIndex:
        return _CombinedIndex([(get_passage_index(part), offset) for part, offset in self._parts])


class _CombinedIndex(PassageIndex):
    """Merges the results of `indexes` round-robin, because BM25 scores are not comparable between indexes.

    Each index is paired with the offset of its citation numbers.
    """

    def __init__(self, indexes: Sequence[tuple[PassageIndex, int]]) -> None:
        self._indexes = indexes
        self.passages = [passage for index, offset in indexes for passage in _shift_numbers(index.passages, offset)]

    def search(self, text: str, count: int) -> list[Source]:
        rankings = [_shift_numbers(index.search(text, count), offset) for index, offset in self._indexes]
        return interleave_sources(rankings)[:count]


def _shift_numbers(sources: Iterable[Source], offset: int) -> list[Source]:
    return [
        source.model_copy(update={"number": source.number + offset}) if source.number and offset else source
        for source in sources
    ]
