"""python -m benchmarks.ranking.simulated [--shared DIR] [--seeds N] [--only PART ...]

Accuracy, calls and rounds with a simulated ranker, which has position bias and noise.
"""

import argparse
import random
import sys
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.harness import format_interval, print_table, read_jsonl
from benchmarks.ranking.recipes import DEFAULT, ONE_CALL, PAPER, run_ranking
from benchmarks.ranking.scores import compute_kendall_tau, compute_ndcg_at_10

ROWS = [(0.3, 0.05), (1.5, 0.3), (2.5, 0.3), (1.5, 0.6)]
TUNED_SHAPES = {
    "both ends": None,
    "the end": lambda position: position,
    "the middle": lambda position: 1 - 4 * (position - 0.5) ** 2,
    "the first three": lambda position: np.arange(len(position)) < 3,
    "the first half": lambda position: position < 0.5,
}
UNSEEN_SHAPES = {
    "the start, fading fast": lambda position: np.exp(-5 * position),
    "the last two": lambda position: np.arange(len(position))[::-1] < 2,
    "all but a dip at two thirds": lambda position: 1 - np.exp(-(((position - 0.67) / 0.15) ** 2)),
    "a wave": lambda position: (1 + np.sin(3 * np.pi * position)) / 2,
    "every other place": lambda position: np.arange(len(position)) % 2,
    "every fifth place": lambda position: np.arange(len(position)) % 5 == 0,
    "places at random": lambda position: np.random.default_rng(0).random(len(position)),
}
DL19_RANKERS = {"strong": (0.3, 0.15, 0), "biased": (1.5, 0.6, 0), "biased, copying 30%": (1.5, 0.6, 0.3)}
WINDOW, STRIDE = 20, 10


def make_beliefs(size, seed):
    true_scores = np.random.default_rng([seed, 1]).permutation(np.linspace(0, 4, size))
    return {f"item {position}": merit for position, merit in enumerate(true_scores)}


def compare_settings(ranker_class, bias, noise, seed):
    belief = make_beliefs(20, seed)
    results = [
        run_ranking(ranker_class(belief, bias, noise, seed), list(belief), seed, **settings)
        for settings in (ONE_CALL, PAPER, DEFAULT)
    ]
    return [*(compute_kendall_tau(order, list(belief.values())) for order, *_ in results), *results[-1][1:]]


def build_summary_row(name, runs):
    one, paper, default, calls, rounds = runs.reshape(-1, runs.shape[-1]).T
    taus = [f"{entry.mean():.3f}" for entry in (one, paper, default)]
    return [name, *taus, format_interval(default - paper, digits=3), calls.mean().round(1), rounds.mean().round(1)]


def make_ranker_classes(shapes, biased_ranker):
    return [type("Shaped", (biased_ranker,), {"lift": staticmethod(lift)} if lift else {}) for lift in shapes.values()]


def benchmark_shapes(shapes, biased_ranker, args):
    """Print the results per bias and noise setting, per bias shape, and overall."""
    classes = make_ranker_classes(shapes, biased_ranker)
    runs = np.array(
        [[[compare_settings(entry, *row, seed) for seed in range(args.seeds)] for row in ROWS] for entry in classes]
    )
    print_table(
        ["bias, noise; or what is favoured", "one call", "20 shuffles", "default", "difference", "calls", "rounds"],
        [
            *(build_summary_row(f"{bias}, {noise}", runs[:, index]) for index, (bias, noise) in enumerate(ROWS)),
            *(build_summary_row(name, runs[index]) for index, name in enumerate(shapes)),
            build_summary_row("all", runs),
        ],
    )


def benchmark_unseen_shapes(biased_ranker, args):
    benchmark_shapes(UNSEEN_SHAPES, biased_ranker, args)


def benchmark_tuned_shapes(biased_ranker, args):
    benchmark_shapes(TUNED_SHAPES, biased_ranker, args)


def add_echoes(ranker, share, seed):
    """Wrap `ranker` so that it returns the prompt order in the fraction `share` of its calls."""
    return lambda shown: [*range(len(shown))] if random.Random(f"{seed} {shown}").random() < share else ranker(shown)


def rank_by_sliding_window(rank_window, items):
    """Rank with the common baseline for long lists: one sequential pass of overlapping windows, last to first."""
    order, calls, rounds = list(range(len(items))), 0, 0
    for start in range(len(items) - WINDOW, -1, -STRIDE):
        window = order[start : start + WINDOW]
        ranked, call_count, round_count = rank_window([items[position] for position in window], start)
        order[start : start + WINDOW] = [window[position] for position in ranked]
        calls, rounds = calls + call_count, rounds + round_count
    return order, calls, rounds


