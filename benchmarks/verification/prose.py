"""Verify paragraphs with injected errors against the country profiles.

python -m benchmarks.verification.prose
"""

import re
from pathlib import Path

from benchmarks.harness import format_interval, print_table
from benchmarks.verification.systems import SystemOutput, SystemRunner, build_verification_parser
from langchain_cove.bm25 import extract_terms
from langchain_cove.document.segments import split_sentences

ERROR_MARKUP = re.compile(r"\{(.*?)>(.*?)\}")
TUNING_PARAGRAPH_COUNT = 8


def load_paragraphs(split):
    lines = Path(__file__).with_name("paragraphs.txt").read_text(encoding="utf-8").splitlines()
    all_paragraphs = [line.split(" | ") for line in lines if not line.startswith("#")]
    return all_paragraphs[:TUNING_PARAGRAPH_COUNT] if split == "tune" else all_paragraphs[TUNING_PARAGRAPH_COUNT:]


def _extract_names_and_numbers(sentence):
    return set(extract_terms(" ".join(re.findall(r"(?<=\s)[A-Z]\w+|\d[\d.,]*", sentence))))


def score_answer(marked, answer, profiles):
    """Return (numerator, denominator) for each metric, keyed by column name."""
    injected_errors = ERROR_MARKUP.findall(" ".join(marked))
    clean = [sentence for sentence in marked if not ERROR_MARKUP.search(sentence)]
    subject = re.match(r"\w+", marked[0])[0]
    # A pronoun replaced by `subject`, after its antecedent was removed, still counts as unchanged.
    renamed = [re.sub(r"^Its\b", f"{subject}'s", re.sub(r"^It\b", subject, sentence)) for sentence in clean]
    known_terms = set(extract_terms(ERROR_MARKUP.sub(r"\1 \2", " ".join(marked))))
    known_terms |= set(extract_terms((profiles / f"{subject}.md").read_text(encoding="utf-8")))
    invented_sentences = [
        sentence
        for sentence in split_sentences(answer)
        if _extract_names_and_numbers(sentence) - known_terms and "unchecked" not in sentence
    ]
    return {
        "injected errors removed": (sum(error not in answer for error, _ in injected_errors), len(injected_errors)),
        "corrected": (
            sum(error not in answer and correction in answer for error, correction in injected_errors),
            len(injected_errors),
        ),
        "clean sentences unchanged": (
            sum(original in answer or variant in answer for original, variant in zip(clean, renamed, strict=True)),
            len(clean),
        ),
        "answers with an invented name or number": (bool(invented_sentences), 1),
        "answers that open without their subject": (subject not in next(split_sentences(answer), subject), 1),
    }


def main(argv=None):
    args = build_verification_parser(__doc__).parse_args(argv)
    marked = load_paragraphs(args.split)[: args.limit]
    profiles = args.shared / "data/facts/factbook/profiles"
    runner = SystemRunner(args, profiles)
    inputs, table = [{"query": "", "draft": ERROR_MARKUP.sub(r"\1", " ".join(paragraph))} for paragraph in marked], []
    for name in ["the draft", *(args.systems or ["factor_revise", "staged"])]:
        draft_outputs = [SystemOutput(row["draft"], row["draft"], 0, []) for row in inputs]
        outputs = draft_outputs if name == "the draft" else runner.run_system(name, inputs)
        scores = [
            score_answer(paragraph, output.answer, profiles) for paragraph, output in zip(marked, outputs, strict=True)
        ]
        table.append(
            [
                name,
                *(format_interval(*zip(*(metrics[column] for metrics in scores), strict=True)) for column in scores[0]),
            ]
        )
        for output in outputs if args.failures and outputs is not draft_outputs else []:
            print(f"\n{output}")
    print_table(["system", *scores[0]], table)


if __name__ == "__main__":
    main()
