"""Measure the NLI judge alone, on claims with stored passages. Even rows are the tuning split.

python -m benchmarks.verification.judges [--nli MODEL ...] [--thresholds 0.5 0.8] [--sets factcheck wice]
"""

from benchmarks.harness import build_argument_parser, format_interval, print_table, read_jsonl
from benchmarks.verification.caching import CachedNLIJudge
from langchain_cove import NLIJudge

HALVES = {"tuning half": slice(0, None, 2), "other half": slice(1, None, 2), "both": slice(None)}


def load_factcheck_cases(facts_directory, rows, only_supported=False):
    """Return (case, label) pairs. `only_supported` omits true claims that none of their passages supports."""
    claims = [
        claim
        for answer in read_jsonl(facts_directory / "factcheck-bench/answers.jsonl")[rows]
        for claim in answer["claims"]
    ]
    return [
        ({"claim": claim["text"], "sources": [passage["text"] for passage in claim["evidence"]]}, claim["label"])
        for claim in claims
        if claim["label"] in (True, False)
        if not (only_supported and claim["label"])
        or any(passage["stance"] == "completely-support" for passage in claim["evidence"])
    ]


def load_wice_cases(facts_directory, rows):
    """Return (case, label) pairs. A partly supported claim is labelled False."""
    return [
        ({"claim": row["claim"], "sources": ["\n".join(row["evidence"])]}, row["label"] == "supported")
        for row in read_jsonl(facts_directory / "wice/dev.jsonl")[rows]
    ]


DATASETS = {"factcheck": load_factcheck_cases, "wice": load_wice_cases}


def measure_pass_rates(judge, cases):
    """Format the pass rates of the false claims and of the true claims."""
    judgements = judge.batch([case for case, _ in cases], {"max_concurrency": 8})
    by_label = {False: [], True: []}
    for judgement, (_, label) in zip(judgements, cases, strict=True):
        by_label[label].append(judgement.verdict == "supported")
    return [f"{format_interval(group)} of {len(group)}" for group in by_label.values()]


def main(argv=None):
    parser = build_argument_parser(__doc__)
    parser.add_argument("--nli", nargs="+", default=[NLIJudge().model])
    parser.add_argument("--thresholds", nargs="+", type=float, default=[NLIJudge().threshold])
    parser.add_argument("--sets", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--halves", nargs="+", choices=HALVES, default=list(HALVES))
    args = parser.parse_args(argv)
    table = []
    for name in args.sets:
        for half in args.halves:
            cases = DATASETS[name](args.shared / "data/facts", HALVES[half])
            for model in args.nli:
                for threshold in args.thresholds:
                    judge = CachedNLIJudge(args.cache, model=model, threshold=threshold)
                    table.append([name, half, model, threshold, *measure_pass_rates(judge, cases)])
    print_table(["data", "rows", "model", "threshold", "false claims passed", "true claims kept"], table)


if __name__ == "__main__":
    main()
