"""Fit the embedded judges on tuning rows only, and write langchain_cove/judges/calibration.json.

python -m benchmarks.verification.fitting

It reads the tuning splits of RAGTruth and MTRAG, the even rows of Factcheck-Bench, and the model-labelled statement
files in this directory. All printed metrics of the probes are out-of-fold.
"""

import json
import math
import random
import re
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from importlib.resources import files
from itertools import chain, islice, product
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

from benchmarks.harness import build_argument_parser, print_table, read_jsonl
from benchmarks.verification import rated
from benchmarks.verification.caching import CachedEmbeddedJudge
from benchmarks.verification.judges import load_factcheck_cases
from langchain_cove.document.segments import split_segments
from langchain_cove.judges.preprocessing.case import PreprocessedCase
from langchain_cove.judges.probe import build_nli_features, is_nli_needed
from langchain_cove.local.chat import DEFAULT_MODEL

SOURCE_COUNT, FOLD_COUNT = 99, 10
SEGMENT_PENALTY, TOKEN_PENALTY = 2.0, 30.0
UNLABELLED_TOKEN_WEIGHT = 0.3  # of the tokens in a wrong segment that are outside its labelled spans
ERROR_RATE = 0.12  # of RAGTruth's sentences. Errors are oversampled, so examples are reweighted to this rate
LEAD_IN = re.compile(r"Sure!$|.*\b(?:[Hh]ere(?:'s| is| are)|follow these steps)\b.*:$")


@dataclass
class Example:
    case: dict
    is_supported: bool
    makes_claim: bool | None
    origin: str
    wrong_spans: tuple = ()
    group: int = 0
    is_caution_or_gap: bool = False


def load_ragtruth_examples(shared):
    """Yield examples per source, alternating tasks. Encoding dominates the cost, so error-dense sources come first."""
    rows = read_jsonl(shared / "data/facts/ragtruth/tune.jsonl")
    rows.sort(key=lambda row: -(3 + min(12, _count_labels(row))) / _estimate_cost(row))
    by_task = ([row for row in rows if row["task"] == task] for task in ("qa", "summary", "data2txt"))
    for row in islice(chain(*zip(*by_task, strict=False)), SOURCE_COUNT):
        examples = [example for response in row["responses"] for example in _label_segments(row, response, "RAGTruth")]
        random.Random(row["id"]).shuffle(examples)
        wrong = [example for example in examples if not example.is_supported][:12]
        yield wrong + [example for example in examples if example.is_supported][: max(10, len(wrong))]


def load_mtrag_examples(shared):
    """Yield the first segments of each faithful answer. Unfaithful answers have no labelled spans."""
    for row in rated.load_examples(shared, "mtrag", "tune")[0]:
        yield list(_label_segments(row["input"], {"draft": row["input"]["draft"], "labels": []}, "MTRAG"))[:10]


def _count_labels(row):
    return sum(len(response["labels"]) for response in row["responses"])


def _estimate_cost(row):
    return 1500 + sum(map(len, row["context"]))


def _label_segments(row, response, origin):
    before = ""
    for segment in split_segments(response["draft"]):
        start, end = segment.span
        labels = [label for label in response["labels"] if label["start"] < end and label["end"] > start]
        spans, is_supported = tuple((label["start"] - start, label["end"] - start) for label in labels), not labels
        case = {"claim": segment.text, "sources": row["context"], "query": row["query"], "label": segment.label}
        makes_claim = (
            False if is_supported and LEAD_IN.match(segment.text) else None if segment.text.endswith(":") else True
        )
        yield Example({**case, "before": before}, is_supported, makes_claim, origin, spans)
        before = segment.text


def load_statement_examples(file_name):
    for block in Path(__file__).with_name(file_name).read_text(encoding="utf-8").split("\n\n")[1:]:
        (_, query), *lines = [(line[0], line[2:]) for line in block.strip().splitlines()]
        shared_fields = {
            "query": query,
            "sources": [text.replace("\\n", "\n") for marker, text in lines if marker == ">"],
        }
        statements = [line for line in lines if line[0] != ">"]
        yield [
            Example(
                {**shared_fields, "claim": text, "before": statements[index - 1][1] * (index % 2)},
                marker in "+.",
                marker != ".",
                "ours",
                is_caution_or_gap=marker in "!0",
            )
            for index, (marker, text) in enumerate(statements)
        ]


def load_type_examples(shared):
    """Yield each statement with its own source and with a long one, or the probe would learn the sources' length."""
    for examples, (other, *_) in zip(
        load_statement_examples("sentence_types.txt"), load_ragtruth_examples(shared), strict=False
    ):
        fields = {"sources": other.case["sources"], "query": other.case["query"]}
        yield examples + [replace(example, case=example.case | fields) for example in examples]


