"""A seeded property test: whatever a model replies, a verdict or a mark accounts for all text in the answer."""

import json
import random

import pytest

from langchain_cove import ChainOfVerification, VerificationError
from langchain_cove.document.segments import split_segments
from langchain_cove.runtime.runnable import concat_chunks
from langchain_cove.testing import FunctionChatModel
from langchain_cove.verification.notices import _TEXTS
from tests.fakes.oracle import get_request, get_stage, parse_segments

MARK = " (not confirmed by the sources)"
NAMES = ["Alder", "Birch", "Cedar", "Damson", "Elder", "Fir", "Gorse", "Hazel"]
SOURCE = "The nursery sells many trees."
VERDICTS = ["supported"] * 8 + ["refuted", "partial", "unsupported", "unconfirmed", "no_claim", "admits_gap", "fine"]
CHATTER = ["Not applicable.", "No change needed.", "Remove this sentence.", "Delete it."]


class SloppyModel:
    """Gives random verdicts, quotes, fixes and issues, and sometimes omits, shifts or wraps its entries."""

    def __init__(self, seed):
        self.seed, self.has_issue_fix, self.fixes = seed, False, {}

    def __call__(self, messages):
        rng, text = random.Random(f"{self.seed} {[message.text for message in messages]}"), get_request(messages)
        if get_stage(messages) == "rewrite":
            return " ".join(f"New{rng.randrange(10**6)} grows well." for _ in range(2))
        reply, segments = {}, list(parse_segments(text))
        for number, segment, _ in segments:
            fix = self._write_fix(rng, segment)
            quotes = rng.choice([["nursery sells"]] * 8 + [["invented words"], ["The"], []])
            entry = {rng.choice(VERDICTS): quotes, "why": "Because."} | ({"fix": fix} if rng.random() < 0.6 else {})
            if rng.random() < 0.97:
                reply[str(int(number) + (rng.random() < 0.01))] = fix if get_stage(messages) == "correct" else entry
        if get_stage(messages) == "quoted" and rng.random() < 0.95:
            number, segment, _ = rng.choice(segments)
            issue = {rng.choice(["omission", "misleading"]): ["sells many"], "why": "Because."}
            has_issue = rng.random() < 0.15
            self.has_issue_fix |= has_issue
            reply["issues"] = [issue | {"fix": {number: self._write_fix(rng, segment)}}] * has_issue
        return rng.choice(["{}"] * 9 + ["Sure! ```json\n{}\n```", "I cannot."]).replace("{}", json.dumps(reply))

    def _write_fix(self, rng, segment):
        fix = rng.choice(["", rng.choice(CHATTER), f"Fix{rng.randrange(10**6)} is sold here.", f"Also {segment}"])
        self.fixes.setdefault(segment, set()).add(fix)
        return fix


@pytest.mark.parametrize("seed", range(150))
def test_answer_holds_only_supported_or_marked_text_and_loses_supported_text_only_for_a_cause(seed):
    rng, model = random.Random(seed), SloppyModel(seed)
    sentences = [f"{name} grows {rng.choice(['fast', 'tall'])}." for name in rng.sample(NAMES, rng.randint(1, 8))]
    chain = ChainOfVerification(
        FunctionChatModel(model), stream_answer=True, edit=rng.choice(["correct"] * 3 + ["remove"])
    )
    chain_input = {"query": rng.choice(["Which trees?", ""]), "draft": " ".join(sentences), "context": SOURCE}
    try:
        result = concat_chunks(list(chain.stream(chain_input))) if seed % 2 else chain.invoke(chain_input)
    except VerificationError as error:
        result = error.result
    supported = {claim.text for claim in result.claims if claim.verdict == "supported"}
    cautions = {claim.text for claim in result.claims if claim.is_caution}
    skipped = {result.draft[slice(*item.span)] for item in result.skipped}
    is_withheld = result.answer.startswith(_TEXTS["en"][0])

    for segment in split_segments("" if is_withheld else result.answer.partition("\n\n")[0]):
        text, is_marked = segment.text.replace(MARK, ""), MARK in segment.text
        is_neutral_edit = text.replace("Also ", "") in skipped
        assert any(text in claim for claim in (cautions if is_marked else supported)) or is_neutral_edit, text

    is_rewritten = any(claim.text.startswith("New") for claim in result.claims)
    corrected = {result.draft[slice(*claim.corrects)] for claim in result.claims if claim.corrects}
    for sentence in supported.intersection(sentences) - corrected:
        was_dangling = f"Also {sentence}" in model.fixes.get(sentence, ())  # and that repair failed its check
        assert sentence in result.answer or is_withheld or is_rewritten or model.has_issue_fix or was_dangling
    assert not result.passed or (result.answer, result.answer_status) == (result.draft, "unchanged")
