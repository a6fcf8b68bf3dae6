"""Chooses the items and the number of calls for each round. It makes no calls.

A list that fits in `window` starts with two calls, or four if two could agree by chance. If they disagree,
`stopping.py` sizes the further rounds. A tie for the first rank gets at least eight calls. A longer list is a
tournament:

- Every item is shown once, in blocks of equal strength. One block is shown twice to measure the ranker's noise, unless
  the next round already has the finalists.
- With `top_k`, the best 40% survive each round, or 60% at first under a noisy ranker. The finalists are one window, or
  twice `top_k` if that is more. Ranks below them are approximate.
- One window of finalists is selected from up to five windows of items, and shown three times. If those votes differ
  widely, the best three windows return for two rounds, and the new finalists are shown six times.
- To sort more than one window, up to four rounds draw blocks from ever closer ranks. Each item then joins 3 to 8 final
  blocks, depending on the noise, and each block is shown in both directions.
- Last, neighbours that no reply has compared are compared. While no votes contradict each other, this replaces the
  final blocks, so a ranker that makes no mistakes gives the exact order.
"""

import math
import random
from collections.abc import Generator, Sequence
from functools import partial
from itertools import chain, cycle

from langchain_cove.ranking import stopping, tournament
from langchain_cove.ranking.blocks import ItemBlock, RankingCall, iter_balanced_orderings, iter_random_orderings
from langchain_cove.ranking.precedence import find_unproven_ranks
from langchain_cove.ranking.state import RankingState
from langchain_cove.ranking.stopping import PAIR_SIZE
from langchain_cove.ranking.votes import find_irrelevant_items

Rounds = Generator[list[RankingCall], None, None]

_DEFAULT_NOISE_RATIO, _HIGH_NOISE_RATIO = 0.5, 0.8
# The target vote counts of the final block: initially, and after high noise is detected. The third vote detects a
# position bias that is symmetric about the middle of the prompt, which an ordering and its reversal share.
_PROBE_VOTES, _NOISY_FINAL_VOTES = 3, 6
# Extra rounds that include eliminated items if noise is high: (pool size in multiples of `window`, blocks per item).
_READMISSION_ROUNDS = [(3, 1), (2, 2)]
_PROOF_ROUNDS_PER_DOUBLING = 4
_MIN_UNPAIRED_WINDOW = 6  # a smaller block has too few pairs to reveal position bias, so it is also shown reversed
_GROUP_TEST_SPLITS = 5
_SELECTION_POOL_FACTOR = 2  # elimination rounds stop when at most this many times `window` items remain
_MAX_ROUNDS_PER_BLOCK = 3