def fit_probe(states, labels, groups, penalty, weights=1.0):
    """Fit a ridge regression on standardized `states`. Return its bias and weights, and the out-of-fold scores."""
    mean, deviation = states.mean(axis=0), states.std(axis=0) * math.sqrt(states.shape[1])
    rows = np.column_stack([np.ones(len(states), dtype=np.float32), (states - mean) / deviation])
    weighted = rows * np.float32(weights).reshape(-1, 1)
    folds = [groups % FOLD_COUNT == fold for fold in range(FOLD_COUNT)]
    grams = [weighted[fold].T @ rows[fold] for fold in folds]
    moments = [weighted[fold].T @ labels[fold] for fold in folds]
    gram, moment, scores = sum(grams) + penalty * np.eye(rows.shape[1]), sum(moments), np.zeros(len(rows))
    for fold, fold_gram, fold_moment in zip(folds, grams, moments, strict=True):
        scores[fold] = rows[fold] @ np.linalg.solve(gram - fold_gram, moment - fold_moment)
    parameters = np.linalg.solve(gram, moment)
    return np.array([parameters[0] - parameters[1:] / deviation @ mean, *parameters[1:] / deviation]), scores


def fit_token_probe(examples, cases, token_states):
    """Fit a probe on single tokens. Return its bias and weights, and each example's lowest out-of-fold score."""
    tokenizer, counts = AutoTokenizer.from_pretrained(DEFAULT_MODEL), list(map(len, token_states))
    pairs = zip(examples, cases, strict=True)
    labels = np.concatenate([_label_tokens(tokenizer, example, case.statement) for example, case in pairs])
    is_in_wrong_segment = np.repeat([not example.is_supported for example in examples], counts)
    weights = np.where(is_in_wrong_segment & labels, UNLABELLED_TOKEN_WEIGHT, 1.0)
    groups = np.repeat([example.group for example in examples], counts)
    parameters, scores = fit_probe(np.concatenate(token_states), labels, groups, TOKEN_PENALTY, weights)
    return parameters, np.minimum.reduceat(scores, np.cumsum([0, *counts[:-1]]))


def _label_tokens(tokenizer, example, statement):
    """Return whether each token is supported. If a wrong statement has no labelled span, none of its tokens is."""
    text = f" {statement}"
    is_wrong = np.zeros(len(text), dtype=bool)
    for claim_start, start, length in SequenceMatcher(None, example.case["claim"], text, False).get_matching_blocks():
        for offset in range(length):
            is_wrong[start + offset] = any(first <= claim_start + offset < end for first, end in example.wrong_spans)
    encoding = tokenizer(text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)
    labels = np.array([not is_wrong[start:end].any() for start, end in encoding["offset_mapping"]])
    return labels & (example.is_supported or not labels.all())


def fit_logistic(features, labels, weights=None):
    """Fit an L2-regularized logistic regression by Newton's method. Return its parameters and the probabilities."""
    rows = np.column_stack([np.ones(len(labels)), features])
    weights = np.ones(len(labels)) if weights is None else weights / weights.mean()
    parameters, penalty = np.zeros(rows.shape[1]), 0.01 * np.eye(rows.shape[1])
    for _ in range(50):
        probabilities = 1 / (1 + np.exp(-rows @ parameters))
        gradient = rows.T @ (weights * (labels - probabilities)) - penalty @ parameters
        parameters += np.linalg.solve(
            (rows.T * weights * probabilities * (1 - probabilities)) @ rows + penalty, gradient
        )
    return parameters, probabilities


