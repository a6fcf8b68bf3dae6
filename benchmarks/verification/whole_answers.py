"""Verify answers that have answer-level defects, and print each with its rubric for review.

python -m benchmarks.verification.whole_answers FILE... --model NAME

Each line of a file has `id`, `input`, `draft_is_fit`, `rubric`, `must_match` (regular expressions that a fit answer
matches) and optionally `streamed`. `must_match` is necessary but not sufficient for `rubric`.
"""

import re
from pathlib import Path

from langchain_core.runnables import RunnableLambda

from benchmarks.harness import read_jsonl
from benchmarks.verification.capable import BenchmarkModel, build_model_parser
from langchain_cove import ChainOfVerification
from langchain_cove.runtime.runnable import concat_chunks


def main(argv=None):
    parser = build_model_parser(__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args(argv)
    cases, model = [case for file in args.files for case in read_jsonl(file)], BenchmarkModel(args)
    chain = ChainOfVerification(model.llm, stream_answer=True, **model.run_limits)

    def verify_case(case):
        return concat_chunks(list(chain.stream(case["input"]))) if case.get("streamed") else chain.invoke(case["input"])

    results = model.unwrap_results(
        RunnableLambda(verify_case).batch(cases, {"max_concurrency": 64}, return_exceptions=True)
    )
    right_count = 0
    for case, result in zip(cases, results, strict=True):
        failures = [f"lacks {pattern}" for pattern in case["must_match"] if not re.search(pattern, result.answer, re.I)]
        failures += ["wrong verdict on the draft"] * (result.passed != case["draft_is_fit"])
        failures += ["a fit draft was changed"] * (case["draft_is_fit"] and result.answer != result.draft)
        right_count += not (failures := failures + result.errors)
        print(f"===== {case['id']}, {result.usage.calls} calls: {'; '.join(failures) or 'right'}")
        print(f"Rubric: {case['rubric']}\n{'(unchanged)' if result.answer == result.draft else result.answer}\n")
    print(f"{right_count} of {len(cases)} are right")


if __name__ == "__main__":
    main()
