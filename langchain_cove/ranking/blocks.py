"""Blocks: sets of items that are ranked together, and the orderings in which calls present them."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from langchain_cove.ranking.votes import Sample, select_votes

# An echo is a reply that copies the prompt order. This many echoes, with no vote, indicate that a block's items are
# tied. Fewer can occur by chance if the model echoes occasionally.
_MIN_ECHO_COUNT = 4
# The fraction of `target_votes` that a block needs as successful replies for its failed calls to be tolerated.
_MIN_VOTE_FRACTION = 0.75


@dataclass
class RankingCall:
    """One scheduled call and its outcome."""

    shown: list[int]
    repeat_count: int = 0  # the number of earlier calls with the same `shown` ordering
    sample: Sample | None = None
    was_refused: bool = False  # the model responded, but did not rank the items
    has_failed: bool = False  # the call raised an error, or its reply was unparsable or truncated

    def record_reply(self, ranked: list[int], relevant: list[int] | None = None) -> None:
        """Set `sample` from `ranked` and `relevant`, which hold indices into `shown`."""
        relevant_items = None if relevant is None else [self.shown[index] for index in relevant]
        self.sample = Sample(self.shown, [self.shown[index] for index in ranked], relevant_items)


@dataclass(eq=False)
class ItemBlock:
    """Items that are sampled together, in successive `orderings`, until there are `target_votes` votes."""

    items: list[int]
    orderings: Iterator[list[int]]
    target_votes: int
    calls: list[RankingCall] = field(default_factory=list)

    @property
    def samples(self) -> list[Sample]:
        """The parsed replies in scheduling order, so that results do not depend on completion order."""
        return [call.sample for call in self.calls if call.sample]

    @property
    def votes(self) -> list[Sample]:
        return select_votes(self.samples)

    @property
    def echoes(self) -> list[Sample]:
        """All `samples` if there are at least `_MIN_ECHO_COUNT` and none is a vote, or else an empty list.

        Such replies are evidence of a tie, because a ranker may keep the prompt order of equal items.
        """
        return self.samples if len(self.samples) >= _MIN_ECHO_COUNT and not self.votes else []

    @property
    def has_unreplaced_failure(self) -> bool:
        replies = [call.sample for call in self.calls if call.sample and not call.has_failed]
        return len(replies) < min(len(self.calls), _MIN_VOTE_FRACTION * self.target_votes)

    @property
    def is_refused(self) -> bool:
        return not self.samples and any(call.was_refused for call in self.calls)

    @property
    def is_exhausted(self) -> bool:
        """Whether every ordering has at least two replies, all identical, so more calls would add no information."""
        replies = Counter((tuple(sample.shown), tuple(sample.ranked)) for sample in self.samples)
        return bool(replies) and min(replies.values()) > 1 and len(replies) == len({shown for shown, _ in replies})

    def schedule_calls(self, max_calls: int) -> list[RankingCall]:
        """Add and return the calls that are needed to reach `target_votes`, up to `max_calls` in total.

        A truncated reply counts as a vote. Truncation adds only one extra call per block, because the same output token
        limit would truncate further replies too.
        """
        start, has_truncated_reply = len(self.calls), any(call.sample and call.has_failed for call in self.calls)
        missing_count = self.target_votes + has_truncated_reply - len(self.votes)
        for shown in islice(self.orderings, max(0, min(missing_count, max_calls - start))):
            self.calls.append(RankingCall(shown, sum(call.shown == shown for call in self.calls)))
        return self.calls[start:]


def iter_random_orderings(items: Sequence[int], rng: random.Random) -> Iterator[list[int]]:
    """Yield independent shuffles of `items` indefinitely, as in Tang et al. (2023)."""
    while True:
        yield rng.sample(items, len(items))


def iter_balanced_orderings(items: Sequence[int], rng: random.Random) -> Iterator[list[int]]:
    """Yield rotations of a shuffle, each followed by its reversal, and never the same ordering twice.

    A reversal presents every pair in both orders, so position bias cancels by construction. The offsets follow the
    van der Corput sequence (0, 1/2, 1/4, 3/4, ...), so any prefix spreads an item evenly over the prompt.
    """
    seen: set[tuple[int, ...]] = set()
    bit_count = (len(items) - 1).bit_length()
    while len(seen) < math.factorial(len(items)):
        shuffle = rng.sample(items, len(items))
        for index in range(1 << bit_count):
            offset = int(f"{index:0{bit_count}b}"[::-1], 2) * len(items) >> bit_count
            rotation = shuffle[offset:] + shuffle[:offset]
            for ordering in (rotation, rotation[::-1]):
                if tuple(ordering) not in seen:
                    seen.add(tuple(ordering))
                    yield ordering
