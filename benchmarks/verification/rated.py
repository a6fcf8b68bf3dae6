"""Measure the false positive rate on MTRAG's rated answers, and error recall on FaithBench's summaries.

python -m benchmarks.verification.rated {mtrag,faithbench} --model NAME [--split tune] [--pairs FILE]

The splits share no set of sources. `--pairs` writes each unfaithful draft and our answer in a random order,
for a blind reader, and the key beside it.
"""

import json
import random
import statistics
import zlib
from pathlib import Path

from benchmarks.harness import format_interval, print_table, read_jsonl
from benchmarks.verification.capable import BenchmarkModel, build_model_parser
from langchain_cove import ChainOfVerification

SAMPLE_SIZES = {  # (right, wrong)
    ("mtrag", "tune"): (20, 8),
    ("mtrag", "report"): (50, 30),
    ("faithbench", "tune"): (20, 20),
    ("faithbench", "report"): (50, 50),
}


def load_examples(shared, name, split):
    """Return two seeded samples of the split: its correct answers and its incorrect answers."""
    if name == "mtrag":
        rows = read_jsonl(shared / "data/facts/mtrag/rated.jsonl")
        rows = [row | {"group": row["id"].partition("<")[0]} for row in rows]
        right = [row for row in rows if min(row["faithfulness"]) == 4]
        wrong = [row for row in rows if statistics.median(row["faithfulness"]) <= 2]
    else:
        rows = read_jsonl(shared / "data/facts/faithbench/summaries.jsonl")
        rows = [row | {"group": json.dumps(row["input"]["context"])} for row in rows]
        right, wrong = ([row for row in rows if row["is_wrong"] == is_wrong] for is_wrong in (False, True))

    def draw_samples(sizes, is_eligible):
        pools = ([row for row in candidates if is_eligible(row)] for candidates in (right, wrong))
        return [random.Random(0).sample(pool, min(size, len(pool))) for pool, size in zip(pools, sizes, strict=True)]

    tune = draw_samples(SAMPLE_SIZES[name, "tune"], lambda row: zlib.crc32(row["group"].encode()) % 4 == 0)
    tuned = {json.dumps(row["input"]["context"]) for sample in tune for row in sample}
    report = draw_samples(SAMPLE_SIZES[name, "report"], lambda row: json.dumps(row["input"]["context"]) not in tuned)
    return tune if split == "tune" else report


def write_blind_pairs(path, pairs):
    """Write `(fields, ours, other)` triples with the two answers shuffled, and the position of `ours` to a key file."""
    rng, lines, key = random.Random(0), [], {}
    for number, (fields, ours, other) in enumerate(pairs, 1):
        key[number] = rng.choice("AB")
        first, second = (ours, other) if key[number] == "A" else (other, ours)
        lines.append(json.dumps({"id": number, **fields, "A": first, "B": second}, ensure_ascii=False))
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    path.with_suffix(".key.json").write_text(json.dumps(key), encoding="utf-8")


def main(argv=None):
    parser = build_model_parser(__doc__)
    parser.add_argument("data", choices=["mtrag", "faithbench"])
    parser.add_argument("--split", choices=["report", "tune"], default="report")
    parser.add_argument("--pairs", type=Path)
    parser.add_argument("--show-errors", action="store_true", help="print each wrong decision: for the tune split")
    args = parser.parse_args(argv)
    (right, wrong), model = load_examples(args.shared, args.data, args.split), BenchmarkModel(args)
    chain = ChainOfVerification(model.llm, edit="correct" if args.data == "mtrag" else "none", **model.run_limits)
    results = model.unwrap_results(chain.batch([row["input"] for row in right + wrong], return_exceptions=True))
    on_right, on_wrong = results[: len(right)], results[len(right) :]

    rows = []
    for name, fails in [
        ("claims alone", lambda result: result.score not in (None, 1)),
        ("`passed`", lambda result: not result.passed),
    ]:
        false_alarms, caught = [*map(fails, on_right)], [*map(fails, on_wrong)]
        balanced = (statistics.mean(caught) + 1 - statistics.mean(false_alarms)) / 2
        rows.append([name, format_interval(false_alarms), format_interval(caught), f"{balanced:.2f}"])
    print_table(
        ["judged by", f"of {len(right)} right, fail", f"of {len(wrong)} wrong, fail", "balanced accuracy"], rows
    )
    for name, group in ("passed", [r for r in results if r.passed]), ("failed", [r for r in results if not r.passed]):
        print(f"{name}: {statistics.mean(result.usage.calls for result in group):.2f} calls")
    if args.pairs:
        write_blind_pairs(args.pairs, [
            ({key: value for key, value in row["input"].items() if key != "draft"}, result.answer, result.draft)
            for row, result in zip(wrong, on_wrong, strict=True)
        ])  # fmt: skip
    for index, result in enumerate(results if args.show_errors else []):
        if result.passed != (index < len(right)):
            causes = [f"{claim.verdict}: {claim.text} ({claim.reason})" for claim in result.claims if claim.reason]
            print(f"===== {result.query}", *causes, *(issue.description for issue in result.issues or []), sep="\n")
            print(result.draft if result.passed else "")


if __name__ == "__main__":
    main()
