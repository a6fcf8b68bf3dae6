"""python -m benchmarks.ranking.passages [--model openai:NAME] [--base-url URL] [--every N] [--late] [--chat]

The reranker on NovelEval (Sun et al., 2023), whose passages its authors graded by hand. With no model, it is the
keyless reranker.
"""

from collections import Counter

from langchain_core.documents import Document

from benchmarks.harness import (
    CALL_TIMEOUT_SECONDS,
    build_argument_parser,
    format_interval,
    load_cached_model,
    print_table,
    read_jsonl,
)
from benchmarks.ranking.scores import compute_ndcg_at_10
from langchain_cove import PermutationReranker

LATE_CHARS = 1100


def build_documents(rows, query_index, late, max_chars):
    """Build one query's documents. With `late`, prefix each with `LATE_CHARS` characters from another query."""
    filler = " ".join(passage["text"] for passage in rows[query_index - len(rows) // 2]["passages"])
    return [
        Document(f"{filler[index * 100 :][:LATE_CHARS]}\n\n" * late + passage["text"][:max_chars], id=str(index))
        for index, passage in enumerate(rows[query_index]["passages"])
    ]


def print_report(reranker, rows, query_indices, late=False, max_chars=None):
    before, after, nonzero_counts, grade_counts = [], [], Counter(), Counter()
    for query_index in query_indices:
        grades = [passage["grade"] for passage in rows[query_index]["passages"]]
        results = reranker.compress_documents(
            build_documents(rows, query_index, late, max_chars), rows[query_index]["query"]
        )
        before.append(compute_ndcg_at_10(range(len(grades)), grades, grades))
        after.append(compute_ndcg_at_10([int(document.id) for document in results], grades, grades))
        grade_counts.update(grades)
        nonzero_counts.update(grades[int(document.id)] for document in results if document.metadata["relevance_score"])
    shares = [f"{nonzero_counts[grade]} of {grade_counts[grade]}" for grade in (2, 1, 0)]
    print_table(
        ["queries", "input order", "reranked", "scored above 0: relevant", "partly relevant", "not relevant"],
        [[len(before), format_interval(before, digits=1), format_interval(after, digits=1), *shares]],
    )


def main():
    parser = build_argument_parser("Rerank NovelEval's passages.")
    parser.add_argument("--every", type=int, default=1, help="take every Nth of the 21 queries")
    parser.add_argument("--samples", type=int, default=16, help="the most calls for a query")
    parser.add_argument("--late", action="store_true", help=f"put {LATE_CHARS} other characters before each passage")
    parser.add_argument("--chars", type=int, help="keep this much of each passage, for a slow model")
    parser.add_argument("--chat", action="store_true", help="the embedded chat model, and not the cross-encoder")
    args = parser.parse_args()
    rows = read_jsonl(args.shared / "data/ranking/noveleval/noveleval.jsonl")
    reranker = PermutationReranker(
        load_cached_model(args), top_n=None, max_samples=args.samples, timeout=CALL_TIMEOUT_SECONDS
    )
    if args.chat:
        reranker.cross_encoder = None
    print_report(reranker, rows, range(0, len(rows), args.every), args.late, args.chars)


if __name__ == "__main__":
    main()
