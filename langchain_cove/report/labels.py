"""The report's names, definitions and number formats, for a reader who does not know the library."""

from typing import NamedTuple


class Term(NamedTuple):
    """A display name and its definition."""

    name: str
    definition: str


TERMS = {
    "passed": Term("Passed", "Every claim was confirmed, and no other problem was found."),
    "revised": Term("Revised", "The draft had a problem, so the check edited it."),
    "withheld": Term("Withheld", "The draft could not be repaired, so a notice replaced it."),
    "flagged": Term("Flagged, not edited", "The draft had a problem, and was left as it is."),
    "not_passed": Term("Did not pass", "The draft had a problem. The file does not record what became of it."),
    "no_claims": Term("Nothing to check", "The draft makes no claim, like a greeting. Nothing was confirmed."),
    "incomplete": Term("Incomplete", "Only part of the check finished, so this is not a pass."),
    "failed": Term("Failed to run", "An error prevented the check, so the draft may be right or wrong."),
    "unchecked": Term("Not checked", "The check was incomplete or failed to run."),
    "refuted": Term("Contradicted", "The check found that a claim is wrong."),
    "unsupported": Term("No support", "Nothing was found to confirm a claim."),
    "partial": Term("Partly supported", "Only part of a claim was confirmed."),
    "caution": Term("Unconfirmed warning", "The sources neither state nor contradict a warning."),
    "omission": Term("Important omission", "A condition, risk or deadline that affects the user is missing."),
    "unanswered": Term("Unanswered", "The draft dodges a question that the sources answer."),
    "conflict": Term("Sources conflict", "Another source disputes or supersedes what the draft says."),
}
STAGE_NAMES = {
    "baseline": "Writing drafts",
    "plan": "Planning checks",
    "verify": "Checking and correcting",
    "revise": "Assembling answers",
}


def format_percent(share: float) -> str:
    """Format `share` with one decimal. Only exactly 0 and 1 become 0% and 100%."""
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def format_points(difference: float) -> str:
    """Format a difference of shares in percentage points, keeping the sign of a value that rounds to 0."""
    return f"{100 * difference:+.{2 if abs(difference) < 0.001 else 1}f}".replace("-", "−") if difference else "0"