def fit_segment_models(judge, examples):
    cases = [PreprocessedCase(example.case) for example in examples]
    token_states = [judge.encode_statements([case.build_probe_input()])[0] for case in cases]
    states = np.array([rows.mean(axis=0) for rows in token_states])
    is_supported = np.array([example.is_supported for example in examples])
    groups = np.array([example.group for example in examples])

    is_labelled = np.array([example.makes_claim is not None for example in examples])
    is_claim = np.array([example.makes_claim is not False for example in examples])
    claim, claim_scores = fit_probe(states[is_labelled], is_claim[is_labelled], groups[is_labelled], SEGMENT_PENALTY)
    (bias, scale), claim_probabilities = fit_logistic(claim_scores, is_claim[is_labelled])
    claim = claim * scale + bias * np.eye(len(claim))[0]
    print_table(
        ["claim probability under", "claims", "no claims"],
        [
            [
                threshold,
                *(f"{np.mean(claim_probabilities[is_claim[is_labelled] == kind] < threshold):.3f}" for kind in (1, 0)),
            ]
            for threshold in (0.2, 0.8)
        ],
    )

    support, scores = fit_probe(states, is_supported, groups, SEGMENT_PENALTY)
    token, token_scores = fit_token_probe(examples, cases, token_states)
    probe_features = np.column_stack([scores, token_scores, [math.log1p(case.count_new_terms()) for case in cases]])
    weights = np.where(is_supported, (1 - ERROR_RATE) / is_supported.mean(), ERROR_RATE / (1 - is_supported.mean()))
    probe_model, probabilities = fit_logistic(probe_features[is_claim], is_supported[is_claim], weights[is_claim])
    uncertain = [
        index
        for index, probability in zip(np.flatnonzero(is_claim), probabilities, strict=True)
        if is_nli_needed(cases[index], probability)
    ]
    uncertain_cases = (cases[index] for index in uncertain)
    nli_features = [
        build_nli_features(case, judge.find_deciding_result(case, case.select_excerpts())) for case in uncertain_cases
    ]
    combined_model, uncertain_probabilities = fit_logistic(
        np.column_stack([probe_features[uncertain], nli_features]), is_supported[uncertain], weights[uncertain]
    )

    confidence = np.ones(len(examples))
    confidence[is_claim], confidence[uncertain] = probabilities, uncertain_probabilities
    origins = np.array([example.origin for example in examples])
    print_table(
        ["threshold", "RAGTruth: kept", "caught", "own statements: kept", "caught", "MTRAG: kept"],
        [
            [
                threshold,
                *(
                    f"{np.mean((confidence[(origins == origin) & (is_supported == kind)] >= threshold) == kind):.2f}"
                    for origin, kind in [*product(("RAGTruth", "ours"), (True, False)), ("MTRAG", True)]
                ),
            ]
            for threshold in (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9)
        ],
    )
    return {"claim": claim, "support": support, "token": token, "probe": probe_model, "probe_and_nli": combined_model}


def fit_type_probe(judge, examples):
    """Fit the probe that selects the failed segments whose sentence type is generated. It must miss almost none."""
    inputs = [PreprocessedCase(example.case).build_probe_input() for example in examples]
    states = np.array([rows.mean(axis=0) for rows in judge.encode_statements(inputs)])
    labels, groups = np.array([(example.is_caution_or_gap, example.group) for example in examples]).T
    parameters, scores = fit_probe(states, labels, groups, SEGMENT_PENALTY)
    print_table(
        ["type score over", "cautions and gaps", "other statements"],
        [
            [threshold, *(f"{np.mean(scores[labels == label] > threshold):.3f}" for label in (1, 0))]
            for threshold in (0.1, 0.15, 0.2, 0.3)
        ],
    )
    return {"caution_or_gap": parameters}


def fit_planned_claim_model(judge, labelled):
    cases = [PreprocessedCase(case) for case, _ in labelled]
    features = [judge.find_deciding_result(case, case.select_excerpts_per_source()).features for case in cases]
    return {"nli": fit_logistic(features, np.array([label for _, label in labelled]))[0]}


def _reaches_probes(example):
    case = PreprocessedCase(example.case)
    return bool(case.statement and case.select_excerpts())


def _flatten_groups(groups):
    examples = (replace(example, group=index) for index, group in enumerate(groups) for example in group)
    return list(filter(_reaches_probes, examples))


def main(argv=None):
    args = build_argument_parser(__doc__).parse_args(argv)
    judge, statements = CachedEmbeddedJudge(args.cache), list(load_statement_examples("statements.txt"))
    groups = chain(
        statements,
        load_statement_examples("subjects.txt"),
        load_ragtruth_examples(args.shared),
        load_mtrag_examples(args.shared),
    )
    examples = _flatten_groups(groups)
    own_cases = [(example.case, example.is_supported) for example in chain(*statements) if example.makes_claim]
    models = fit_segment_models(judge, examples)
    # RAGTruth has no sentence types. Few of its sentences are cautions or gaps, so all count as neither.
    negatives = [example for example in examples if example.origin == "RAGTruth"]
    models |= fit_type_probe(judge, negatives + _flatten_groups(load_type_examples(args.shared)))
    models |= fit_planned_claim_model(
        judge, own_cases + load_factcheck_cases(args.shared / "data/facts", slice(0, None, 2), only_supported=True)
    )
    lines = (
        f'"{name}": {json.dumps([float(f"{weight:.5g}") for weight in parameters])}'
        for name, parameters in models.items()
    )
    (files("langchain_cove.judges") / "calibration.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print({name: parameters.round(2).tolist() for name, parameters in models.items() if len(parameters) < 10})


if __name__ == "__main__":
    main()