class Scheduler:
    """Adds blocks to `state` and schedules their calls. With `asks_relevance`, a single item also needs a call."""

    def __init__(self, state: RankingState, rng: random.Random, asks_relevance: bool = False) -> None:
        self.state, self.rng, self.asks_relevance = state, rng, asks_relevance
        self.window = state.entries.window
        self.top_k, self.max_samples = state.strategy.top_k, state.strategy.max_samples
        self.is_random = state.strategy.orderings == "random"
        self.finalist_count = min(state.size, max(self.window, 2 * (self.top_k or state.size)))

    def iter_rounds(self) -> Rounds:
        """Yield each round's calls, which may run concurrently. Record their outcomes before the next round."""
        return self._schedule_single_block() if self.state.fits_window else self._schedule_tournament()

    def _schedule_single_block(self) -> Rounds:
        state, max_samples = self.state, self.max_samples
        target_votes = max_samples if self.is_random else stopping.count_initial_samples(state.size, self.top_k)
        state.final_blocks = self._add_blocks([list(range(state.size))], target_votes)
        yield from self._collect_votes(state.final_blocks)
        for block in state.final_blocks:
            # Limit the calls to two per permutation at first, so that `is_exhausted` is checked at that count. This
            # matters only for a block so small that `checkpoint` is less than `max_samples`.
            checkpoint = 2 * math.factorial(len(block.items))
            while len(block.items) > 1 and block.votes and not self.is_random and not block.is_exhausted:
                limit = min(max_samples, checkpoint) if len(block.calls) < checkpoint else max_samples
                required_count = stopping.count_required_samples(block.votes, self.top_k, limit)
                if required_count <= len(block.votes):
                    break
                block.target_votes = required_count
                if not (calls := block.schedule_calls(max_samples)):
                    break
                yield calls

    def _schedule_tournament(self) -> Rounds:
        """Show every item once, eliminate all but the finalists, and then order those."""
        state, size, window = self.state, self.state.size, self.window
        is_selection = self.finalist_count <= window
        min_pool_size = _SELECTION_POOL_FACTOR * window if is_selection else self.finalist_count
        plan_eliminations = partial(tournament.plan_eliminations, size, window, min_pool_size)
        blocks = self._add_blocks(tournament.assign_blocks(range(size), tournament.Round(size), window, self.rng))
        needs_noise = not is_selection or bool(plan_eliminations(0, self.max_samples))
        if needs_noise:
            blocks[0].target_votes = PAIR_SIZE  # two samples of one block measure the ranker's noise
        yield from self._collect_votes(blocks)
        if len(state.get_active_order()) < 2 or not self._count_required_ranks():
            return
        noise = self._estimate_noise(blocks) if needs_noise else 0
        yield from self._schedule_rounds(plan_eliminations(noise, self.max_samples))
        yield from self._select_finalists() if is_selection else self._sort_finalists(noise)

    def _schedule_rounds(self, rounds: Sequence[tournament.Round]) -> Rounds:
        for round_ in rounds:
            groups = tournament.assign_blocks(self.state.get_active_order(), round_, self.window, self.rng)
            yield from self._collect_votes(self._add_blocks(groups))

    def _select_finalists(self) -> Rounds:
        """Rank finalists that fit in one block.

        If their votes have a noise ratio above `_HIGH_NOISE_RATIO`, the eliminations were unreliable, so
        `_READMISSION_ROUNDS` include eliminated items again and the finalists are reselected.
        """
        state = self.state
        yield from self._schedule_finals([self._get_finalists()], self.max_samples if self.is_random else _PROBE_VOTES)
        if not state.fit_order().is_acyclic and not self.is_random:
            if self._estimate_noise(state.final_blocks) > _HIGH_NOISE_RATIO:
                rounds = [tournament.Round(count * self.window, blocks) for count, blocks in _READMISSION_ROUNDS]
                yield from self._schedule_rounds(rounds)
                yield from self._schedule_finals([self._get_finalists()], _NOISY_FINAL_VOTES)
            votes = [vote for block in state.final_blocks for vote in block.votes]
            if self.top_k == 1 and votes and stopping.is_first_rank_tied(votes):
                yield from self._extend_finals(PAIR_SIZE + 1)
        yield from self._prove_order()

    def _sort_finalists(self, noise: float) -> Rounds:
        """Rank more than `window` finalists, in rounds whose blocks hold items of increasingly similar rank.

        Final rounds are added only if `_prove_order` fails, as on contradictory votes, or the orderings are random.
        """
        count, window = self.finalist_count, self.window

        def assign_blocks(jitter: float, pass_count: int = 1) -> list[list[int]]:
            order = self._get_finalists()
            passes = (tournament.assign_nearby_blocks(order, jitter, window, self.rng) for _ in range(pass_count))
            return list(chain.from_iterable(passes))

        for jitter in tournament.plan_jitters(count, window, noise):
            yield from self._collect_votes(self._add_blocks(assign_blocks(jitter)))
        if self.is_random or not (yield from self._prove_order(while_acyclic=True)):
            jitter = tournament.compute_jitter(count, window, noise)
            for pass_count in tournament.plan_final_passes(noise, self.max_samples):
                yield from self._schedule_finals(assign_blocks(jitter, pass_count), PAIR_SIZE)
            yield from self._prove_order()

    def _schedule_finals(self, groups: Sequence[list[int]], target_votes: int) -> Rounds:
        self.state.final_blocks = self._add_blocks(groups, target_votes)
        yield from self._collect_votes(self.state.final_blocks)

    def _extend_finals(self, vote_count: int) -> Rounds:
        for block in self.state.final_blocks:
            block.target_votes += vote_count
        yield from self._collect_votes(self.state.final_blocks)

    def _prove_order(self, while_acyclic: bool = False) -> Generator[list[RankingCall], None, bool]:
        """Schedule the comparisons that the top ranks need and the votes do not imply. Return True if none remain.

        If the votes have a cycle, adjacent items are compared in both prompt orders, to distinguish a tie from a win.
        With `while_acyclic`, a cycle returns False instead.
        """
        for _ in range(_PROOF_ROUNDS_PER_DOUBLING * self.state.size.bit_length()):
            fit, order, rank_count = self.state.fit_order(), self.state.get_active_order(), self._count_required_ranks()
            if not rank_count or (while_acyclic and not fit.is_acyclic):
                break
            target_votes = 1 if fit.is_acyclic else min(PAIR_SIZE, self.max_samples)
            gaps, challengers = find_unproven_ranks(fit, order, rank_count, self.window, target_votes > 1)
            if not gaps and not challengers:
                return True
            groups = tournament.build_proof_blocks(order, gaps, challengers, rank_count, self.window)
            blocks = self._add_blocks(groups, target_votes if gaps else 1)
            yield from self._collect_votes(blocks)
            for block in blocks:
                replies = block.votes or block.echoes
                if not replies or len(replies[0].ranked) < min(rank_count, len(block.items) - 1):
                    return False  # the next round would schedule the same block again
        return False

    def _get_finalists(self) -> list[int]:
        return self.state.get_active_order()[: self.finalist_count]

    def _estimate_noise(self, blocks: Sequence[ItemBlock]) -> float:
        noise = stopping.estimate_noise_ratio([block.votes for block in blocks], self.top_k)
        return _DEFAULT_NOISE_RATIO if noise is None else noise

    def _count_required_ranks(self) -> int:
        """Return `top_k`, capped at the number of items that are neither refused nor irrelevant; 0 without votes."""
        votes = self.state.votes
        item_count = self.state.size - len(self.state.refused | find_irrelevant_items(votes))
        return min(self.top_k or item_count, item_count) if votes else 0

    def _add_blocks(self, groups: Sequence[list[int]], target_votes: int = 1) -> list[ItemBlock]:
        iter_orderings = iter_random_orderings if self.is_random else iter_balanced_orderings
        if not self.state.fits_window and self.window < _MIN_UNPAIRED_WINDOW:
            target_votes = max(target_votes, PAIR_SIZE)
        groups = [items for items in groups if len(items) >= (1 if self.asks_relevance else 2)]
        blocks = [ItemBlock(items, cycle(iter_orderings(items, self.rng)), target_votes) for items in groups]
        self.state.blocks += blocks
        return blocks

    def _collect_votes(self, blocks: list[ItemBlock]) -> Rounds:
        """Schedule orderings until `blocks` reach their `target_votes`, for up to `_MAX_ROUNDS_PER_BLOCK` rounds.

        A refused block is replaced, in `blocks` too, by a block without the items that cause the refusal.
        """
        state, max_rounds = self.state, _MAX_ROUNDS_PER_BLOCK
        tested_blocks: list[ItemBlock] = []
        while max_rounds and (calls := [call for block in blocks for call in block.schedule_calls(self.max_samples)]):
            yield calls
            max_rounds -= 1
            if refused_blocks := [block for block in blocks if block.is_refused and block not in tested_blocks]:
                tested_blocks += refused_blocks
                accepted = {item for block in state.blocks if block.samples for item in block.items}
                state.refused |= yield from find_refused_items([block.items for block in refused_blocks], accepted)
                if not accepted:
                    return
                for block in (block for block in refused_blocks if state.refused.intersection(block.items)):
                    blocks.remove(block)
                    remaining_items = [item for item in block.items if item not in state.refused]
                    blocks += self._add_blocks([remaining_items], block.target_votes)
                    max_rounds = max(max_rounds, 1)


def find_refused_items(groups: Sequence[list[int]], accepted: set[int]) -> Generator[list[RankingCall], None, set[int]]:
    """Find the items that cause a refusal by group testing: split `groups` until an item is refused alone twice.

    Items of successful calls are added to `accepted`. If `accepted` stays empty, the model refuses every input, so no
    item is returned. Finding one refused item among 20 takes three rounds and ten calls.
    """
    refused: set[int] = set()
    groups = [untested for group in groups if (untested := [item for item in group if item not in accepted])]
    while groups:
        singletons = [group for group in groups if len(group) == 1]
        splits = (tournament.split_evenly(group, math.ceil(len(group) / _GROUP_TEST_SPLITS)) for group in groups)
        calls = [RankingCall(part, repeat_count=int(part in singletons)) for parts in splits for part in parts]
        yield calls
        accepted.update(item for call in calls if call.sample for item in call.shown)
        refused_groups = [call.shown for call in calls if call.was_refused and accepted]
        refused.update(group[0] for group in refused_groups if group in singletons)
        groups = [group for group in refused_groups if group not in singletons]
    return refused
