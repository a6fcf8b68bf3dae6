"""The chain options that are compared, and a fast way to run them on a simulated ranker."""

import random

from langchain_cove.ranking.items import Entries
from langchain_cove.ranking.scheduler import Scheduler
from langchain_cove.ranking.state import RankingState
from langchain_cove.ranking.strategy import Strategy

ONE_CALL = {"orderings": "random", "max_samples": 1}
PAPER = {"orderings": "random", "max_samples": 20}
DEFAULT = {}


def run_ranking(ranker, items, seed=0, **options):
    """Return the order, the call count and the round count. Drive the scheduler directly, without Runnables."""
    strategy, call_count, round_count = Strategy(**options), 0, 0
    state = RankingState(Entries.for_ranker(range(len(items)), strategy.window), strategy)
    for round_calls in Scheduler(state, random.Random(seed)).iter_rounds():
        call_count, round_count = call_count + len(round_calls), round_count + 1
        for call in round_calls:
            call.record_reply(ranker([items[item] for item in call.shown]))
    return state.aggregate_votes()[0], call_count, round_count
