"""The ranking tasks for a real model, with the true scores of their items."""

import random
from dataclasses import dataclass

from benchmarks.harness import read_jsonl
from langchain_cove import EmbeddedChatModel

INSTRUCTIONS = {
    "mathsort": "Smallest value first",
    "wordsort": "Alphabetical order",
    "gsm8ksort": "The order of these sentences in the original word problem",
}
NOVELEVAL = "noveleval"
PASSAGE_WORDS = 12


@dataclass(frozen=True)
class RankingCase:
    task: str
    seed: int
    instruction: str
    items: list[str]
    true_scores: list[float]
    """A higher score ranks earlier. Equal scores are ties."""
    reply_tokens: int
    """The token limit of a reply: enough for all items (NovelEval: the top ten), so that no reply stalls the run."""


def load_cases(shared, lists, queries, words=PASSAGE_WORDS):
    """Load the first rows of each data set, interleaved so that an interrupted run covers every set."""
    data_directory = shared / "data/ranking"
    groups = []
    for task in INSTRUCTIONS:
        rows = [row for row in read_jsonl(data_directory / f"sorting/{task}.jsonl") if len(row["items"]) > 1]
        groups.append([_build_sorting_case(task, seed, row) for seed, row in enumerate(rows[:lists])])
    rows = read_jsonl(data_directory / "noveleval/noveleval.jsonl")
    groups.append([_build_passage_case(seed, row, words) for seed, row in enumerate(rows[:queries])])
    keyed_cases = [((case.seed + 1) / len(group), case) for group in groups for case in group]
    return [case for _, case in sorted(keyed_cases, key=lambda pair: pair[0])]


def _build_sorting_case(task, seed, row):
    size = len(row["items"])
    values = row.get("values") or [row["gold"].index(position) for position in range(size)]
    shuffle = random.Random(row["id"]).sample(range(size), size)  # GSM8KSort is stored in the right order
    items = [row["items"][position] for position in shuffle]
    true_scores = [-values[position] for position in shuffle]
    return RankingCase(task, seed, INSTRUCTIONS[task], items, true_scores, sum(map(len, items)) // 3 + 5 * size + 10)


def _build_passage_case(seed, row, words):
    items = [" ".join(passage["text"].split()[:words]) for passage in row["passages"]]
    grades = [passage["grade"] for passage in row["passages"]]
    return RankingCase(NOVELEVAL, seed, f"Most relevant first, to the query: {row['query']}", items, grades, 64)


def limit_reply_tokens(llm, max_tokens):
    if isinstance(llm, EmbeddedChatModel):
        return llm.bind(max_tokens=max_tokens)
    return llm.bind(extra_body={"max_tokens": max_tokens})  # Ollama ignores max_completion_tokens