def benchmark_dl19(biased_ranker, args):
    methods = {
        "sliding window, one call each": lambda ranker, items, seed: rank_by_sliding_window(
            lambda shown, start: (ranker(shown), 1, 1), items
        ),
        "sliding window, 20 shuffles each": lambda ranker, items, seed: rank_by_sliding_window(
            lambda shown, start: run_ranking(ranker, shown, seed + start, **PAPER), items
        ),
        "default, top_k=10": lambda ranker, items, seed: run_ranking(ranker, items, seed, top_k=10),
    }

    def measure_query(query, seed, classes, bias, noise, echo_rate):
        items, grades = zip(*((entry["docid"], entry["grade"]) for entry in query["candidates"]), strict=True)
        belief = dict(zip(items, np.random.default_rng([seed, 1]).normal(grades, 0.7), strict=True))
        ranker = add_echoes(classes[seed % len(classes)](belief, bias, noise, seed), echo_rate, seed)
        results = [settings(ranker, items, seed) for settings in methods.values()]
        return [(compute_ndcg_at_10(order, grades, query["ideal_grades"]), *cost) for order, *cost in results]

    queries, rows = read_jsonl(args.shared / "data/ranking/trec-dl/dl19.jsonl"), []
    shapes = {"both ends": [biased_ranker], "unseen": make_ranker_classes(UNSEEN_SHAPES, biased_ranker)}
    for (shape, classes), (ranker, parameters) in product(shapes.items(), DL19_RANKERS.items()):
        runs = np.array(
            [
                measure_query(query, seed, classes, *parameters)
                for number, query in enumerate(queries)
                for seed in range(number, 100 * args.repeats, 100)
            ]
        )
        differences = runs[:, :, 0] - runs[:, 1:2, 0]
        rows += [
            [
                ranker,
                shape,
                method,
                *runs[:, index].mean(axis=0).round(2),
                format_interval(differences[:, index], digits=2),
            ]
            for index, method in enumerate(methods)
        ]
    print_table(["ranker", "bias shape", "DL19 top 100", "nDCG@10", "calls", "rounds", "minus the paper's"], rows)


def add_outliers(ranker, share, seed):
    """Wrap `ranker` so that it moves the fraction `share` of the items to a random rank."""

    def rank_with_outliers(shown):
        order, rng = ranker(shown), random.Random(f"{seed} {shown}")
        for _ in range(sum(rng.random() < share for _ in order)):
            order.insert(rng.randrange(len(order)), order.pop(rng.randrange(len(order))))
        return order

    return rank_with_outliers


def benchmark_whole_order(biased_ranker, args):
    """Print the accuracy on 100 items, beside that of averaging the ranker's scores, which no reply reveals."""
    unseen_classes, rows = make_ranker_classes(UNSEEN_SHAPES, biased_ranker), []
    for name, classes, bias, noise, outlier_rate, options in [
        ("0.3, 0.05", [biased_ranker], 0.3, 0.05, 0, {}),
        ("0, 0, with 3% outliers", [biased_ranker], 0, 0, 0.03, {}),
        ("1.5, 0.3", [biased_ranker], 1.5, 0.3, 0, {}),
        ("1.5, 0.3, unseen shapes", unseen_classes, 1.5, 0.3, 0, {}),
        ("1.5, 0.3, max_samples=8", [biased_ranker], 1.5, 0.3, 0, {"max_samples": 8}),
        ("1.5, 0.6", [biased_ranker], 1.5, 0.6, 0, {}),
    ]:
        runs = []
        for seed in range(1000, 1000 + args.seeds):
            belief = make_beliefs(100, seed)
            ranker = add_outliers(classes[seed % len(classes)](belief, bias, noise, seed), outlier_rate, seed)
            order, calls, rounds = run_ranking(ranker, list(belief), seed, **options)
            scores = list(belief.values())
            mean_scores = np.random.default_rng(seed).normal(scores, noise / np.sqrt(calls * WINDOW / len(scores)))
            taus = (compute_kendall_tau(entry, scores) for entry in (order, np.argsort(-mean_scores)))
            runs.append([*taus, calls, rounds])
        tau, *means = np.transpose(runs)
        rows.append([name, format_interval(tau, digits=3), *np.mean(means, axis=1).round(3)])
    print_table(["bias, noise", "tau", "tau of the mean scores", "calls", "rounds"], rows)


def benchmark_growth(biased_ranker, args):
    rows = []
    for size, (bias, noise) in product((20, 21, 100, 500, 2000), [(0, 0), (1.5, 0.3)]):
        belief = make_beliefs(size, size)
        _, *top_cost = run_ranking(biased_ranker(belief, bias, noise), list(belief), top_k=10)
        order, *cost = run_ranking(biased_ranker(belief, bias, noise), list(belief))
        rows.append(
            [size, f"{bias}, {noise}", *top_cost, *cost, f"{compute_kendall_tau(order, list(belief.values())):.3f}"]
        )
    print_table(["items", "bias, noise", "top_k=10: calls", "rounds", "whole order: calls", "rounds", "tau"], rows)


def main():
    parts = {
        "unseen_shapes": benchmark_unseen_shapes,
        "tuned_shapes": benchmark_tuned_shapes,
        "dl19": benchmark_dl19,
        "whole_order": benchmark_whole_order,
        "growth": benchmark_growth,
    }
    parser = argparse.ArgumentParser(description="Rank with a simulated ranker, beside the paper's recipe.")
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="holds simulate.py and data/")
    parser.add_argument("--seeds", type=int, default=100, help="lists for each row")
    parser.add_argument("--repeats", type=int, default=10, help="simulated rankers for each DL19 query")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    if not (args.shared / "simulate.py").is_file():
        parser.error(f"{args.shared} has no simulate.py; pass its directory as --shared")
    sys.path.append(str(args.shared))
    from simulate import BiasedRanker

    for name in args.only:
        parts[name](BiasedRanker, args)
        print()


if __name__ == "__main__":
    main()
