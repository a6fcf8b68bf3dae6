"""Measure the embedded judge on true and false statements of one kind: calculations, yes/no replies, or gaps.

python -m benchmarks.verification.judge_cases NAME    NAME is a file in cases/, such as arithmetic_report
"""

from pathlib import Path

from benchmarks.harness import build_argument_parser, format_interval, load_cached_model, print_table
from benchmarks.verification.caching import CachedEmbeddedJudge

CASE_SETS = [
    *(f"arithmetic_{split}" for split in ("report", "development", "tune")),
    *(f"gaps_{split}" for split in ("report", "tune")),
    "yes_no_report",
]


def load_cases(name):
    """Yield each case of the file `name`, and whether its statement is true."""
    for block in (Path(__file__).parent / f"cases/{name}.txt").read_text(encoding="utf-8").split("\n\n")[1:]:
        source, *lines = block.strip().splitlines()
        case = {"sources": [source[2:]]}
        for line in lines:
            if line[0] == "?":
                case["query"] = line[2:]
            else:
                yield {"claim": line[2:], **case}, line[0] == "+"


def main(argv=None):
    parser = build_argument_parser(__doc__)
    parser.add_argument("name", choices=CASE_SETS)
    args = parser.parse_args(argv)
    load_cached_model(args)  # caches the judge's calls to the chat model too
    judge = CachedEmbeddedJudge(args.cache)
    outcomes = {True: [], False: []}
    for case, is_true in load_cases(args.name):
        judgement = judge.invoke(case)
        outcomes[is_true].append((judgement.verdict in ("supported", "no_claim")) == is_true)
        verdict = getattr(judgement, "raw_verdict", judgement.verdict)
        print("correct" if outcomes[is_true][-1] else "wrong", is_true, verdict, case["claim"], sep="\t", flush=True)
    print_table(["true statements passed", "false statements caught"], [list(map(format_interval, outcomes.values()))])


if __name__ == "__main__":
    main()
