"""Measure accuracy on RAGTruth (Niu et al., 2024): real RAG answers whose unsupported spans its annotators labelled.

python -m benchmarks.verification.ragtruth --model NAME [--ragas PYTHON]

PYTHON is the interpreter of a virtual environment with ragas==0.4.3 and langchain-community==0.4.1.
"""

import json
import subprocess
from pathlib import Path

import numpy as np
from langchain_core.runnables import RunnableLambda

from benchmarks.harness import print_table, read_jsonl
from benchmarks.verification.capable import BenchmarkModel, build_model_parser
from langchain_cove import ChainOfVerification
from langchain_cove.evaluation.estimates import format_estimate
from langchain_cove.evaluation.scoring import compute_accuracy, get_flagged_spans, mark_sentences
from langchain_cove.runtime.usage import Usage

FIRST_TOKEN_SECONDS, SECONDS_PER_TOKEN, OUTPUT_PRICE_RATIO = 0.3, 0.02, 4
RELEVANCY_SAMPLES = 3  # ragas's default `strictness`
ACCURACY_COLUMNS = ["answer F1", "wrong sentences caught", "clean sentences kept"]


def load_answers(shared, split, count):
    """Load `count` answers, one per source, rotating through the models and wrapping around after the last source."""
    rows = read_jsonl(shared / f"data/facts/ragtruth/{split}.jsonl")
    examples = []
    for index in range(count):
        row = rows[index % len(rows)]
        # Rows cycle through the three tasks, so the model index advances once every three rows.
        response = row["responses"][(index % len(rows) // 3 + index // len(rows)) % len(row["responses"])]
        chain_input = {"query": row["query"], "draft": response["draft"], "context": row["context"]}
        examples.append(
            {
                "task": row["task"],
                "input": chain_input,
                "wrong": [(label["start"], label["end"]) for label in response["labels"]],
            }
        )
    return examples


def format_answer_f1(examples, flags):
    return format_estimate(
        compute_accuracy(
            [(bool(example["wrong"]), bool(flag))] for example, flag in zip(examples, flags, strict=True)
        ).f1
    )


def compute_accuracy_columns(examples, flagged):
    """Compute the values of `ACCURACY_COLUMNS` from `flagged`, the flagged spans of each answer."""
    sentences = compute_accuracy(
        mark_sentences(example["input"]["draft"], example["wrong"], spans)
        for example, spans in zip(examples, flagged, strict=True)
    )
    return [
        format_answer_f1(examples, flagged),
        format_estimate(sentences.recall),
        format_estimate(sentences.clean_kept),
    ]


def build_ragas_runnable(llm, python):
    """Build a Runnable that returns (whether any statement is unfaithful, usage), using ragas's own prompts.

    The usage includes answer relevancy, which is ragas's check of the whole answer, but not its embeddings.
    """
    command = [python, str(Path(__file__).with_name("ragas_prompts.py"))]
    templates = json.loads(subprocess.run(command, capture_output=True, check=True, text=True).stdout)

    def call_model(name, fields):
        reply = llm.invoke(templates[name].replace("@INPUT@", json.dumps(fields, indent=4, ensure_ascii=False)))
        tokens = {key: reply.usage_metadata[key] for key in ("input_tokens", "output_tokens")}
        parsed = json.JSONDecoder().raw_decode(reply.text[reply.text.index("{") :])[0]
        return parsed.get("statements"), Usage(calls=1, **tokens)

    def evaluate_faithfulness(chain_input):
        statements, statements_usage = call_model(
            "statements", {"question": chain_input["query"], "answer": chain_input["draft"]}
        )
        verdicts, verdicts_usage = call_model(
            "verdicts", {"context": "\n".join(chain_input["context"]), "statements": statements}
        )
        _, relevancy_usage = call_model("question", {"response": chain_input["draft"]})
        relevancy_usage.output_tokens *= RELEVANCY_SAMPLES  # one request with n samples, which minimizes input tokens
        return not all(verdict["verdict"] for verdict in verdicts), statements_usage + verdicts_usage + relevancy_usage

    return RunnableLambda(evaluate_faithfulness)


def compute_mean_usage(usages):
    """Return the mean calls, input tokens, output tokens, cost and simulated seconds, assuming sequential calls."""
    calls, input_tokens, output_tokens = np.mean(
        [(usage.calls, usage.input_tokens, usage.output_tokens) for usage in usages], axis=0
    )
    return (
        calls,
        input_tokens,
        output_tokens,
        input_tokens + OUTPUT_PRICE_RATIO * output_tokens,
        FIRST_TOKEN_SECONDS * calls + SECONDS_PER_TOKEN * output_tokens,
    )


def main(argv=None):
    parser = build_model_parser(__doc__)
    parser.add_argument("--split", choices=["report", "tune"], default="report")
    parser.add_argument("--rows", type=parse_slice, default="0:90", help="START:STOP among the answers")
    parser.add_argument("--edits", nargs="*", default=["none", "correct"])
    parser.add_argument("--ragas", metavar="PYTHON")
    args = parser.parse_args(argv)
    examples, model = load_answers(args.shared, args.split, args.rows.stop)[args.rows], BenchmarkModel(args)
    inputs = [example["input"] for example in examples]
    systems = {f'`edit="{edit}"`': ChainOfVerification(model.llm, edit=edit, **model.run_limits) for edit in args.edits}
    systems |= {"ragas": build_ragas_runnable(model.llm, args.ragas)} if args.ragas else {}
    outcomes = {
        name: system.batch(inputs, {"max_concurrency": 128}, return_exceptions=True) for name, system in systems.items()
    }

    rows, mean_usage = [], {}
    for name, system_outcomes in outcomes.items():
        results = model.unwrap_results(system_outcomes)
        if name == "ragas":
            flags, usages = zip(*results, strict=True)
            scores = [format_answer_f1(examples, flags), "", ""]
        else:
            scores, usages = (
                compute_accuracy_columns(examples, list(map(get_flagged_spans, results))),
                [result.usage for result in results],
            )
        calls, input_tokens, output_tokens, *_ = mean_usage[name] = compute_mean_usage(usages)
        rows.append(
            [
                name,
                *scores,
                f"{calls:.2f} (at most {max(usage.calls for usage in usages)})",
                f"{input_tokens:,.0f}",
                f"{output_tokens:,.0f}",
            ]
        )
    for row in rows if args.ragas else []:
        row += [
            f"{value / ragas_value:.2f}"
            for value, ragas_value in zip(mean_usage[row[0]][3:], mean_usage["ragas"][3:], strict=True)
        ]
    print_table(["system", *ACCURACY_COLUMNS, "calls", "tokens in", "out", *["cost", "time"] * bool(args.ragas)], rows)


def parse_slice(text):
    return slice(*map(int, text.split(":")))


if __name__ == "__main__":
    main()
