"""Decides the outcome of a finished verification. It describes the answer; `result.passed` describes the draft."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from langchain_cove.display.status import State, iterate_statuses
from langchain_cove.text_format import format_count
from langchain_cove.verification.notices import split_notices
from langchain_cove.verification.result import Claim, VerificationResult


class Outcome(NamedTuple):
    """The text of the banner. `state` selects its colour and icon."""

    state: State
    title: str
    description: str


def decide_outcome(result: VerificationResult) -> Outcome:
    """Return the outcome. Its state is "supported" only if the answer is whole and each of its claims is supported."""
    if not result.complete:
        if result.answer_status == "withheld" or not result.answer:
            return Outcome("unchecked", "Incomplete", "Not every check ran, and there is no answer.")
        return Outcome("unchecked", "Incomplete", "Not every check ran, so this is not a pass.")
    if result.answer_status == "withheld":
        return Outcome("refuted", "Withheld", "The draft did not pass, and could not be repaired.")

    is_revised, issues = result.answer_status == "revised", result.issues or []
    new_claims = [claim for claim in result.claims if not claim.span]
    kept_claims = [claim for status in iterate_statuses(result) if not status.tag for claim in status.claims]
    open_issue_count = sum(not issue.is_repaired for issue in issues)
    if not is_revised and (faults := _describe_faults(kept_claims, open_issue_count)):
        return Outcome("refuted", "Unchanged, did not pass", f"The answer still has {faults}.")
    if faults := _describe_revision_faults(kept_claims, open_issue_count):
        return Outcome("refuted", "Revised, did not pass", faults)
    has_support = any(claim.verdict == "supported" for claim in kept_claims + new_claims)
    if not is_revised:
        if not has_support:
            return Outcome("skipped", "Nothing to check", "The model found no claim in the draft.")
        return Outcome("supported", "Unchanged and verified", "Every claim in this answer is supported.")
    if gaps := _describe_gaps(result.answer, has_support):
        return Outcome("partial", "Revised, with gaps", " ".join(gaps))
    faults = _describe_faults([claim for claim in result.claims if claim.span], len(issues))
    description = f"{faults and f'The draft had {faults}. '}Every claim in the revised answer is supported."
    return Outcome("supported", "Revised and verified", description)


def _describe_faults(claims: Sequence[Claim], issue_count: int) -> str:
    counts = {"failed claim": sum(claim.verdict != "supported" for claim in claims), "issue": issue_count}
    return " and ".join(format_count(count, noun) for noun, count in counts.items() if count)


def _describe_revision_faults(kept_claims: Sequence[Claim], open_issue_count: int) -> str:
    """Describe what remains after editing. An edit may have repaired an open issue, but no review confirmed that."""
    sentences = [f"The answer still has {faults}."] if (faults := _describe_faults(kept_claims, 0)) else []
    if open_issue_count:
        sentences.append(f"No review confirmed a repair of the draft's {format_count(open_issue_count, 'issue')}.")
    return " ".join(sentences)


def _describe_gaps(answer: str, has_support: bool) -> list[str]:
    """Return a sentence for each reason why a revised `answer` with no failed claim is not fully verified."""
    notices = Counter(notice for notice, _ in split_notices(answer))
    cautions = format_count(notices["unconfirmed"], "caution")
    gaps = {
        "The list has fewer items than were asked for.": notices["short_list"],
        "Part of the draft could not be verified, so do not act on this answer alone.": notices["stopped"],
        f"The answer keeps {cautions} that could not be confirmed.": notices["unconfirmed"],
        "No supported claim is left.": not has_support,
    }
    return [sentence for sentence, applies in gaps.items() if applies]
