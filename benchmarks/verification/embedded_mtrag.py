"""Measure how often the embedded default passes MTRAG's answers (Katsis et al., 2025), as its annotators rated them.

python -m benchmarks.verification.embedded_mtrag [--limit N]

An answer that passes comes through unchanged, so no correction is generated.
"""

from benchmarks.harness import (
    CALL_TIMEOUT_SECONDS,
    build_argument_parser,
    format_interval,
    load_cached_model,
    print_table,
)
from benchmarks.verification.caching import CachedEmbeddedJudge
from benchmarks.verification.rated import load_examples
from langchain_cove import ChainOfVerification


def main(argv=None):
    parser = build_argument_parser(__doc__)
    parser.add_argument("--limit", type=int, help="the maximum number of unfaithful answers")
    args = parser.parse_args(argv)
    judge = CachedEmbeddedJudge(args.cache)
    chain = ChainOfVerification(load_cached_model(args), judge=judge, edit="none", timeout=CALL_TIMEOUT_SECONDS)
    faithful, unfaithful = load_examples(args.shared, "mtrag", "report")
    for name, rows in ("faithful", faithful), ("unfaithful", unfaithful[: args.limit]):
        passed = [chain.invoke(row["input"]).passed for row in rows]
        print_table([f"{name} answers", "passed"], [[len(rows), format_interval(passed)]])


if __name__ == "__main__":
    main()
