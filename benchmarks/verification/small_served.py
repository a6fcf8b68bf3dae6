"""Measure how many sentences of fully correct answers a small served model keeps, with the default settings.

python -m benchmarks.verification.small_served --model openai:NAME --base-url URL [--answers 5]
"""

from collections import Counter
from itertools import islice

from benchmarks.harness import CALL_TIMEOUT_SECONDS, build_argument_parser, load_cached_model, print_table
from benchmarks.verification.fitting import load_statement_examples
from langchain_cove import ChainOfVerification, VerificationError


def main(argv=None):
    parser = build_argument_parser(__doc__)
    parser.add_argument("--answers", type=int, default=5)
    args = parser.parse_args(argv)
    chain, rows = ChainOfVerification(load_cached_model(args), timeout=CALL_TIMEOUT_SECONDS), []
    for examples in islice(load_statement_examples(), args.answers):
        true_cases = [example.case for example in examples if example.is_supported and example.makes_claim]
        chain_input = {"query": true_cases[0]["query"], "context": true_cases[0]["sources"]}
        try:
            result = chain.invoke({**chain_input, "draft": " ".join(case["claim"] for case in true_cases)})
        except VerificationError as error:
            result = error.result
        verdicts = Counter(claim.verdict for claim in result.claims if claim.span)
        kept_count = sum(case["claim"] in result.answer for case in true_cases)
        first_error = next((claim.error for claim in result.claims if claim.error), "")
        rows.append([f"{kept_count} of {len(true_cases)}", dict(verdicts), result.complete, first_error])
    print_table(["true sentences kept", "verdicts", "complete", "first error"], rows)


if __name__ == "__main__":
    main()
