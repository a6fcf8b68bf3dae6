"""Verify realistic whole answers. The substring checks are minimal, so each answer is also printed for review.

python -m benchmarks.verification.answers FILE... --model NAME

Each line of a file has `id`, `input`, `wrong` (text that must be removed), `right` (text that must be kept) and
optionally `corpus`, which maps file names to the Markdown that a retriever searches.
"""

import tempfile
from pathlib import Path

from langchain_core.runnables import RunnableLambda

from benchmarks.harness import read_jsonl
from benchmarks.verification.capable import BenchmarkModel, build_model_parser
from langchain_cove import ChainOfVerification, FolderEvidence


def build_retriever(corpus):
    with tempfile.TemporaryDirectory() as directory:
        for name, text in corpus.items():
            Path(directory, name).write_text(text, encoding="utf-8")
        return FolderEvidence(directory)


def main(argv=None):
    parser = build_model_parser(__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--method", default="auto")
    args = parser.parse_args(argv)
    cases, model = [case for file in args.files for case in read_jsonl(file)], BenchmarkModel(args)

    def verify_case(case):
        evidence = build_retriever(case["corpus"]) if case.get("corpus") else None
        return ChainOfVerification(model.llm, evidence=evidence, method=args.method, **model.run_limits).invoke(
            case["input"]
        )

    results = model.unwrap_results(
        RunnableLambda(verify_case).batch(cases, {"max_concurrency": 16}, return_exceptions=True)
    )
    passed_count = 0
    for case, result in zip(cases, results, strict=True):
        failures = [f"not removed: {text}" for text in case["wrong"] if text.lower() in result.answer.lower()]
        failures += [f"lost: {text}" for text in case["right"] if text.lower() not in result.answer.lower()]
        passed_count += not (failures := failures + result.errors)
        print(f"===== {case['id']}, {result.usage.calls} calls: {'; '.join(failures) or 'passes'}\n{result.answer}\n")
    mean_calls = sum(result.usage.calls for result in results) / len(cases)
    print(f"{passed_count} of {len(cases)} pass, in {mean_calls:.1f} calls each")


if __name__ == "__main__":
    main()
