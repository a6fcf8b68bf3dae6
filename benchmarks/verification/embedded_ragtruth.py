"""Measure the embedded default's verdicts against the annotators' labels in RAGTruth (Niu et al., 2024).

python -m benchmarks.verification.embedded_ragtruth [--sources 34] [--split tune]

Encoding a source dominates the cost, so all answers to the first `--sources` sources are checked.
"""

from benchmarks.harness import CALL_TIMEOUT_SECONDS, build_argument_parser, load_cached_model, print_table, read_jsonl
from benchmarks.verification.caching import CachedEmbeddedJudge
from benchmarks.verification.ragtruth import ACCURACY_COLUMNS, compute_accuracy_columns
from langchain_cove import ChainOfVerification
from langchain_cove.evaluation.scoring import get_flagged_spans

THRESHOLDS = (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9)


def build_examples(row):
    chain_input = {"query": row["query"], "context": row["context"]}
    return [
        {
            "task": row["task"],
            "input": {**chain_input, "draft": response["draft"]},
            "wrong": [(label["start"], label["end"]) for label in response["labels"]],
        }
        for response in row["responses"]
    ]


def get_spans_below_threshold(threshold, result):
    """Return the spans that `unit_threshold=threshold` would flag. If a confidence is None, use the verdict."""
    return [
        claim.span
        for claim in result.claims
        if claim.span and (claim.verdict != "supported" if claim.confidence is None else claim.confidence < threshold)
    ]


def main(argv=None):
    parser = build_argument_parser(__doc__)
    parser.add_argument("--split", choices=["report", "tune"], default="report")
    parser.add_argument("--sources", type=int, default=34)
    args = parser.parse_args(argv)
    judge = CachedEmbeddedJudge(args.cache)
    chain = ChainOfVerification(load_cached_model(args), judge=judge, edit="none", timeout=CALL_TIMEOUT_SECONDS)
    examples, results = [], []
    for row in read_jsonl(args.shared / f"data/facts/ragtruth/{args.split}.jsonl")[: args.sources]:
        examples += (row_examples := build_examples(row))
        results += chain.batch([example["input"] for example in row_examples])
        print(f"{len(results)} answers", end="\r", flush=True)

    table = []
    for task in ("all", "qa", "summary", "data2txt"):
        task_examples, task_results = zip(
            *(pair for pair in zip(examples, results, strict=True) if task in ("all", pair[0]["task"])), strict=True
        )
        table.append(
            [
                task,
                len(task_examples),
                *compute_accuracy_columns(task_examples, list(map(get_flagged_spans, task_results))),
            ]
        )
    table.append(
        [
            "all, flagging everything",
            len(examples),
            *compute_accuracy_columns(examples, [[(0, len(result.draft))] for result in results]),
        ]
    )
    print_table(["task", "answers", *ACCURACY_COLUMNS], table)
    print_table(
        ["threshold", *ACCURACY_COLUMNS],
        [
            [
                threshold,
                *compute_accuracy_columns(
                    examples, [get_spans_below_threshold(threshold, result) for result in results]
                ),
            ]
            for threshold in THRESHOLDS
        ],
    )
    print(f"{sum(result.usage.calls for result in results) / len(results):.2f} chat calls an answer;", end=" ")
    print(f"{sum(not result.complete for result in results)} incomplete")


if __name__ == "__main__":
    main()
