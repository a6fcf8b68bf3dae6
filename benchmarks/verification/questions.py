"""Answer MTRAG's questions from a directory of all its passages, compared with a plain RAG baseline.

python -m benchmarks.verification.questions --model NAME [--split tune] [--pairs FILE] [--retrieval]

`--pairs` writes both answers in a random order with the reference answer, for blind evaluation. `--retrieval` measures
only the search, on every follow-up of the split that has a relevant passage.
"""

import random
import statistics
import tempfile
import zlib
from pathlib import Path

from langchain_core.messages import SystemMessage, convert_to_messages
from langchain_core.runnables import RunnableLambda

from benchmarks.harness import format_interval, print_table, read_jsonl
from benchmarks.verification.capable import BenchmarkModel, build_model_parser
from benchmarks.verification.ragtruth import compute_mean_usage
from benchmarks.verification.rated import write_blind_pairs
from langchain_cove import Baseline, ChainOfVerification, FolderEvidence, Usage
from langchain_cove.testing import FunctionChatModel
from langchain_cove.verification.prompts import SEARCH

PLAIN_INSTRUCTION = (
    "Answer the user's question from the passages below, directly and completely. If they do not give the answer, "
    "say so, and add nothing from memory.\n\n"
)


def build_evidence(shared):
    with tempfile.TemporaryDirectory() as directory:
        for row in read_jsonl(shared / "data/facts/mtrag/passages.jsonl"):
            Path(directory, f"{row['id']}.txt").write_text(row["text"], encoding="utf-8")
        return FolderEvidence(directory)


def load_turns(shared, split):
    """Return the split's turns in a seeded order. The splits share no conversation."""
    rows = read_jsonl(shared / "data/facts/mtrag/turns.jsonl")
    turns = [row for row in rows if (zlib.crc32(row["id"].partition("<")[0].encode()) % 4 == 0) == (split == "tune")]
    return random.Random(0).sample(turns, len(turns))


def measure_retrieval(model, evidence, turns):
    """Print the hit rate of the passages in the draft prompt. Only query generation calls the model."""

    def generate_reply(messages):
        return model.llm.invoke(messages) if messages[0] == SEARCH.messages[0] else "Draft."

    def has_relevant_passage(turn, addresses):
        return any(address.removesuffix(".txt") in turn["relevant_ids"] for address in addresses)

    turns = [turn for turn in turns if turn["input"]["chat_history"] and turn["relevant_ids"]]
    baseline = Baseline(FunctionChatModel(generate_reply), evidence=evidence, **model.run_limits)
    chunks = model.unwrap_results(baseline.batch([turn["input"] for turn in turns], return_exceptions=True))
    ours = [
        has_relevant_passage(turn, [source.source for source in chunk.request.retrieved])
        for turn, chunk in zip(turns, chunks, strict=True)
    ]
    plain = [
        has_relevant_passage(turn, [item.metadata["source"] for item in evidence.invoke(turn["input"]["query"])])
        for turn in turns
    ]
    print_table(
        [f"{len(turns)} follow-ups", "a relevant passage is shown"],
        [["ours", format_interval(ours)], ["last turn", format_interval(plain)]],
    )


def main(argv=None):
    parser = build_model_parser(__doc__)
    parser.add_argument("--split", choices=["report", "tune"], default="report")
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--pairs", type=Path)
    parser.add_argument("--retrieval", action="store_true")
    args = parser.parse_args(argv)
    model, evidence, turns = BenchmarkModel(args), build_evidence(args.shared), load_turns(args.shared, args.split)
    if args.retrieval:
        return measure_retrieval(model, evidence, turns)

    def generate_baseline_answer(chain_input):
        passages = "\n\n".join(document.page_content for document in evidence.invoke(chain_input["query"]))
        chat = convert_to_messages([*chain_input["chat_history"], ("user", chain_input["query"])])
        return model.llm.invoke([SystemMessage(PLAIN_INSTRUCTION + passages), *chat])

    turns, config = turns[: args.count], {"max_concurrency": 64}
    inputs = [turn["input"] for turn in turns]
    ours = ChainOfVerification(model.llm, evidence=evidence, **model.run_limits).batch(
        inputs, config, return_exceptions=True
    )
    plain = model.unwrap_results(RunnableLambda(generate_baseline_answer).batch(inputs, config, return_exceptions=True))
    ours = model.unwrap_results(ours)
    usages = {
        "ours": [result.usage for result in ours],
        "retrieve, then answer": [Usage(calls=1, **reply.usage_metadata) for reply in plain],
    }
    rows = [[name, *(f"{value:,.2f}" for value in compute_mean_usage(usage))] for name, usage in usages.items()]
    print_table(["system", "calls", "tokens in", "out", "cost", "simulated seconds"], rows)
    print(f"{statistics.mean(result.passed for result in ours):.2f} of the drafts passed")
    if args.pairs:
        write_blind_pairs(args.pairs, [
            (turn["input"] | {"reference_answer": turn["reference_answer"]}, result.answer, reply.text)
            for turn, result, reply in zip(turns, ours, plain, strict=True)
        ])  # fmt: skip


if __name__ == "__main__":
    main()
