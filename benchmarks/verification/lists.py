"""Measure precision and recall on list questions, with evidence and from memory.

python -m benchmarks.verification.lists evidence|memory|lm-kbc
"""

import json
import re

from benchmarks.harness import format_interval, print_table, read_jsonl
from benchmarks.verification.systems import METHODS, SystemRunner, build_verification_parser

QUESTION_COUNT = 25


def load_border_task(facts_directory, split):
    """Return the rows of `split` and a scorer. Every fifth row is in `tune`; the rest alternate between the others."""
    rows = read_jsonl(facts_directory / "lists/borders.jsonl")
    remaining_rows = [row for index, row in enumerate(rows) if index % 5 != 1]
    rows = {"tune": rows[1::5], "report": remaining_rows[::2], "held-out": remaining_rows[1::2]}[split]
    countries = json.loads((facts_directory / "lists/country-names.json").read_text(encoding="utf-8"))
    canonical = {alias: name for name, aliases in countries.items() for alias in [name, *aliases]}
    pattern = re.compile(r"\b(?:" + "|".join(map(re.escape, sorted(canonical, key=len, reverse=True))) + r")\b")

    def extract_item_sets(row, draft, answer):
        gold = {canonical.get(alias, alias): names[0] for names in row["gold"] for alias in names}

        def extract_countries(text):
            countries_named = {canonical[name] for name in pattern.findall(text)} - {row["country"]}
            return {gold.get(name, name) for name in countries_named}

        return extract_countries(draft), extract_countries(answer), set(gold.values())

    return rows, extract_item_sets


def load_lm_kbc_task(facts_directory, split):
    """Return the rows of `split` and a scorer. Rows have two or more answers and are sampled across the relations."""
    rows = [row for row in read_jsonl(facts_directory / "lm-kbc/dev.jsonl") if len(row["gold"]) > 1]
    step = len(rows) // QUESTION_COUNT
    rows = {"tune": rows[5::30], "report": rows[::step], "held-out": rows[1::step]}[split]

    def extract_item_sets(row, draft, answer):
        def has_phrase(text, phrase):
            return re.search(rf"\b{re.escape(phrase)}s?\b", text.lower())

        def find_correct_items(text):
            return {names[0] for names in row["gold"] if any(has_phrase(text, name) for name in names)}

        def find_incorrect_items(text):
            entries = re.findall(r"(?m)^\s*(?:\d+\.|-) +([^:(\n]+)", text)
            entries = entries or re.split(r",| and ", re.split(r": | are | include | of ", text)[-1])
            return {
                entry.strip(" .*").lower()
                for entry in entries
                if len(entry.split()) <= 5 and not find_correct_items(entry)
            } - {""}

        retained_errors = {entry for entry in find_incorrect_items(draft) if has_phrase(answer, entry)}
        return (
            find_correct_items(draft) | find_incorrect_items(draft),
            find_correct_items(answer) | retained_errors | find_incorrect_items(answer),
            {names[0] for names in row["gold"]},
        )

    return rows, extract_item_sets


def summarize_scores(scored):
    def format_ratio(numerator, denominator):
        return format_interval(
            [len(numerator(*item_sets)) for item_sets in scored], [len(denominator(*item_sets)) for item_sets in scored]
        )

    return [
        format_ratio(lambda draft, answer, gold: answer & gold, lambda draft, answer, gold: answer),
        format_ratio(lambda draft, answer, gold: answer & gold, lambda draft, answer, gold: gold),
        format_ratio(lambda draft, answer, gold: draft & answer & gold, lambda draft, answer, gold: draft & gold),
        format_ratio(lambda draft, answer, gold: draft - gold - answer, lambda draft, answer, gold: draft - gold),
    ]


def main(argv=None):
    parser = build_verification_parser(__doc__, ["report", "held-out", "tune"])
    parser.add_argument("task", choices=["evidence", "memory", "lm-kbc"])
    args = parser.parse_args(argv)
    facts_directory = args.shared / "data/facts"
    rows, extract_item_sets = (load_lm_kbc_task if args.task == "lm-kbc" else load_border_task)(
        facts_directory, args.split
    )
    rows = rows[: args.limit or QUESTION_COUNT]
    runner = SystemRunner(args, facts_directory / "factbook/profiles" if args.task == "evidence" else None)
    names = args.systems or (["factor_revise", "staged"] if args.task == "evidence" else [*METHODS, "staged"])

    table = []
    for name in names:
        outputs = runner.run_system(name, [{"query": row["query"]} for row in rows])
        if not table:
            drafts = [
                extract_item_sets(row, output.draft, output.draft) for row, output in zip(rows, outputs, strict=True)
            ]
            table.append(["the draft", *summarize_scores(drafts), 1])
        scored = [
            extract_item_sets(row, output.draft, output.answer) for row, output in zip(rows, outputs, strict=True)
        ]
        table.append([name, *summarize_scores(scored), f"{sum(output.calls for output in outputs) / len(outputs):.1f}"])
        for output, (_, answer, gold) in zip(outputs, scored, strict=True):
            if args.failures and answer != gold:
                print(f"\nwrong {answer - gold}, missing {gold - answer}\n{output}")
    print_table(["system", "precision", "recall", "right items kept", "wrong items removed", "calls"], table)


if __name__ == "__main__":
    main()
