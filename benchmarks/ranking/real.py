"""python -m benchmarks.ranking.real --model openai:NAME --base-url URL [--lists N] [--queries N] [--words N]

A real model on the paper's sorting tasks and on NovelEval. Replies are cached, so a stopped run resumes.
"""

import sys
from collections import Counter

import numpy as np

from benchmarks.harness import (
    CALL_TIMEOUT_SECONDS,
    build_argument_parser,
    format_interval,
    load_cached_model,
    print_table,
)
from benchmarks.ranking.listwise import run_listwise_reranker
from benchmarks.ranking.recipes import DEFAULT, PAPER
from benchmarks.ranking.scores import compute_kendall_tau, compute_ndcg_at_10
from benchmarks.ranking.tasks import INSTRUCTIONS, NOVELEVAL, PASSAGE_WORDS, limit_reply_tokens, load_cases
from langchain_cove import PermutationSelfConsistency, RankingError

GROUPS = {**{task: {task} for task in INSTRUCTIONS}, "sorting together": set(INSTRUCTIONS), NOVELEVAL: {NOVELEVAL}}


def score_order(case, ranked):
    """Return Kendall's tau times 100, or nDCG@10. Unranked items follow in input order."""
    order = list(dict.fromkeys([*ranked, *range(len(case.items))]))
    if case.task == NOVELEVAL:
        return compute_ndcg_at_10(order, case.true_scores, case.true_scores)
    return 100 * compute_kendall_tau(order, case.true_scores)


def run_chain(llm, case, settings):
    """Return the order, the usable replies and the call count."""
    calls = []
    top_k = 10 if case.task == NOVELEVAL else None
    instrumented_llm = llm.with_listeners(
        on_end=calls.append, on_error=lambda call: sys.exit(f"a call failed: {call.error}")
    )
    chain = PermutationSelfConsistency(
        instrumented_llm, seed=case.seed, top_k=top_k, timeout=CALL_TIMEOUT_SECONDS, **settings
    )
    try:
        ranking = chain.invoke({"instruction": case.instruction, "items": case.items})
    except RankingError:
        return [], [], len(calls)
    return ranking.order, ranking.samples, ranking.usage.calls


def measure_case(llm, case):
    paper_order, shuffles, paper_calls = run_chain(llm, case, PAPER)
    default_order, samples, calls = run_chain(llm, case, DEFAULT)
    singles = shuffles + [[]] * (paper_calls - len(shuffles))
    return {
        "input": score_order(case, []),
        "one": np.mean([score_order(case, ranked) for ranked in singles]),
        "paper": score_order(case, paper_order),
        "ours": score_order(case, default_order),
        "calls": calls,
        "replies": paper_calls + calls,
        "unusable": paper_calls + calls - len(shuffles) - len(samples),
        "partial": sum(len(ranked) < len(case.items) - 1 for ranked in shuffles + samples),
    }


def group_results(cases, results):
    for name, tasks in GROUPS.items():
        if rows := [result for case, result in zip(cases, results, strict=True) if case.task in tasks]:
            yield name, {key: np.array([row[key] for row in rows]) for key in rows[0]}


def print_report(cases, results):
    groups = list(group_results(cases, results))
    print_table(
        ["task", "lists", "input order", "one call", "20 shuffles", "default"],
        [
            [
                name,
                len(columns["ours"]),
                *(format_interval(columns[key], digits=1) for key in ("input", "one", "paper", "ours")),
            ]
            for name, columns in groups
        ],
    )
    print()
    print_table(
        ["task", "default - one call", "default - 20 shuffles", "calls", "unusable replies", "partial replies"],
        [
            [
                name,
                *(format_interval(columns["ours"] - columns[key], digits=1) for key in ("one", "paper")),
                columns["calls"].mean().round(1),
                *(f"{columns[key].sum() / columns['replies'].sum():.1%}" for key in ("unusable", "partial")),
            ]
            for name, columns in groups
        ],
    )


def print_listwise_report(cases, outcomes):
    results = [
        {
            "score": score_order(case, order),
            "crashed": error_name is not None,
            "lost": 0 if error_name else len(case.items) - len(set(order)),
            "doubled": len(order) - len(set(order)),
            "given": 0 if error_name else len(case.items),
        }
        for case, (order, error_name) in zip(cases, outcomes, strict=True)
    ]
    print_table(
        ["LLMListwiseRerank", "score", "crashes", "documents lost in the other runs", "doubled"],
        [
            [
                name,
                format_interval(columns["score"], digits=1),
                f"{columns['crashed'].sum()} of {len(columns['crashed'])}",
                f"{columns['lost'].sum()} of {columns['given'].sum()}",
                columns["doubled"].sum(),
            ]
            for name, columns in group_results(cases, results)
        ],
    )
    print("Crashes:", dict(Counter(error_name for _, error_name in outcomes if error_name)))


def main():
    parser = build_argument_parser(
        "Rank with a real model: one call, 20 random shuffles, the default and LLMListwiseRerank."
    )
    parser.add_argument("--lists", type=int, default=12, help="from each sorting task, up to 100")
    parser.add_argument("--queries", type=int, default=3, help="from NovelEval, up to 21")
    parser.add_argument("--words", type=int, default=PASSAGE_WORDS, help="kept of each NovelEval passage")
    parser.add_argument("--uncapped", action="store_true", help="no limit on reply tokens, for a reasoning model")
    parser.add_argument("--only-listwise", action="store_true", help="run LLMListwiseRerank alone")
    args = parser.parse_args()
    llm, cases = load_cached_model(args), load_cases(args.shared, args.lists, args.queries, args.words)

    if not args.only_listwise:
        results = []
        for number, case in enumerate(cases, 1):
            results.append(measure_case(llm if args.uncapped else limit_reply_tokens(llm, case.reply_tokens), case))
            print(f"{number} of {len(cases)}: {case.task}", file=sys.stderr, flush=True)
        print_report(cases, results)
    if args.model.startswith("openai:"):  # it needs structured output
        print()
        print_listwise_report(cases, run_listwise_reranker(llm.bound, cases, args))


if __name__ == "__main__":
    main()
