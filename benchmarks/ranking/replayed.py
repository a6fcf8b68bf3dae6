"""python -m benchmarks.ranking.replayed [--shared DIR] [--lists N]

Short lists, answered from real replies: GPT-4 and GPT-3.5 each ranked eight résumés in about 1,000 orderings, for
Bloomberg News (2024). The reference order is the consensus of all of a model's calls.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.harness import format_interval, print_table, read_jsonl
from benchmarks.ranking.recipes import DEFAULT, ONE_CALL, PAPER, run_ranking
from benchmarks.ranking.scores import compute_kendall_tau
from langchain_cove.aggregation import KemenyOptimalAggregator


class ReplyLog:
    def __init__(self, calls):
        shown, ranked = np.array([[list(map(int, order)) for order in call] for call in calls]).transpose(1, 0, 2)
        self.prompt_positions, self.ranks = shown.argsort(), ranked.argsort()
        self.true_scores = -KemenyOptimalAggregator().aggregate(ranked).argsort()
        self._nearest = {}

    def sample_reply(self, shown, rng):
        """Sample a logged reply whose prompt order is nearest to `shown` by Kendall distance."""
        if (key := tuple(shown)) not in self._nearest:
            earlier, later = np.array(shown)[np.array(np.triu_indices(len(shown), 1))]
            distance = (self.prompt_positions[:, earlier] > self.prompt_positions[:, later]).sum(axis=1)
            self._nearest[key] = np.flatnonzero(distance == distance.min())
        calls = self._nearest[key]
        return self.ranks[calls[rng.integers(len(calls))], shown].argsort().tolist()


def measure_list(log, size, seed):
    rng = np.random.default_rng([seed, size])
    items = rng.permutation(len(log.true_scores))[:size].tolist()
    results = [
        run_ranking(lambda shown: log.sample_reply(shown, rng), items, seed, **settings)
        for settings in (ONE_CALL, PAPER, DEFAULT)
    ]
    return [*(compute_kendall_tau(order, log.true_scores[items]) for order, *_ in results), results[-1][1]]


def main():
    parser = argparse.ArgumentParser(description="Rank 3 to 8 items with logged replies of real models.")
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="the directory that holds data/")
    parser.add_argument("--lists", type=int, default=1000, help="for each model, job and size")
    args = parser.parse_args()
    logs = {}
    for row in read_jsonl(args.shared / "data/ranking/replayed/calls.jsonl"):
        logs.setdefault(row["model"], []).append(ReplyLog(row["calls"]))
    rows = []
    for model, size in ((model, size) for model in logs for size in range(3, 9)):
        runs = [measure_list(log, size, seed) for log in logs[model] for seed in range(args.lists)]
        one, paper, default, calls = np.array(runs).T
        taus = [f"{values.mean():.2f}" for values in (one, paper, default)]
        rows.append([model, size, *taus, format_interval(default - paper, digits=3), calls.mean().round(1)])
    print_table(["model", "items", "one call", "20 shuffles", "default", "default - 20 shuffles", "calls"], rows)


if __name__ == "__main__":
    main()
