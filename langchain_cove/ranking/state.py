"""Holds the votes collected so far, and aggregates them into a `Ranking`."""

from collections.abc import Iterator, Sequence

import numpy as np

from langchain_cove.aggregation import BordaRankAggregator, KemenyOptimalAggregator, RankAggregator
from langchain_cove.ranking import votes as voting
from langchain_cove.ranking.blocks import ItemBlock
from langchain_cove.ranking.items import Entries, Item
from langchain_cove.ranking.precedence import FittedOrder, fit_order
from langchain_cove.ranking.result import Ranking
from langchain_cove.ranking.strategy import Strategy
from langchain_cove.ranking.ties import split_fitted_order, split_into_tiers
from langchain_cove.runtime.usage import Usage

_FINAL_AGGREGATOR, _PROVISIONAL_AGGREGATOR = KemenyOptimalAggregator(time_limit=5.0), BordaRankAggregator()


class RankingState:
    """The blocks of one ranking. The aggregator orders `final_blocks`, and the `refused` entries rank last."""

    def __init__(self, entries: Entries, strategy: Strategy, context: list[Item] | None = None) -> None:
        self.entries, self.strategy, self.context = entries, strategy, context
        self.size = len(entries.positions)
        self.fits_window = self.size <= entries.window
        self.blocks: list[ItemBlock] = []
        self.final_blocks: list[ItemBlock] = []
        self.refused: set[int] = set()
        self.was_aborted = False  # sampling stopped before the end of the schedule
        self._last_fit: FittedOrder | None = None
        self._fitted_reply_count = 0

    @property
    def votes(self) -> list[voting.Sample]:
        return [vote for block in self.blocks for vote in block.votes]

    @property
    def has_replies(self) -> bool:
        return bool(self.refused) or any(block.samples for block in self.blocks)

    @property
    def has_unreplaced_failure(self) -> bool:
        return any(block.has_unreplaced_failure for block in self.blocks)

    def fit_order(self, allow_stale: bool = False) -> FittedOrder:
        """Return the cached fit of the votes. With `allow_stale`, refit only once the reply count has doubled."""
        reply_count = sum(len(block.samples) for block in self.blocks)
        if self._last_fit is None or reply_count > self._fitted_reply_count * (2 if allow_stale else 1):
            echoes = [echo for block in self.blocks for echo in block.echoes]
            self._last_fit, self._fitted_reply_count = fit_order(self.size, self.votes, echoes), reply_count
        return self._last_fit

    def get_active_order(self) -> list[int]:
        """Return the fitted order without the `refused` entries."""
        return [entry for entry in self.fit_order().order if entry not in self.refused]

    def build_ranking(
        self, errors: Sequence[str], usage: Usage, aggregator: RankAggregator | None = None, is_final: bool = True
    ) -> Ranking:
        """Aggregate the votes, and map the result from entries to input positions."""
        entries, votes = self.entries, self.votes
        entry_order, ties, is_optimal = self.aggregate_votes(aggregator, is_final)
        order = entries.get_positions(entry_order)
        unranked_errors = list(self._describe_unranked_entries(entry_order)) if is_final else []
        relevance = voting.compute_relevance(votes)
        shares = {position: share for entry, share in relevance.items() for position in entries.positions[entry]}
        return Ranking(
            items=[entries.items[position] for position in order],
            order=order,
            ties=entries.group_tied_positions(entry_order, ties),
            shortened=entries.shortened,
            relevance=[shares.get(position) for position in range(len(order))] if shares else [],
            agreement=voting.compute_agreement(entry_order, votes),
            samples=[entries.get_positions(vote.ranked) for vote in votes],
            shown=[entries.get_positions(vote.shown) for vote in votes],
            optimal=is_optimal,
            complete=is_final and not unranked_errors and not self.has_unreplaced_failure and not self.was_aborted,
            errors=[*errors, *unranked_errors],
            context=self.context,
            usage=usage,
        )

    def aggregate_votes(
        self, aggregator: RankAggregator | None = None, is_final: bool = True
    ) -> tuple[list[int], list[list[int]], bool]:
        """Return the entry order, the tie groups (of any size), and whether the order is a proven Kemeny optimum."""
        # A list longer than `window` uses `fit_order` instead, and an aggregator only if the caller passed one.
        if self.fits_window:
            aggregator = aggregator or (_FINAL_AGGREGATOR if is_final else _PROVISIONAL_AGGREGATOR)
        fit = None if self.fits_window else self.fit_order(allow_stale=not is_final)
        order = np.array(sorted(fit.order if fit else range(self.size), key=self.refused.__contains__), dtype=np.int64)
        ranks, is_optimal = np.argsort(order), self.size < 2
        tiers: list[list[int]] = []
        for block in self.final_blocks:
            if aggregator and (votes := [vote for vote in block.votes if vote.ranked]):
                indices = np.sort(ranks[block.items])
                order[indices], is_optimal = voting.aggregate_block(aggregator, order[indices].tolist(), votes)
                ranks = np.argsort(order)
                tiers = [] if fit else split_into_tiers(order[indices].tolist(), votes)
        if fit:
            tiers = split_fitted_order(order.tolist(), fit)
        uncompared = set(range(self.size)) - voting.find_compared_items(fit.votes if fit else self.votes) - self.refused
        return order.tolist(), [*tiers, sorted(uncompared), sorted(self.refused)], is_optimal and self.fits_window

    def _describe_unranked_entries(self, order: Sequence[int]) -> Iterator[str]:
        """Yield an error message for each reason why entries of `order` were not ranked by any vote.

        The reasons are that the model refused them, only echoed the prompt order, or omitted them from every reply.
        """
        votes = self.votes
        if self.refused:
            yield f"the model would not rank {self.entries.format_items(self.refused)}: placed last"
        if not votes and any(block.samples for block in self.blocks):
            yield "the model only repeated the order in which it was shown the items, or its reverse"
        elif votes:
            ranked = {entry for vote in votes for entry in vote.ranked} | voting.find_irrelevant_items(votes)
            never_shown = set(order).difference(*(vote.shown for vote in votes))
            if unranked := (set(order[: self.strategy.top_k]) | never_shown) - ranked - self.refused:
                yield f"no reply ranked {self.entries.format_items(unranked)}: placed by guess"
