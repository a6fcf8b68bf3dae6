"""Per-model verification settings: prompts, input limits, reply validation and the default judge."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_cove.bm25 import extract_terms
from langchain_cove.document.segments import Segment
from langchain_cove.evidence.citations import restore_markers
from langchain_cove.language import detect_language
from langchain_cove.models import EMBEDDED_CONCURRENCY, Model, get_embedded_model, is_local, load_model
from langchain_cove.runtime.context import DEFAULT_CONCURRENCY
from langchain_cove.verification.small_model_prompts import SMALL_MODEL_PROMPTS

NO_SOURCES_ERROR = (
    "the embedded model removes true claims when it checks from memory: pass sources as context= or evidence= "
    "(--context, --evidence or --web), or a capable model as llm= (--model)"
)
_MAX_NAME_WORDS, _MAX_NEW_TERMS = 3, 8
_PRONOUN = re.compile(r"\b(?:he|she|it|they|him|her|them|his|its|their)\b", re.IGNORECASE)


@dataclass(frozen=True)
class VerificationProfile:
    """The model-dependent settings. The defaults are for a large model."""

    prompts: Mapping[str, Any] = field(default_factory=dict)
    max_concurrency: int = DEFAULT_CONCURRENCY
    create_judge: Callable[[Model | str | None], Any] | None = None
    checks_from_memory: bool = True
    """Whether the model's memory is reliable enough to verify an input that has no sources."""
    reads_whole_answers: bool = True
    """Whether the model judges a draft against all search results at once, and drafts a list of names from them."""
    judges_long_segments: bool = True
    """Whether the model replaces a judge that abstains because a segment is too long."""
    plans_list_condition: bool = True
    """Whether the model's plan for a list item with details also tests that the item belongs in the list."""
    draft_source_tokens: int | None = None
    """How many tokens of the top search results the model drafts from. None reads all."""
    segments_per_call: int | None = None
    max_passages: int | None = None
    """How many retrieved passages are shown to answer a question or to write a correction. None shows all."""
    excerpt_tokens: int = 2000
    """How many tokens of the provided sources are shown for the same calls."""
    list_request_tokens: int = 666
    """How many tokens of the chat are shown to decide whether it asks for a list."""
    corrects_from_quotes: bool = False
    """Whether a segment that provided sources refute is corrected from its quotes, and an unsupported one removed.

    A small model seldom manages to drop only the unsupported words, and reading passages dominates its time.
    """
    list_round_tokens: int | None = None
    """How many tokens of the sources each round of list completion reads. None reads all in every round."""
    answers_from_sources: bool = True
    """Whether questions are answered from sources, although the judge reads those sources itself."""
    neighbor_count: int = 3
    """How many segments after an edit may be repaired. Above 1, the lead-in before the edit may be repaired too."""
    needs_repair: Callable[[str], bool] | None = None
    """If set, only a removal's neighbors that it accepts are repaired, and one whose repair fails stays as it was."""
    filter_rewrite: Callable[[Segment, str, bool], str | None] | None = None
    """Takes a segment, its rewrite, and whether that is a repair. Returns the text to verify, or None to reject it."""
    is_count_stated: Callable[[object, str], bool] | None = None
    """Takes the item count that the model read in a list request, and the request. If False, the count is "all"."""


def get_profile(llm: Model | str | None) -> VerificationProfile:
    """Return the profile for a model or a model name, resolved through wrappers such as `with_retry`."""
    return SMALL_MODEL_PROFILE if is_local(llm) else VerificationProfile()


def requires_sources(llm: Model | str | None, method: str) -> bool:
    """Return whether to reject an input with no sources. An explicit paper method allows closed-book checks."""
    return method in ("auto", "quoted") and not get_profile(llm).checks_from_memory


def _create_embedded_judge(llm: Model | str | None) -> Any:
    from langchain_cove.judges.probe import get_default_judge

    return get_default_judge(get_embedded_model(load_model(llm)))


def _may_have_pronoun(text: str) -> bool:
    """Return False for English text with no pronoun, where a small model would reinsert the removed sentence."""
    return bool(_PRONOUN.search(text)) or detect_language(text) != "en"


def _filter_small_model_rewrite(segment: Segment, text: str, is_repair: bool) -> str | None:
    """Reject a rewrite that is a different sentence or deletes a supported one, and restore citation markers.

    A repair may only replace a pronoun with a name, and no rewrite may replace one with another pronoun.
    """
    old_pronouns, new_pronouns = (set(_PRONOUN.findall(version.lower())) for version in (segment.text, text))
    swaps_pronoun = old_pronouns - new_pronouns and new_pronouns - old_pronouns  # true only of another subject
    if swaps_pronoun or (is_repair and old_pronouns and old_pronouns == new_pronouns and text != segment.text):
        return None
    before, after = set(extract_terms(segment.text)), set(extract_terms(text))
    added, kept = len(after - before), len(after & before)
    if is_repair or len(segment.text.split()) <= _MAX_NAME_WORDS:  # only a name may be added
        is_allowed = added <= _MAX_NAME_WORDS and (kept > len(before) / 2 or not is_repair)
    else:
        changes_subject = added > (kept + 1 if kept else 0) and kept < len(before) / 2
        is_allowed = added <= _MAX_NEW_TERMS and not changes_subject
    return (text and restore_markers(text, segment)) if is_allowed else None


def _is_count_in_request(count: object, request: str) -> bool:
    """Return whether the request states the item count, which a small model may otherwise hallucinate."""
    from langchain_cove.judges.preprocessing.numbers import find_missing_numbers

    return not find_missing_numbers(str(count), request, "en", detect_language(request))


SMALL_MODEL_PROFILE = VerificationProfile(
    prompts=SMALL_MODEL_PROMPTS,
    max_concurrency=EMBEDDED_CONCURRENCY,
    create_judge=_create_embedded_judge,
    checks_from_memory=False,
    reads_whole_answers=False,
    judges_long_segments=False,
    plans_list_condition=False,
    draft_source_tokens=700,
    segments_per_call=1,
    max_passages=2,
    excerpt_tokens=450,
    list_request_tokens=150,
    corrects_from_quotes=True,
    list_round_tokens=500,
    answers_from_sources=False,
    neighbor_count=1,
    needs_repair=_may_have_pronoun,
    filter_rewrite=_filter_small_model_rewrite,
    is_count_stated=_is_count_in_request,
)
